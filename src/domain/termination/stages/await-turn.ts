import { isDying, isStopped } from '../../aws/instance.js';
import { counted } from '../../primitives/text.js';
import type { Facts } from '../facts.js';
import { fullQueue, letsOthersPass, requestedAtMs } from '../pacing.js';
import { decidePod, type DrainClock } from '../pods.js';
import { isInstanceGone, isRetirementFinal, planPreconditions } from '../preconditions.js';
import { type Plan, record, type TerminationStage } from '../stage.js';
import { planLocalVolumes } from '../volumes.js';

/** Deletion timestamps are whole seconds, so for this long another Node can still appear ahead of ours. */
const ORDER_SETTLES_MS = 1250;

export const awaitTurn: TerminationStage<'Queued'> = {
  phase: 'Queued',
  activity: 'awaitTurn',
  summary: 'Waiting for a turn to drain',
  isUnfinishedOn: ({ progress, blocked, deletedAtMs }) =>
    progress.cordonedAtMs === undefined && (blocked !== undefined || deletedAtMs === undefined),

  plan(facts, clock) {
    const { node, policy, instance } = facts;
    const { nowMs } = clock;
    const isRetiring = node.deletedAtMs === undefined;
    // A deleted Node has its place in the queue from its deletion timestamp. A retired one is given one here.
    if (isRetiring && node.progress.retireRequestedAtMs === undefined)
      return { action: record({ retireRequestedAtMs: nowMs }) };

    const isLimited = policy.maxDraining !== undefined || (isRetiring && policy.maxRetiring !== undefined);
    if (!isLimited || node.progress.cordonedAtMs !== undefined) return undefined;
    if (isDying(instance) || isInstanceGone(facts, nowMs) || isRetirementFinal(facts, nowMs))
      return undefined;
    // A cordoned node holds a turn, so one that could not drain waits here and stays out of the way.
    return planPreconditions(facts, nowMs) ?? planLocalVolumes(facts, clock) ?? planTurn(facts, clock);
  },
};

function planTurn(facts: Facts, clock: DrainClock): Plan | undefined {
  const { node, pods, instance } = facts;
  // AWS waits for no queue when it reclaims an instance or scales a group in.
  if (isStopped(instance) || (node.notices.reclaimAtMs ?? node.notices.hook) !== undefined) return undefined;

  // A deadline outranks the queue: waiting past this moment would cut into a pod's grace period.
  const graces = pods.filter((pod) => decidePod(pod, clock).action !== 'leave').map((pod) => pod.graceMs);
  const mustStartAtMs =
    clock.deadlineMs === undefined ? undefined : clock.deadlineMs - Math.max(0, ...graces);
  if (clock.nowMs >= (mustStartAtMs ?? Infinity)) return undefined;

  // Nodes whose blockers clear together have to see each other in the queue before one takes a turn.
  if (letsOthersPass(node)) return { action: record({ requeuedAtMs: clock.nowMs }) };

  const queue = fullQueue(facts);
  if (!queue) {
    const settledAtMs = (node.progress.requeuedAtMs ?? requestedAtMs(node) ?? 0) + ORDER_SETTLES_MS;
    return clock.nowMs < settledAtMs ? { wakeAtMs: settledAtMs } : undefined;
  }
  const message = `Waiting for its turn: ${queue.flag} allows ${counted(queue.slots, 'node')} at a time, oldest request first. The nodes that have the turns may be blocked themselves.`;
  return {
    wakeAtMs: mustStartAtMs,
    findings: [{ kind: 'WaitingForTurn', subject: `node/${node.name}`, message, clearsByItself: true }],
  };
}
