// The steps that keep an old machine until the services that have left it are whole, and proven on the new version.
import type { Replacement, Trial } from '../../domain/api/node-rollout.js';
import { hasPodsToSchedule } from '../../domain/judge/borrowing.js';
import { isDead, type JudgeFacts } from '../../domain/judge/facts.js';
import { DRAIN_AGAIN, servicesLeftOn, withLateServices } from '../../domain/judge/late-pods.js';
import { hasProvenAnything, trialFinding, trialsAwaitedBy } from '../../domain/judge/trials.js';
import { harmOfLack, recoveryOf } from '../../domain/judge/watch.js';
import { formatDuration, SECOND_MS } from '../../domain/primitives/time.js';
import { isGoingBack, isStopping, withReplacement } from '../../domain/replacement/replacement.js';
import { checkNewNode } from './new-node.js';
import { checkWanted } from './requesters/index.js';
import { factsReader, judge, syncOldTaints } from './shared/judging.js';
import { DONE, notYet, type ReplacementScope, type StepState, STOPPED, UNDONE } from './shared/scope.js';

/** Most pods have a node within a moment, which is not worth a write. */
const LACK_RECORDED_AFTER_MS = 5 * SECOND_MS;

export interface Health {
  facts: JudgeFacts;
  ofNewNode: StepState;
  /** The state is `done` while the new node is fit and the services that have moved are whole. */
  state: StepState;
}

/** Resolves to undefined once the rollout has stopped. */
export async function checkHealth(
  scope: ReplacementScope,
  options?: { isFinal: boolean },
): Promise<Health | undefined> {
  const facts = await judge(scope, options);
  const ofNewNode = facts ? await checkNewNode(scope, facts) : STOPPED;
  if (!facts || ofNewNode.status === 'stopped') return undefined;

  // The pods of a new node that was lost have the whole timeout again, from when its successor is fit.
  const { findings, lacking } = recoveryOf(facts, scope.replacement);
  const { lackingSinceMs: before, drainBeganAtMs = 0 } = scope.replacement;
  const isLacking =
    lacking.length > 0 &&
    ofNewNode.status === 'done' &&
    facts.nowMs >= drainBeganAtMs + Math.min(LACK_RECORDED_AFTER_MS, facts.startUpMs);
  const lackingSinceMs = isLacking ? (before ?? facts.nowMs) : undefined;
  if (lackingSinceMs !== before) await scope.record({ lackingSinceMs });
  const harm = isLacking ? harmOfLack(facts, scope.replacement) : undefined;
  if (harm) return scope.halt(harm).then(() => undefined);

  if (ofNewNode.status === 'not-yet')
    return { facts, ofNewNode, state: { ...ofNewNode, findings: [...ofNewNode.findings, ...findings] } };
  return { facts, ofNewNode, state: findings.length > 0 ? notYet(...findings) : DONE };
}

/** The step is done once every service has recovered, and then says which trials still keep the old machine. */
export async function checkTrials(
  scope: ReplacementScope,
  options?: { isFinal: boolean },
): Promise<StepState<{ trials: Trial[]; facts: JudgeFacts }>> {
  // A step that has to wait anyway is spared the whole watch.
  const first = options && (await checkTrials(scope));
  if (first && (first.status !== 'done' || first.trials.length > 0)) return first;

  const health = await checkHealth(scope, options);
  if (!health) return STOPPED;
  const { facts, state } = health;
  if (scope.replacement.isMoving && !hasPodsToSchedule(facts, scope.replacement)) {
    await scope.record({ isMoving: undefined });
    await syncOldTaints(scope);
  }
  const old = facts.cluster.nodeNamed(scope.replacement.name);
  // A dead machine is no way back, and a StatefulSet's pod starts again only once its Node has gone.
  if (old && isDead(old, facts)) return { ...DONE, trials: [], facts };
  const late = servicesLeftOn(facts, old);
  if (late.length > 0) return recordLateServices(scope, late, DRAIN_AGAIN).then(() => UNDONE);
  if (state.status !== 'done') return state;

  const trials = trialsAwaitedBy(facts, scope.replacement, scope.newNode);
  const unstarted = trials.filter(({ endsAtMs }) => endsAtMs === undefined);
  return unstarted.length > 0 ? notYet(...unstarted.map(trialFinding)) : { ...DONE, trials, facts };
}

