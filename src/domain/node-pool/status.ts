import { fieldName } from '../api/problems.js';
import {
  blockedCondition,
  holding,
  readiness as readinessOf,
  restate,
  type Stated,
} from '../kubernetes/conditions.js';
import { amountOf, formatAmounts } from '../kubernetes/quantity.js';
import type { ClassReadiness } from '../launch/readiness.js';
import type { Finding } from '../lifecycle/blocker.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import { counted } from '../primitives/text.js';
import type { NodePool, NodePoolStatus } from './node-pool.js';
import { outcomesOf, registrationHealth } from './outcomes.js';

const MANAGED = [
  'ValidationSucceeded',
  'NodeClassReady',
  'Ready',
  'NodeRegistrationHealthy',
  'RollingOut',
  'RolloutBlocked',
  'ScalingBlocked',
];

const NEEDS_SCHEDULER: Stated = {
  type: 'Ready',
  status: 'False',
  reason: 'SchedulerRequired',
  message:
    "A pool without spec.replicas needs Karpenter's scheduler, which Mortise does not have. Its nodes are terminated when deleted, but none is launched, expired or replaced.",
};

/** What a look at a pool came to. */
export interface Standing {
  claims: readonly NodeClaim[];
  readiness: ClassReadiness;
  revision: string;
  /** How many nodes are still to be replaced. */
  due: number;
  scaling: readonly Finding[];
  rollout: readonly Finding[];
}

export function poolStatus(
  pool: NodePool,
  { claims, readiness, revision, due, scaling, rollout }: Standing,
  nowMs: number,
): NodePoolStatus {
  const { spec, problems, status, generation } = pool;
  const inputs: Stated[] = [
    problems.length === 0
      ? holding('ValidationSucceeded')
      : {
          type: 'ValidationSucceeded',
          status: 'False',
          reason: 'NodePoolValidationFailed',
          message: problems.map(({ path, message }) => `${fieldName(path)}: ${message}.`).join(' '),
        },
    readiness.state === 'ready'
      ? holding('NodeClassReady')
      : { type: 'NodeClassReady', status: 'False', reason: readiness.reason, message: readiness.message },
  ];
  const stated = [
    ...inputs,
    spec && spec.replicas === undefined ? NEEDS_SCHEDULER : readinessOf(inputs),
    registrationHealth(outcomesOf(pool, revision)),
    ...(due > 0 ? [{ ...holding('RollingOut'), message: `${counted(due, 'node')} to replace.` }] : []),
    ...blockedCondition('ScalingBlocked', scaling),
    ...blockedCondition('RolloutBlocked', rollout),
  ];

  const launched = claims.filter((claim) => claim.status.providerID && claim.deletedAtMs === undefined);
  const totals: Record<string, number> = {
    cpu: 0,
    memory: 0,
    pods: 0,
    'ephemeral-storage': 0,
    nodes: launched.length,
  };
  for (const [name, quantity] of launched.flatMap((claim) => Object.entries(claim.status.capacity ?? {})))
    totals[name] = (totals[name] ?? 0) + amountOf(quantity);
  return {
    nodes: launched.length,
    resources: formatAmounts(totals),
    nodeClassObservedGeneration:
      readiness.state === 'ready' ? readiness.nodeClass.generation : status.nodeClassObservedGeneration,
    conditions: restate({ ...status, generation }, MANAGED, stated, nowMs),
  };
}
