import { isDeepStrictEqual } from 'node:util';
import { replacementSpec, rolloutSpec, type WorkflowSpec } from '../clients/temporal/workflow-client.js';
import type { OperatorContext } from '../controllers/context.js';
import { hasWorkLeft, isToBeRetried, type NodeRollout } from '../domain/rollout/rollout.js';
import { Starter } from './starter.js';

/** Keeps a `rollOutNodes` open for each rollout that has work left, and wakes it and its children when it is edited. Returns the resync. */
export function watchRollouts(operator: OperatorContext): () => void {
  const { clusterName } = operator;
  const { informer } = operator.rollouts;
  const starter = new Starter<NodeRollout>(
    operator,
    (rollout) => rolloutSpec(clusterName, rollout),
    ({ name, uid }) => (informer.get(name)?.uid === uid ? 'managed' : 'gone'),
  );
  // Only its parent starts a rollout's `replaceNode`, so that one is never more than signalled.
  const children = new Starter<WorkflowSpec>(
    operator,
    (spec) => spec,
    () => 'gone',
  );

  function wake(rollout: NodeRollout): void {
    starter.wake(rollout);
    for (const node of rollout.status.underWay) children.wake(replacementSpec(clusterName, rollout, node));
  }

  informer.on('change', (before, after) => {
    if (before && before.uid !== after?.uid) wake(before);
    if (after && hasWorkLeft(after) && !isDeepStrictEqual(before && inputsOf(before), inputsOf(after)))
      wake(after);
  });
  informer.all().filter(hasWorkLeft).forEach(wake);
  return () => {
    for (const rollout of informer.all().filter(hasWorkLeft)) starter.ensureRunning(rollout);
  };
}

/** The changes that a sleeping workflow has to hear of. */
function inputsOf(rollout: NodeRollout): unknown {
  const { uid, generation, settings, status } = rollout;
  return [uid, generation, settings.isAborted, status.halt?.atMs, isToBeRetried(rollout)];
}
