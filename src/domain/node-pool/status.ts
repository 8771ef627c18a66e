// A pool's status, and what it makes of how its last claims fared.
import { describeProblems } from '../api/rules.js';
import type { Finding } from '../blockers/blocker.js';
import {
  blockedCondition,
  type ConditionUpdate,
  falseCondition,
  mergeConditions,
  readiness as readinessOf,
  trueCondition,
  unknownCondition,
} from '../kubernetes/conditions.js';
import { amountOf, formatAmounts } from '../kubernetes/quantity.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import type { Cause } from '../node-claim/stage.js';
import { counted } from '../primitives/text.js';
import { SECOND_MS } from '../primitives/time.js';
import { currentHalt } from './halt.js';
import type { LaunchOutcomes, NodePool, NodePoolStatus } from './node-pool.js';
import type { RolloutFacts } from './revision.js';

const REMEMBERED = 4;
const UNHEALTHY_FROM = 2;
/** Failures with the same reason that come this close together are recorded once. */
const REPEAT_WINDOW_MS = 10 * SECOND_MS;

type Outcome = LaunchOutcomes['outcomes'][number];

export function outcomesOf({ launches }: NodePool, revision: string): Outcome[] {
  return launches?.revision === revision ? launches.outcomes : [];
}

/** Returns undefined if the outcome adds nothing, so that a thousand good launches cost one write. */
export function withOutcome(pool: NodePool, revision: string, outcome: Outcome): LaunchOutcomes | undefined {
  const before = outcomesOf(pool, revision);
  const isKnown = before.some(
    ({ claimUid, failure }) => claimUid === outcome.claimUid && !failure === !outcome.failure,
  );
  const isRoutine = before.length > 0 && [...before, outcome].every(({ failure }) => !failure);
  const isRepeat =
    before.length === REMEMBERED &&
    before.every(
      ({ failure, atMs }) =>
        failure && failure.reason === outcome.failure?.reason && outcome.atMs - atMs < REPEAT_WINDOW_MS,
    );
  return isKnown || isRoutine || isRepeat
    ? undefined
    : { revision, outcomes: [...before, outcome].slice(-REMEMBERED) };
}

/** The failures since the last success. */
export function failingStreak(outcomes: readonly Outcome[]): (Outcome & { failure: Cause })[] {
  const streak = outcomes.slice(outcomes.findLastIndex(({ failure }) => !failure) + 1);
  return streak.flatMap(({ failure, ...rest }) => (failure ? { ...rest, failure } : []));
}

export function registrationHealth(outcomes: readonly Outcome[]): ConditionUpdate {
  const type = 'NodeRegistrationHealthy';
  const failures = outcomes.flatMap(({ failure }) => failure ?? []);
  const last = failures.at(-1);
  if (last && failures.length >= UNHEALTHY_FROM) return { type, status: 'False', ...last };
  return outcomes.length > failures.length
    ? trueCondition(type)
    : unknownCondition(type, 'AwaitingReconciliation', '');
}

const MANAGED = [
  'ValidationSucceeded',
  'NodeClassReady',
  'Ready',
  'NodeRegistrationHealthy',
  'RollingOut',
  'RolloutComplete',
  'RolloutHalted',
  'RolloutBlocked',
  'ScalingBlocked',
];

const NEEDS_SCHEDULER: ConditionUpdate = {
  type: 'Ready',
  status: 'False',
  reason: 'SchedulerRequired',
  message:
    "A pool without spec.replicas needs Karpenter's scheduler, which Mortise does not have. Its nodes are terminated when deleted, but none is launched, expired or replaced.",
};

/** What one reconcile of a pool found. */
interface PoolObservation extends RolloutFacts {
  claims: readonly NodeClaim[];
  /** How many nodes are still to be replaced. */
  due: number;
  scaling: readonly Finding[];
  rollout: readonly Finding[];
}

/** These two are always there, so that `kubectl wait` can wait for either. */
function rolloutConditions(observed: PoolObservation): ConditionUpdate[] {
  const { pool, readiness, claims, due } = observed;
  const halt = currentHalt(observed);
  const isEnding =
    Boolean(pool.record?.status.underWay.length) ||
    claims.some(({ deletedAtMs }) => deletedAtMs !== undefined);
  const obstacle = [
    halt && 'Halted',
    due > 0 && 'NodesToReplace',
    isEnding && 'NodesLeaving',
    readiness.state !== 'ready' && readiness.reason,
  ].find((reason) => typeof reason === 'string');
  return [
    obstacle ? falseCondition('RolloutComplete', obstacle, '') : trueCondition('RolloutComplete'),
    halt
      ? trueCondition('RolloutHalted', halt.reason, halt.message)
      : falseCondition('RolloutHalted', 'NoHarmSeen', ''),
  ];
}

export function poolStatus(observed: PoolObservation, nowMs: number): NodePoolStatus {
  const { pool, claims, readiness, specRevision, due, scaling, rollout } = observed;
  const { spec, problems, status, generation } = pool;
  const inputs: ConditionUpdate[] = [
    problems.length === 0
      ? trueCondition('ValidationSucceeded')
      : falseCondition('ValidationSucceeded', 'NodePoolValidationFailed', describeProblems(problems)),
    readiness.state === 'ready'
      ? trueCondition('NodeClassReady')
      : falseCondition('NodeClassReady', readiness.reason, readiness.message),
  ];
  const updates = [
    ...inputs,
    spec && spec.replicas === undefined ? NEEDS_SCHEDULER : readinessOf(inputs),
    registrationHealth(outcomesOf(pool, specRevision)),
    ...(spec?.replicas === undefined ? [] : rolloutConditions(observed)),
    ...(due > 0 ? [{ ...trueCondition('RollingOut'), message: `${counted(due, 'node')} to replace.` }] : []),
    ...blockedCondition('ScalingBlocked', scaling),
    ...blockedCondition('RolloutBlocked', rollout),
  ];

  const launched = claims.filter((claim) => claim.status.providerID && claim.deletedAtMs === undefined);
  const nodes = launched.length;
  const totals: Record<string, number> = { cpu: 0, memory: 0, pods: 0, 'ephemeral-storage': 0, nodes };
  for (const [name, quantity] of launched.flatMap((claim) => Object.entries(claim.status.capacity ?? {})))
    totals[name] = (totals[name] ?? 0) + amountOf(quantity);
  return {
    nodes,
    resources: formatAmounts(totals),
    nodeClassObservedGeneration:
      readiness.state === 'ready' ? readiness.nodeClass.generation : status.nodeClassObservedGeneration,
    conditions: mergeConditions({ ...status, generation }, MANAGED, updates, nowMs),
  };
}
