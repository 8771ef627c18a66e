import { cancelHooksSpec } from '../clients/temporal/workflow-client.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { OperatorContext } from '../controllers/context.js';
import type { Node } from '../domain/kubernetes/objects.js';

/** Starts a `cancelHooks` for each Node whose hooks have yet to be told that it stays. Returns the resync. */
export function watchCancelledHooks(operator: OperatorContext): () => void {
  const { cache, workflows, clusterName } = operator;
  const countOf = (node: Node | undefined): number => node?.hooks?.cancelled.length ?? 0;
  const wakes = new WorkQueue<Node>(operator, 'signal a workflow', 4, (node) =>
    workflows.wake(cancelHooksSpec(clusterName, node)),
  );
  const resyncs = new WorkQueue<Node>(operator, 'resync a workflow', 2, (node) =>
    workflows.ensureRunning(cancelHooksSpec(clusterName, node)),
  );

  cache.nodes.on(
    'change',
    (before, after) => after && countOf(after) > countOf(before) && wakes.add(after.uid, after),
  );
  return () => {
    for (const node of cache.nodes.all()) if (countOf(node) > 0) resyncs.add(node.uid, node);
  };
}
