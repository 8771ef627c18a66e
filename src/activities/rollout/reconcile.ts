// The one loop of a rollout's activities: reconcile, write what is in the way on the status, and wait for a change.
import { isDeepStrictEqual } from 'node:util';
import { RolloutGone } from '../../clients/kubernetes/rollouts.js';
import { reconnectDelayMs } from '../../clients/retry.js';
import type { HookWorkflow } from '../../domain/annotations/hook-run.js';
import { dated, explain, type Finding, sameBlockers } from '../../domain/blockers/blocker.js';
import { sample } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { withAvailability } from '../../domain/rollout/ledger.js';
import { recordedBlockers } from '../../domain/rollout/status.js';
import type { StepRequest, StepResult } from '../../domain/temporal/step.js';
import { CacheBehind, findingOfFailure } from '../shared/failures.js';
import { Conflict } from '../shared/writers.js';
import {
  type NotYet,
  notYet,
  ReplacementEnded,
  ReplacementScope,
  type Scope,
  type StepState,
  STOPPED,
} from './shared/scope.js';

const TICK_MS = SECOND_MS;

/** The gap between two reconciles grows with the number of nodes under way, since each of those reconciles too. */
const GAP_MS = 25;
const GAP_MS_PER_NODE = 5;

/** Most waits are over sooner than this, and are not worth a write to the status, or an event in a history. */
const RECORD_AFTER_MS = SECOND_MS;
const REPORT_AFTER_MS = 5 * SECOND_MS;

export async function runStep<S extends Scope, Value>(
  scope: S,
  { shown, phase = '', hookWorkflowId }: StepRequest<unknown>,
  step: (scope: S) => Promise<StepState<Value>>,
  show: (text: string) => void,
  hookWorkflowOf?: (scope: S) => HookWorkflow | undefined,
): Promise<StepResult<Value>> {
  const { services, target, signal } = scope;
  const { cache, rollouts, clock } = services;
  let since = { findings: shown as readonly Finding[], atMs: clock.now() };
  let recordedAtMs = 0;

  async function reconcileOnce(isFirst: boolean): Promise<StepState<Value>> {
    if (isFirst || !rollouts.isCurrent(target.rollout)) await rollouts.read(target.rollout, signal);
    if (cache.problem) throw new CacheBehind(cache.problem);
    scope.assertInCharge();
    scope.beginReconcile();
    await recordAvailability(scope);
    const state = await step(scope);
    if (state.status !== 'not-yet' && scope.blockers.length > 0) await scope.setBlockers([]);
    return state;
  }

  async function record({ findings, sleepMs, hasNotBegun }: NotYet): Promise<void> {
    if (!hasNotBegun) await scope.showStep(phase);
    const blockers = recordedBlockers(findings, scope.blockers, since.atMs);
    const isDue =
      sleepMs !== undefined || clock.now() >= Math.max(since.atMs, recordedAtMs) + RECORD_AFTER_MS;
    if (!scope.hasUnseenEdit && (!isDue || isDeepStrictEqual(blockers, scope.blockers))) return;
    recordedAtMs = clock.now();
    await scope.setBlockers(blockers);
  }

  for (let passes = 0, failures = 0; ; passes++) {
    const change = nextChange(scope);
    try {
      let state: StepState<Value>;
      try {
        state = await reconcileOnce(passes === 0 || failures > 0);
        failures = 0;
      } catch (error) {
        signal.throwIfAborted();
        if (error instanceof RolloutGone || error instanceof ReplacementEnded) return STOPPED;
        if (!(error instanceof Conflict)) failures++;
        state = notYet(error instanceof Conflict ? undefined : findingOfFailure(error, scope.subject));
      }
      if (state.status !== 'not-yet') return state;

      const { findings, sleepMs } = state;
      if (!sameBlockers(findings, since.findings)) since = { findings, atMs: clock.now() };
      const blockers = sample(dated(findings, shown, since.atMs));
      show(blockers.first.map(explain).join('\n'));
      // If the status cannot be written, the workflow still shows the blockers, and `why` asks it.
      await record(state).catch(() => signal.throwIfAborted());

      const hasChanged = !sameBlockers(blockers.first, shown) && clock.now() >= since.atMs + REPORT_AFTER_MS;
      // After a failure it is not known which child is wanted, and an answer would cancel the one that runs.
      const hookWorkflow = failures > 0 ? undefined : hookWorkflowOf?.(scope);
      const canAnswer = failures === 0 || hookWorkflowId === undefined;
      if (canAnswer && (sleepMs !== undefined || hasChanged || hookWorkflow?.workflowId !== hookWorkflowId))
        return { status: 'waiting', blockers, sleepMs, hookWorkflow };

      const underWay = failures > 0 ? 0 : scope.rollout.status.underWay.length;
      const gapMs = Math.max(state.gapMs ?? GAP_MS, GAP_MS_PER_NODE * underWay);
      await clock.sleep(failures > 0 ? reconnectDelayMs(failures) : gapMs, signal);
      await change.settled();
      signal.throwIfAborted();
    } finally {
      change.stop();
    }
  }
}

/** Only a NodeRollout has a report. Its own steps and those of its first replacement are enough to see every change. */
async function recordAvailability(scope: Scope): Promise<void> {
  const { services, target, rollout, signal } = scope;
  const isWatcher =
    !(scope instanceof ReplacementScope) || rollout.status.underWay[0]?.uid === scope.target.node.uid;
  if (target.rollout.kind || !isWatcher || !(rollout.status.workloadLog ?? rollout.status.healing)) return;
  const cluster = services.cache.viewAt(scope.nowMs, await services.controllers.current(signal));
  if (rollout.status.endedAtMs === undefined && withAvailability(rollout.status, cluster) !== rollout.status)
    await scope.update(({ status }) => withAvailability(status, cluster));
}

/** Starts listening at once, so that a change during a reconcile is not missed. */
function nextChange({ services: { cache, rollouts, clock } }: Scope): {
  settled: () => Promise<void>;
  stop: () => void;
} {
  const changed = new AbortController();
  const notify = (): void => changed.abort();
  cache.on('touched', notify);
  rollouts.informer.on('change', notify);
  cache.karpenter?.pools.on('change', notify);
  return {
    settled: () => clock.sleep(TICK_MS, changed.signal),
    stop() {
      cache.off('touched', notify);
      rollouts.informer.off('change', notify);
      cache.karpenter?.pools.off('change', notify);
    },
  };
}
