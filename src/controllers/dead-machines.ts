import { LRUCache } from 'lru-cache';
import { removeNodeFinalizer } from '../clients/kubernetes/nodes.js';
import { every } from '../clients/retry.js';
import { WorkQueue } from '../clients/work-queue.js';
import { parseProviderId } from '../domain/aws/instance.js';
import type { Node } from '../domain/kubernetes/objects.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import type { ClusterContext } from './context.js';

const POLL_MS = 3 * SECOND_MS;
/** A workflow that is running removes the finalizer well within this time, and records that it did. */
const HEAD_START_MS = 5 * SECOND_MS;

/**
 * Removes the finalizer of a deleted Node whose instance is terminated, with no help from Temporal or a worker.
 * While that Node exists its StatefulSet pods cannot fail over, and Temporal's own database may be one of them.
 */
export function freeDeadMachines(context: ClusterContext): Promise<void> {
  const { api, cache, instances, events, signal } = context;
  const seenDeadAtMs = new LRUCache<string, number>({ max: 20_000 });

  async function check(node: Node): Promise<void> {
    const ref = parseProviderId(node.providerId);
    if (!ref || (await instances.read(ref)).state !== 'terminated') return;
    if (!seenDeadAtMs.has(node.uid)) seenDeadAtMs.set(node.uid, Date.now());
    if (Date.now() < (seenDeadAtMs.get(node.uid) ?? Infinity) + HEAD_START_MS || !cache.isOursToEnd(node))
      return;

    // On a conflict the next poll tries again.
    if (!(await removeNodeFinalizer(api, node, cache.ownerOf(node).finalizer, signal))) return;
    const message = `Instance ${ref.id} is gone; the operator removed the finalizer, since no worker had.`;
    events.recordAndLog({ kind: 'Node', ...node }, 'Normal', 'Finalized', message, { node: node.name });
  }

  const checks = new WorkQueue(context, "remove a dead machine's finalizer", 200, check);
  function poll(): void {
    // A dead machine's Node soon stops being Ready, which spares EC2 the questions about all the others.
    const suspects = cache.nodes
      .group('leaving')
      .filter((node) => node.deletedAtMs !== undefined && !node.ready && cache.isOursToEnd(node));
    for (const node of suspects) checks.add(node.uid, node);
  }
  return every(POLL_MS, poll, signal);
}
