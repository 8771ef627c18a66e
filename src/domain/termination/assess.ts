import { createHash } from 'node:crypto';
import { type Blocker, blockerKey, dated } from '../blocker.js';
import { isDying } from '../instance.js';
import { type Node, qualifiedName } from '../objects.js';
import { isKarpenters } from '../ownership.js';
import { byText } from '../text.js';
import { RECORDON_GAP_MS, undoneFinding, undoneMarks } from './cordon.js';
import { deadlineOf } from './deadline.js';
import { planDrain } from './drain.js';
import type { Facts, Phase } from './facts.js';
import { hasOpenHook } from './group.js';
import { planDeregistration } from './load-balancers.js';
import { neededBackends } from './local-traffic.js';
import { isPaced, planTurn } from './pacing.js';
import type { Action, Plan } from './plan.js';
import { decidePod, type DrainClock } from './pods.js';
import { unmetPreconditions } from './preconditions.js';
import { planAwaitTerminated, planTerminate, presumedGoneAtMs } from './shutdown.js';
import { planDetach, planLocalVolumes } from './volumes.js';

export interface Assessment {
  phase: Phase;
  action?: Action;
  /** Those that need a person come first. */
  blockers: Blocker[];
  unsettled: boolean;
  wakeAtMs?: number;
  deadlineMs?: number;
  /** Equal for two assessments unless the difference is worth waking a workflow for. */
  digest: string;
  queued: string[];
  notDrained: string[];
}

/** What to do next for a Node that asks for termination, and what stands in the way. */
export function assess(facts: Facts, nowMs: number): Assessment {
  const { node } = facts;
  const clock = clockOf(facts, nowMs);
  const { deadlineMs } = clock;

  const plan =
    planRequest(facts, nowMs) ??
    planRelease(facts, nowMs) ??
    planCordon(facts, clock) ??
    planAwaitTerminated(facts, nowMs) ??
    planPreconditions(facts, nowMs) ??
    planLocalVolumes(facts, clock) ??
    planDrain(facts, clock) ??
    planDetach(facts, clock) ??
    planDeregistration(facts, clock) ??
    (node.deletedAtMs === undefined ? planDeletion(node, nowMs) : planTerminate(facts));

  const blockers = dated(plan.findings ?? [], facts.earlierBlockers ?? [], nowMs).sort(
    (a, b) => Number(a.clearsByItself) - Number(b.clearsByItself) || byText(blockerKey(a), blockerKey(b)),
  );
  const watching = (plan.watching ?? blockers.map(blockerKey)).toSorted();
  const watched = JSON.stringify([
    plan.phase,
    plan.wakeAtMs,
    deadlineMs,
    node.ready,
    watching,
    hasOpenHook(node),
    node.notices.reclaimAtMs,
  ]);
  return {
    phase: plan.phase,
    action: plan.action,
    blockers,
    unsettled: plan.unsettled ?? false,
    wakeAtMs: plan.wakeAtMs,
    deadlineMs,
    digest: createHash('sha256').update(watched).digest('hex').slice(0, 16),
    queued: (plan.queued ?? []).map(qualifiedName).sort(),
    notDrained: notDrained(facts, clock),
  };
}

export function clockOf(facts: Facts, nowMs: number): DrainClock {
  return {
    nowMs,
    deadlineMs: deadlineOf(facts),
    node: facts.node,
    leavesDaemons: facts.karpenterFinishes && facts.node.deletedAtMs === undefined,
  };
}

/** A retirement takes its place in the queue first, and skips the drain once there is no going back. */
function planRequest(facts: Facts, nowMs: number): Plan | undefined {
  const { node, instance } = facts;
  const { retireRequestedAtMs, committedAtMs } = node.progress;
  if (node.deletedAtMs !== undefined) return undefined;
  if (retireRequestedAtMs === undefined)
    return { phase: 'Queued', action: { type: 'record', progress: { retireRequestedAtMs: nowMs } } };
  const isLost = isDying(instance) || nowMs >= (presumedGoneAtMs(facts) ?? Infinity);
  return committedAtMs !== undefined || isLost ? planDeletion(node, nowMs) : undefined;
}

/** The note comes first, fenced on the Node: either it or a cancellation wins, whichever object is then deleted. */
function planDeletion({ progress }: Node, nowMs: number): Plan {
  const action: Action =
    progress.committedAtMs === undefined
      ? { type: 'record', progress: { committedAtMs: nowMs } }
      : { type: 'delete' };
  return { phase: 'Terminating', action };
}

function planRelease(facts: Facts, nowMs: number): Plan | undefined {
  const gone = facts.instance.state === 'terminated' || nowMs >= (presumedGoneAtMs(facts) ?? Infinity);
  return gone ? { phase: 'Releasing', action: { type: 'remove-finalizer' } } : undefined;
}

function planCordon(facts: Facts, clock: DrainClock): Plan | undefined {
  const { node, instance } = facts;
  const { cordonedAtMs, excludedAtMs } = node.progress;
  const excludes = neededBackends(facts, clock).length === 0;
  const isUndone = undoneMarks(node).length > 0;
  if ((excludes ? excludedAtMs : cordonedAtMs) !== undefined && !isUndone) return undefined;

  const againAtMs = (cordonedAtMs ?? -Infinity) + RECORDON_GAP_MS;
  if (isUndone && clock.nowMs < againAtMs)
    return { phase: 'Cordoning', findings: [undoneFinding(node)], wakeAtMs: againAtMs };

  if (isPaced(facts) && cordonedAtMs === undefined && instance.state !== 'shutting-down') {
    // A cordoned node holds a turn, so one that could not drain stays out of the way.
    const wait =
      planPreconditions(facts, clock.nowMs) ?? planLocalVolumes(facts, clock) ?? planTurn(facts, clock);
    if (wait) return { ...wait, phase: 'Queued' };
  }
  return {
    phase: 'Cordoning',
    action: {
      type: 'cordon',
      excludes,
      deadlineMs: node.deadline || isKarpenters(node) ? undefined : clock.deadlineMs,
    },
  };
}

function planPreconditions(facts: Facts, nowMs: number): Plan | undefined {
  const { drainedAtMs, shutdownAtMs, missingSinceMs } = facts.node.progress;
  const { state } = facts.instance;
  let phase: Phase = drainedAtMs === undefined ? 'Draining' : 'Terminating';
  if (shutdownAtMs !== undefined) phase = 'AwaitingTermination';

  // The five minutes start when EC2 first fails to find the instance, and over again once it has found it.
  if (state !== 'unreadable' && (state === 'not-found') !== (missingSinceMs !== undefined)) {
    return {
      phase,
      action: { type: 'record', progress: { missingSinceMs: state === 'not-found' ? nowMs : undefined } },
    };
  }
  const findings = unmetPreconditions(facts);
  return findings.length > 0 ? { phase, findings, wakeAtMs: presumedGoneAtMs(facts) } : undefined;
}

function notDrained({ pods }: Facts, clock: DrainClock): string[] {
  return pods
    .flatMap((pod) => {
      const verdict = decidePod(pod, clock);
      const stays = verdict.action === 'leave' && verdict.reason !== 'finished';
      return stays ? [`${qualifiedName(pod)} (${verdict.reason})`] : [];
    })
    .sort();
}
