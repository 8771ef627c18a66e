import { isDying, isStopped } from '../../aws/instance.js';
import { counted } from '../../primitives/text.js';
import { MINUTE_MS, SECOND_MS } from '../../primitives/time.js';
import type { Facts } from '../facts.js';
import { fullQueue, isPacedRetirement, letsOthersPass, requestedAtMs } from '../pacing.js';
import { decidePod, type DrainContext } from '../pods.js';
import { isDoneWithInstance, isRetirementFinal, planPreconditions } from '../preconditions.js';
import {
  type EarlierRetirements,
  type NodeAction,
  type Plan,
  record,
  type TerminationStage,
} from '../stage.js';
import { planLocalVolumes } from '../volumes.js';

/** Deletion timestamps are whole seconds, so for this long another Node can still appear ahead of ours. */
const ORDER_SETTLES_MS = 1250;
const MAX_CLOCK_SKEW_MS = 5 * SECOND_MS;
/** A node that has not been cordoned by then checks again. */
const RECOVERY_CHECK_LASTS_MS = MINUTE_MS;

/** Records the start of a retirement, unless it has to wait for earlier ones. */
export interface BeginRetirement extends NodeAction {
  type: 'begin-retirement';
  earlier: EarlierRetirements;
}

export const awaitTurnStage: TerminationStage<'Queued', BeginRetirement> = {
  phase: 'Queued',
  summary: 'Waiting for a turn to drain',
  isUnfinishedOn: ({ progress, blocked, deletedAtMs }) =>
    progress.cordonedAtMs === undefined && (blocked !== undefined || deletedAtMs === undefined),

  plan(facts, context) {
    const { node, policy, instance } = facts;
    const { nowMs } = context;
    const isRetiring = node.deletedAtMs === undefined;
    // A deleted Node has its place in the queue from its deletion timestamp. A retired one is given one here, and
    // so is one that an earlier release's command dated by a laptop's fast clock.
    const { retireRequestedAtMs = Infinity, cordonedAtMs } = node.progress;
    const isMisdated = cordonedAtMs === undefined && retireRequestedAtMs > nowMs + MAX_CLOCK_SKEW_MS;
    if (isRetiring && (retireRequestedAtMs === Infinity || isMisdated))
      return { action: record({ retireRequestedAtMs: nowMs }) };

    // A rollout has its own limits and its own check for harm, so only --max-draining applies to its nodes.
    const isPaced = isPacedRetirement(node);
    if ((!isPaced && policy.maxDraining === undefined) || cordonedAtMs !== undefined) return undefined;
    if (isDying(instance) || isDoneWithInstance(facts, nowMs) || isRetirementFinal(facts, nowMs))
      return undefined;
    // A cordoned node holds a turn, so one that could not drain waits here and stays out of the way.
    return (
      planPreconditions(facts, nowMs) ??
      planLocalVolumes(facts, context) ??
      planTurn(facts, context) ??
      (isPaced ? planRecovery(facts, context) : undefined)
    );
  },
};

/** A retirement waits until the ones before it have been recovered from. Any deadline overrides that. */
function planRecovery(
  { node, instance, unrecovered }: Facts,
  { nowMs, deadlineMs }: DrainContext,
): Plan<BeginRetirement> | undefined {
  if (nowMs < (node.progress.recoveryCheckedAtMs ?? -Infinity) + RECOVERY_CHECK_LASTS_MS) return undefined;
  if (unrecovered) return { findings: unrecovered, watching: [] };
  // A node that is down serves nobody, and may itself be what is missing.
  const isDown = !node.ready || isStopped(instance);
  const earlier = deadlineMs === undefined ? (isDown ? 'leave' : 'await') : 'accept';
  return {
    action: { type: 'begin-retirement', earlier, progress: { recoveryCheckedAtMs: nowMs } },
    watching: [],
  };
}

function planTurn(facts: Facts, context: DrainContext): Plan | undefined {
  const { node, pods, instance } = facts;
  // AWS waits for no queue when it reclaims an instance or scales a group in.
  if (isStopped(instance) || (node.notices.reclaimAtMs ?? node.notices.hook) !== undefined) return undefined;

  // A deadline outranks the queue: waiting past this moment would cut into a pod's grace period.
  const graces = pods.filter((pod) => decidePod(pod, context).action !== 'stay').map((pod) => pod.graceMs);
  const mustStartAtMs =
    context.deadlineMs === undefined ? undefined : context.deadlineMs - Math.max(0, ...graces);
  if (context.nowMs >= (mustStartAtMs ?? Infinity)) return undefined;

  // Nodes whose blockers clear together have to see each other in the queue before one takes a turn.
  if (letsOthersPass(node)) return { action: record({ requeuedAtMs: context.nowMs }) };

  const queue = fullQueue(facts);
  if (!queue) {
    const settledAtMs = (node.progress.requeuedAtMs ?? requestedAtMs(node) ?? 0) + ORDER_SETTLES_MS;
    return context.nowMs < settledAtMs ? { wakeAtMs: settledAtMs } : undefined;
  }
  const message = `Waiting for its turn: ${queue.flag} allows ${counted(queue.slots, 'node')} at a time, oldest request first. The nodes that have the turns may be blocked themselves.`;
  return {
    wakeAtMs: mustStartAtMs,
    findings: [{ kind: 'WaitingForTurn', subject: `node/${node.name}`, message, clearsByItself: true }],
  };
}
