import { continueAsNew, proxyActivities } from '@temporalio/workflow';
import type { TerminationActivities } from '../activities/termination/index.js';
import type { Target } from '../domain/termination/facts.js';
import { STEP_OPTIONS } from './engine/temporal.js';
import { WakeUpSignal } from './engine/wake-up-signal.js';

const { tellCancelledHooks } = proxyActivities<TerminationActivities>(STEP_OPTIONS);

/** Tells a node's HTTP hooks that it stays after all. It is a workflow so that one worker does it, and keeps trying. */
export async function cancelHooks(input: { target: Pick<Target, 'cluster' | 'node'> }): Promise<void> {
  const wakeUp = new WakeUpSignal();
  await tellCancelledHooks(input.target);
  if (wakeUp.isPending) await continueAsNew(input);
}
