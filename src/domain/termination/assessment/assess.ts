import { createHash } from 'node:crypto';
import { type Blocker, blockerKey, dated } from '../../blockers/blocker.js';
import { qualifiedName } from '../../kubernetes/objects.js';
import { isKeptByRollout } from '../../ownership/owner.js';
import { byText } from '../../primitives/text.js';
import { earliest } from '../../primitives/time.js';
import { deadlineOf, hookCeilingOf } from '../deadline.js';
import type { Facts } from '../facts.js';
import { hasOpenHook } from '../group.js';
import { podsKeptForHooks } from '../hook-time.js';
import { decidePod, type DrainContext } from '../pods.js';
import { isDrainedForKarpenter } from '../preconditions.js';
import type { NodeAction, RecordAction, TerminationStage } from '../stage.js';
import { type Phase, TERMINATION_STAGES } from '../stages/index.js';

export interface Assessment<Action = NodeAction> {
  phase: Phase;
  action?: Action | RecordAction;
  /** The blockers that need a person come first. */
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
  const context = drainContextOf(facts, nowMs);
  for (const stage of TERMINATION_STAGES) {
    const assessment = assessStage<NodeAction>(stage, facts, context);
    if (assessment) return assessment;
  }
  throw new Error(`No stage has a plan for node ${facts.node.name}.`);
}

/** The phases that have nothing to do just now. The last is never one, since a termination has to end with it. */
export function idlePhases(facts: Facts, context: DrainContext): Phase[] {
  return TERMINATION_STAGES.slice(0, -1).flatMap(({ phase, plan }) => (plan(facts, context) ? [] : phase));
}

/** The same as `assess`, for one stage alone. It is undefined if that has nothing to do. */
export function assessStage<Action>(
  stage: TerminationStage<Phase, Action>,
  facts: Facts,
  context: DrainContext,
): Assessment<Action> | undefined {
  const { node } = facts;
  const { nowMs, deadlineMs } = context;
  const plan = stage.plan(facts, context);
  if (!plan) return undefined;
  // Whichever stage the node waits in, a pod that is kept for a hook has to leave in time, and so has every pod before
  // a lifecycle hook's ceiling.
  const { countsFromMs = 0 } = hookCeilingOf(facts) ?? {};
  const wakeAtMs = earliest(
    plan.wakeAtMs,
    context.keptForHooks?.untilMs,
    countsFromMs > nowMs ? countsFromMs : undefined,
  );

  const blockers = dated(plan.findings ?? [], facts.earlierBlockers ?? [], nowMs).sort(
    (a, b) => Number(a.clearsByItself) - Number(b.clearsByItself) || byText(blockerKey(a), blockerKey(b)),
  );
  const watching = (plan.watching ?? blockers.map(blockerKey)).toSorted();
  const watched = JSON.stringify([
    stage.phase,
    wakeAtMs,
    deadlineMs,
    node.ready,
    watching,
    hasOpenHook(node),
    node.notices.reclaimAtMs,
  ]);
  return {
    phase: stage.phase,
    action: plan.action,
    blockers,
    unsettled: plan.unsettled ?? false,
    wakeAtMs,
    deadlineMs,
    digest: createHash('sha256').update(watched).digest('hex').slice(0, 16),
    queued: (plan.queued ?? []).map(qualifiedName).sort(),
    notDrained: notDrained(facts, context),
  };
}

export function drainContextOf(facts: Facts, nowMs: number): DrainContext {
  const { node, owner, pdbs, instance } = facts;
  const isKarpenters = !owner.mortiseTerminates && node.deletedAtMs !== undefined;
  const ceiling = hookCeilingOf(facts);
  return {
    nowMs,
    deadlineMs: earliest(
      deadlineOf(facts),
      ceiling && nowMs >= ceiling.countsFromMs ? ceiling.atMs : undefined,
    ),
    node,
    pdbs,
    leavesDaemons: isDrainedForKarpenter(facts) || isKeptByRollout(node),
    isKarpenters,
    keptForHooks: isKarpenters || facts.isDrainedByOthers ? undefined : podsKeptForHooks(facts, nowMs),
    isStopped: instance.state === 'stopped' && !isKarpenters,
  };
}

function notDrained({ pods }: Facts, context: DrainContext): string[] {
  return pods
    .flatMap((pod) => {
      const verdict = decidePod(pod, context);
      const stays = verdict.action === 'stay' && verdict.reason !== 'finished';
      return stays ? [`${qualifiedName(pod)} (${verdict.reason})`] : [];
    })
    .sort();
}
