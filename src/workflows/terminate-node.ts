import { condition, patched, proxyActivities } from '@temporalio/workflow';
import type { TerminationActivities } from '../activities/termination/index.js';
import { describeRun } from '../domain/hooks/run.js';
import { summaryOfPhase } from '../domain/lifecycle/stage.js';
import { URGENT } from '../domain/lifecycle/temporal-names.js';
import {
  listed,
  markdownCode,
  markdownText,
  oneLine,
  type Sample,
  sample,
  shell,
} from '../domain/primitives/text.js';
import { formatTimestamp } from '../domain/primitives/time.js';
import type { Target } from '../domain/termination/facts.js';
import { type Phase, TERMINATION_STAGES } from '../domain/termination/stages/index.js';
import {
  describeOverride,
  type DrainReport,
  type Ending,
  type Interruption,
  merged,
  type StepResult,
  type TerminationRecord,
} from '../domain/termination/step.js';
import {
  blockersSection,
  type Journal,
  noted,
  openJournal,
  report,
  section,
  timelineSection,
} from './engine/details.js';
import { HookChild } from './engine/hook-child.js';
import { isHistoryAtItsLimit, isHistoryLong, STEP_OPTIONS } from './engine/temporal.js';
import {
  type Lifecycle,
  type LifecycleInput,
  LifecycleRun,
  unknownResult,
  whileBlocked,
} from './lifecycle.js';
import { microtasksBetween } from './termination/command-order.js';

export type TerminationResult = Partial<Ending> &
  Pick<TerminationState, 'timeline' | 'omittedEntries' | 'drain' | 'record'>;

const { heartbeatHook, recordHookWorkflow, removeInterfaces } =
  proxyActivities<TerminationActivities>(STEP_OPTIONS);

/** Takes a deleted Node to a terminated instance, through the stages of `TERMINATION_STAGES`. */
export async function terminateNode(
  input: LifecycleInput<Target, TerminationState>,
): Promise<TerminationResult> {
  const run = new LifecycleRun(termination, input);
  const child = new HookChild(async (hook, answer) => {
    await recordHookWorkflow(input.target, hook, answer);
    run.wakeUp.isPending = true;
  });
  run.beside = {
    input: () => ({ hookWorkflowId: child.workflowId }),
    onResult: ({ hookWorkflow }) => hookWorkflow !== undefined && child.want(hookWorkflow),
    mayContinueAsNew: () => !child.isRunning || isHistoryAtItsLimit(),
  };

  // The heartbeats run beside the stages, since any of them may outlast the hook's timeout.
  const { ending, timeline, omittedEntries, drain, record, leftNoInterfaces } = await Promise.race([
    run.untilEnded(),
    keepHookAlive(run, input.target),
  ]);
  // This comes after the finalizer, so that it never delays the Node.
  if (ending?.outcome === 'Terminated' && !leftNoInterfaces && patched('remove-interfaces'))
    await removeInterfaces.executeWithOptions({ summary: "Removing the VPC CNI's detached interfaces" }, [
      input.target,
    ]);
  return { ...ending, timeline, omittedEntries, drain, record };
}

/** Sends heartbeats to an Auto Scaling lifecycle hook for as long as it waits on the drain. It never returns. */
async function keepHookAlive(
  run: LifecycleRun<Target, TerminationState, StepResult>,
  target: Target,
): Promise<never> {
  const isOpen = (): boolean => run.state.interruption?.hasOpenHook === true;
  const summary = 'Keeping the lifecycle hook alive';
  for (;;) {
    if (!isOpen()) await condition(isOpen);
    const { againInMs, interruption } = await heartbeatHook.executeWithOptions(
      { summary, priority: URGENT },
      [target],
    );
    run.show(interruption && isOpen() ? { ...run.state, interruption } : run.state);
    // Only the main loop continues as new, and a blocked node may sleep through many heartbeats.
    if (isHistoryLong()) run.wakeUp.isPending = true;
    await condition(() => !isOpen(), againInMs, { summary });
  }
}

export interface TerminationState extends Journal<Phase> {
  drain?: DrainReport;
  record?: TerminationRecord;
  interruption?: Interruption;
  ending?: Ending;
  leftNoInterfaces?: boolean;
}

