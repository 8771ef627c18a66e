import { lifecycleSpec } from '../clients/temporal/workflow-client.js';
import type { OperatorContext } from '../controllers/context.js';
import type { Identity } from '../domain/kubernetes/objects.js';
import { hasWorkLeft, type NodeRollout } from '../domain/rollout/rollout.js';
import { Starter } from './starter.js';

/** Keeps a `keepNodesFresh` open for each policy, and wakes it when it is edited or a rollout has moved on. Returns the resync. */
export function watchPolicies(operator: OperatorContext): () => void {
  const { clusterName, policies, rollouts } = operator;
  const starter = new Starter<Identity>(
    operator,
    (policy) => lifecycleSpec(clusterName, 'NodeRolloutPolicy', policy),
    ({ name, uid }) => (policies.get(name)?.uid === uid ? 'managed' : 'gone'),
  );

  policies.on('change', (before, after) => {
    if (before && before.uid !== after?.uid) starter.wake(before);
    if (after && (after.uid !== before?.uid || after.generation !== before.generation)) starter.wake(after);
  });
  // Anyone's rollout may have held a policy up, or have proven a version that it had rejected.
  rollouts.informer.on('change', (before, after) => {
    if (inputsOf(before) !== inputsOf(after)) for (const policy of policies.all()) starter.wake(policy);
  });
  for (const policy of policies.all()) starter.wake(policy);
  return () => {
    for (const policy of policies.all()) starter.ensureRunning(policy);
  };
}

function inputsOf(rollout: NodeRollout | undefined): string {
  return [rollout?.generation, rollout?.status.halt?.atMs, rollout && hasWorkLeft(rollout)].join();
}
