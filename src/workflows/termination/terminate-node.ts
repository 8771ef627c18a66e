import { condition, proxyActivities } from '@temporalio/workflow';
import type { HookActivities } from '../../activities/termination/index.js';
import { URGENT } from '../../domain/lifecycle/temporal-names.js';
import type { Target } from '../../domain/termination/facts.js';
import type { Ending, StepResult } from '../../domain/termination/step.js';
import { type LifecycleInput, LifecycleRun } from '../lifecycle.js';
import { isHistoryLong, STEP_OPTIONS } from '../limits.js';
import { termination, type TerminationState } from './lifecycle.js';

export type TerminationResult = Partial<Ending> &
  Pick<TerminationState, 'timeline' | 'omittedEntries' | 'drain' | 'record'>;

const { heartbeatHook } = proxyActivities<HookActivities>(STEP_OPTIONS);

/** Takes a deleted Node to a terminated instance, through the stages of `TERMINATION_STAGES`. */
export async function terminateNode(
  input: LifecycleInput<Target, TerminationState>,
): Promise<TerminationResult> {
  const run = new LifecycleRun(termination, input);
  // The heartbeats run beside the stages, since any of them may outlast the hook's timeout.
  const { ending, timeline, omittedEntries, drain, record } = await Promise.race([
    run.untilEnded(),
    keepHookAlive(run, input.target),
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