export const termination: Lifecycle<Target, TerminationState, StepResult> = {
  stages: TERMINATION_STAGES,
  microtasksBetween,
  // Most nodes wait for no turn. The first activity reports it if this one has to.
  firstState: (nowMs) => openJournal('Cordoning', nowMs),
  inputOf: ({ phaseSinceMs, record, interruption }) => ({
    phaseSinceMs,
    isFirstLook: record?.trigger === undefined,
    keepsHook: interruption?.hasOpenHook,
  }),
  isUrgent: ({ interruption }) => interruption?.isSpot === true,
  display: (target, state) => ({
    details: detailsOf(target, state),
    phase: state.ending?.outcome ?? state.phase,
  }),

  advance(before, result, nowMs, isSignalled) {
    const state = withReports(before, result, nowMs);
    switch (result.status) {
      case 'moved':
        return { next: 'reconcile', state: noted(state, result.phase, nowMs) };
      case 'blocked':
        return whileBlocked(state, result, nowMs);
      case 'ended': {
        const { ending, leftNoInterfaces } = result;
        // A node can be retired again the moment its retirement is cancelled, and an ended run would drop that.
        if (ending.outcome === 'Cancelled' && isSignalled) return { next: 'discard-result' };
        return { next: 'end', state: { ...state, blockers: sample([]), ending, leftNoInterfaces } };
      }
      default:
        return unknownResult(result);
    }
  },
};

/** Takes in what an activity reports besides its outcome. */
function withReports(before: TerminationState, result: StepResult, nowMs: number): TerminationState {
  // An activity that could not read the Node knows nothing new of it.
  const interruption = result.interruption ?? (result.status === 'blocked' ? before.interruption : undefined);
  // Once the instance is going its pods are garbage-collected, but which of them stayed is part of the record.
  const isSettled = before.phase === 'AwaitingTermination' || result.status === 'ended';
  const drain = isSettled ? (before.drain ?? result.drain) : (result.drain ?? before.drain);

  let state: TerminationState = {
    ...before,
    record: merged(before.record, result.record),
    interruption,
    drain,
  };
  // These times are by the worker's clock, which need not agree with Temporal's.
  for (const { phase, atMs } of result.entered ?? [])
    state = noted(state, phase, Math.min(Math.max(atMs, state.phaseSinceMs), nowMs));
  return state;
}

/** What the Temporal UI shows of a termination. */
function detailsOf({ node, instance }: Target, state: TerminationState): string {
  const { phase, phaseSinceMs, drain, record = {}, ending } = state;
  return report(
    `### ${ending?.outcome ?? phase}: node ${markdownCode(node.name)}, instance ${markdownCode(instance.id)}`,
    markdownText(
      ending?.message ??
        `${summaryOfPhase(TERMINATION_STAGES, phase)}, since ${formatTimestamp(phaseSinceMs)}.`,
    ),
    record.trigger && `**Trigger:** ${markdownText(record.trigger)}`,
    drain?.deadlineMs !== undefined && `**Deadline:** ${formatTimestamp(drain.deadlineMs)}`,
    ...(ending ? [] : (state.interruption?.notes ?? []).map(markdownText)),
    blockersSection(state),
    podList('Queued behind an earlier tier', drain?.queued),
    podList('Not drained', drain?.notDrained),
    podList('Evicted', sample(record.evicted ?? [], 20)),
    podList('Deleted for the deadline', sample(record.deleted ?? [], 20)),
    section(
      'Hooks',
      (record.hooks ?? []).map((hook) => `- ${markdownText(describeRun(hook))}`),
    ),
    section(
      'Overrides',
      (record.overrides ?? [])
        .slice(-10)
        .map((override) => `- ${markdownText(oneLine(describeOverride(override)))}`),
    ),
    timelineSection(state),
    !ending &&
      `Cancelling or terminating this run only restarts it. To stop the termination, run ${markdownCode(shell`mortise hold ${node.name}`)}.`,
  );
}

function podList(title: string, pods: Sample<string> | undefined): string {
  return pods?.total ? `**${title}:** ${markdownText(listed(pods))}` : '';
}
