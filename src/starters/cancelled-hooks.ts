import { cancelHooksSpec } from '../clients/temporal/workflow-client.js';
import type { OperatorContext } from '../controllers/context.js';
import type { Node } from '../domain/kubernetes/objects.js';
import { Starter } from './starter.js';

/** Starts a `cancelHooks` for each Node whose hooks have yet to be told that it stays. Returns the resync. */
export function watchCancelledHooks(operator: OperatorContext): () => void {
  const { cache, clusterName } = operator;
  const countOf = (node: Node | undefined): number => node?.hooks?.cancelled.length ?? 0;
  const starter = new Starter<Node>(operator, (node) => cancelHooksSpec(clusterName, node));

  cache.nodes.on(
    'change',
    (before, after) => after && countOf(after) > countOf(before) && starter.wake(after),
  );
  return () => {
    for (const node of cache.nodes.all()) if (countOf(node) > 0) starter.ensureRunning(node);
  };
}
