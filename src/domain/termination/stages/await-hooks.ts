// The two stages in which users' own systems take part. A node with no hook has no plan in either.
import type { HookPoint, HookRun } from '../../annotations/hook-run.js';
import { awaitsCancellation, hasChanged, sequenceHooks } from '../../hooks/sequence.js';
import type { Node, Pod } from '../../kubernetes/objects.js';
import type { Facts } from '../facts.js';
import { cutoffFor, hookOwnersOn } from '../hook-time.js';
import { decidePod, type DrainContext } from '../pods.js';
import { planPreconditions, skipsToTermination } from '../preconditions.js';
import type { Plan, TerminationStage } from '../stage.js';

/** A request to a hook ends at `untilMs` at the latest. */
export type HookAction =
  { type: 'record-hooks'; runs: readonly HookRun[] } | { type: 'ask-hook'; run: HookRun; untilMs?: number };

export const awaitPreDrainHooksStage: TerminationStage<'PreDrainHooks', HookAction> = {
  phase: 'PreDrainHooks',
  summary: 'Waiting for the pre-drain hooks',
  isUnfinishedOn: (node) => hasOpenRun(node, 'pre-drain'),

  plan(facts, context) {
    if (facts.node.progress.drainedAtMs !== undefined) return undefined;
    const needsTime = (pod: Pod): boolean =>
      decidePod(pod, { ...context, keptForHooks: undefined }).action !== 'stay';
    return planHooks('pre-drain', facts, context, () => facts.pods.filter(needsTime));
  },
};

export const awaitPreTerminateHooksStage: TerminationStage<'PreTerminateHooks', HookAction> = {
  phase: 'PreTerminateHooks',
  summary: 'Waiting for the pre-terminate hooks',
  isUnfinishedOn: (node) => hasOpenRun(node, 'pre-terminate'),
  plan: (facts, context) => planHooks('pre-terminate', facts, context, () => hookOwnersOn(facts)),
};

function hasOpenRun({ hooks }: Node, point: HookPoint): boolean {
  return hooks?.runs.some(({ at, outcome }) => at === point && !outcome) ?? false;
}

/** `podsLeft` are those that still have to leave after the hooks. */
function planHooks(
  at: HookPoint,
  facts: Facts,
  { nowMs, isKarpenters }: DrainContext,
  podsLeft: () => Pod[],
): Plan<HookAction> | undefined {
  const { node, pods, policy } = facts;
  const { hooks: configured = [] } = policy;
  const hasAny = configured.length > 0 || node.hooks !== undefined || pods.some(({ hooks }) => hooks);
  // No hook can hold back a deletion that Karpenter carries out, or a machine that is already going.
  if (
    !hasAny ||
    isKarpenters ||
    node.progress.groupAskedAtMs !== undefined ||
    skipsToTermination(facts, nowMs)
  )
    return undefined;

  const before = node.hooks?.runs ?? [];
  const cutoffMs = cutoffFor(podsLeft(), facts);
  const resumedAtMs = node.overrides.findLast(({ action }) => action === 'resume')?.atMs;
  const { runs, current, findings, wakeAtMs } = sequenceHooks(
    { node, at, configured, pods, runs: before, cutoffMs, resumedAtMs },
    nowMs,
  );
  if (findings.length === 0 && !hasChanged(before, runs)) return undefined;

  // A hook does real work, so it waits for whatever an eviction would wait for.
  const unmet = planPreconditions(facts, nowMs);
  if (unmet) return unmet;
  if (hasChanged(before, runs)) return { action: { type: 'record-hooks', runs }, findings, watching: [] };

  const isToBeAsked =
    current &&
    current.hook.kind !== 'workflow' &&
    facts.askedHook !== current.run.name &&
    !awaitsCancellation(node, current.run);
  const action = isToBeAsked
    ? ({ type: 'ask-hook', run: current.run, untilMs: wakeAtMs } as const)
    : undefined;
  return { action, findings, wakeAtMs };
}