/** Records the services that have landed on the old node since its drain began, unless the replacement has been stopped. */
export async function recordLateServices(
  scope: ReplacementScope,
  keys: readonly string[],
  change?: Partial<Replacement>,
): Promise<void> {
  const factsOf = await factsReader(scope);
  await scope.update((set) => {
    const own = scope.replacementIn(set);
    return isStopping(set) || isGoingBack(own)
      ? set.status
      : withLateServices(factsOf(set), own, keys, change);
  });
}

function endOf(trials: readonly Trial[]): number | undefined {
  return trials.length > 0 ? Math.max(...trials.map(({ endsAtMs = 0 }) => endsAtMs)) : undefined;
}

export async function awaitHealthyWorkloads(
  scope: ReplacementScope,
): Promise<StepState<{ soakMs?: number }>> {
  const stopped = await checkWanted(scope);
  if (stopped ?? scope.replacement.provenAtMs) return stopped ?? DONE;
  const state = await checkTrials(scope);
  if (state.status !== 'done') return state;

  const { nowMs, replacement } = scope;
  const soakEndsAtMs = endOf(state.trials);
  const isSoaking = replacement.isCanary || soakEndsAtMs !== undefined;
  await scope.recordProgress({
    healthyAtMs: replacement.healthyAtMs ?? nowMs,
    isMoving: undefined,
    soakEndsAtMs,
    provenAtMs: isSoaking ? undefined : nowMs,
  });
  await syncOldTaints(scope);
  return { ...DONE, soakMs: isSoaking ? Math.max(0, (soakEndsAtMs ?? 0) - nowMs) : undefined };
}

/** The step runs until the workflow's timer cancels it, unless the trials end sooner, as when the soak has been shortened. */
export async function watchWorkloads(scope: ReplacementScope): Promise<StepState> {
  const state = (await checkWanted(scope)) ?? (await checkTrials(scope));
  if (state.status === 'stopped' || state.status === 'undone') return state;
  const soakEndsAtMs = state.status === 'done' ? endOf(state.trials) : undefined;
  if (soakEndsAtMs !== scope.replacement.soakEndsAtMs) await scope.recordProgress({ soakEndsAtMs });
  await syncOldTaints(scope);
  if (state.status === 'not-yet') return state;
  return soakEndsAtMs === undefined ? DONE : notYet();
}

export async function concludeSoak(scope: ReplacementScope): Promise<StepState<{ isOver: boolean }>> {
  const stopped = await checkWanted(scope);
  if (stopped ?? scope.replacement.provenAtMs) return stopped ?? { ...DONE, isOver: true };
  const state = await checkTrials(scope, { isFinal: true });
  if (state.status !== 'done') return state;
  if (state.trials.length > 0) return { ...DONE, isOver: false };

  const { nowMs, replacement } = scope;
  const { name, uid, revision } = replacement;
  const old = state.facts.cluster.nodeNamed(name);
  const isTried = !(old && isDead(old, state.facts)) && hasProvenAnything(state.facts, replacement);
  await scope.update((set) => {
    if (isStopping(set)) return set.status;
    const passed = isTried ? { atMs: nowMs, resumedAt: set.settings.resumedAt ?? '', revision } : undefined;
    const status = withReplacement(set.status, uid, { provenAtMs: nowMs, soakEndsAtMs: undefined });
    return { ...status, canaryPassed: status.canaryPassed ?? passed };
  });
  if (scope.replacement.provenAtMs === undefined) return STOPPED;

  const soak = formatDuration(scope.rollout.settings.soakMs);
  if (isTried)
    scope.event(
      'Normal',
      'CanaryPassed',
      `The node that replaces ${name}, and the services that run on it, stayed healthy for ${soak}.`,
    );
  else
    scope.event(
      'Normal',
      'CanaryUntried',
      `Nothing of ${name} was tried on a new node, so the next node is a canary too.`,
    );
  return { ...DONE, isOver: true };
}
