import { readNode } from '../clients/kubernetes/nodes.js';
import { restorePod } from '../clients/kubernetes/pods.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { Node, Pod } from '../domain/kubernetes/objects.js';
import { asksForTermination } from '../domain/ownership/owner.js';
import type { OperatorContext } from './context.js';

/** Gives a surged pod back to its ReplicaSet if its node turns out to stay. */
export function undoSurges({ api, cache, log, signal }: OperatorContext): void {
  const stays = (node: Node | undefined): boolean =>
    node !== undefined && node.deletedAtMs === undefined && !asksForTermination(node);

  async function handle(pod: Pod): Promise<void> {
    // The watch of Nodes may be behind that of pods, and undoing a surge too soon would cause a second.
    if (stays(await readNode(api, pod.nodeName ?? '', signal))) await restorePod(api, pod, signal);
  }

  const queue = new WorkQueue({ log, signal }, 'undo a surge', 4, handle);
  cache.on('touched', (nodeName) => {
    for (const pod of cache.pods.group('surged/'))
      if (pod.nodeName === nodeName && stays(cache.nodes.get(nodeName))) queue.add(pod.uid, pod);
  });
}
