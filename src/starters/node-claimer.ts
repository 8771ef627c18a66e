import { addFinalizer, removeFinalizer } from '../clients/kubernetes/node-writes.js';
import type { Node } from '../domain/objects.js';
import { decideOwnership } from '../domain/ownership.js';
import type { Shim } from './shim.js';
import { WorkQueue } from './work-queue.js';

/** Keeps our finalizer on exactly the Nodes that opted in. */
export function claimNodes({ api, view, events, log, nodeSelector, signal }: Shim): void {
  // A write that was overtaken needs no retry: whatever overtook it is on its way through the watch.
  async function settle(node: Node): Promise<void> {
    const ownership = decideOwnership(node, nodeSelector);
    const subject = { kind: 'Node', ...node };
    if (ownership.action === 'decline') {
      const message = `Mortise will not manage this node: ${ownership.reason}.`;
      if (events.record(subject, 'Warning', 'NotClaimed', message)) log.warn({ node: node.name }, message);
    } else if (ownership.action === 'claim' && (await addFinalizer(api, node, signal))) {
      log.info({ node: node.name }, 'Claimed a node; deleting it now terminates its instance');
    } else if (ownership.action === 'unclaim' && (await removeFinalizer(api, node, signal))) {
      const message = `Took the finalizer off and left the instance alone, because ${ownership.reason}.`;
      events.record(subject, 'Normal', 'Unclaimed', message);
      log.info({ node: node.name }, message);
    }
  }

  const queue = new WorkQueue({
    purpose: "edit a Node's finalizer",
    concurrency: 8,
    handle: settle,
    log,
    signal,
  });
  const consider = (node: Node): void => queue.add(node.uid, node);
  view.nodes.on('change', (_before, after) => after && consider(after));
  view.nodes.all().forEach(consider);
}
