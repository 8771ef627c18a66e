// How our activities use Temporal: heartbeats, and retries as a poll that adds no history.
import { setMaxListeners } from 'node:events';
import { Context } from '@temporalio/activity';
import { ApplicationFailure, ApplicationFailureCategory } from '@temporalio/common';
import { type Blocker, explain, isPolled, pollMsOf, sameBlockers } from '../../domain/blockers/blocker.js';
import { sample } from '../../domain/primitives/text.js';
import { backoffMs, MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';
import type { Waiting } from '../../domain/temporal/step.js';

/** Each is a write to Temporal's database, and is billed on Temporal Cloud. This leaves 3 s of the 8 s timeout. */
const HEARTBEAT_MS = 5 * SECOND_MS;

/** The operator wakes a blocked workflow. This timer matters only while no operator runs. */
const FALLBACK_MS = 10 * MINUTE_MS;

/** Heartbeats for as long as `work` runs, with the last text given to `show`. The UI displays it. */
export async function heartbeating<T>(
  work: (signal: AbortSignal, show: (text: string) => void) => Promise<T>,
): Promise<T> {
  const context = Context.current();
  setMaxListeners(0, context.cancellationSignal); // A step may have many requests under way.
  let details: string | undefined;
  const timer = setInterval(() => context.info.isLocal || context.heartbeat(details), HEARTBEAT_MS);
  try {
    return await work(context.cancellationSignal, (text) => (details = text));
  } catch (error) {
    context.cancellationSignal.throwIfAborted(); // Whatever an aborted request threw, report the cancellation.
    throw error;
  } finally {
    clearInterval(timer);
  }
}

/** Registers one activity for each step, under the step's name, so that a history reads like the workflow. */
export function stepActivities<Steps extends object, Request, Result>(
  steps: Steps,
  run: (
    step: Steps[keyof Steps],
    request: Request,
    signal: AbortSignal,
    show: (text: string) => void,
  ) => Promise<Result>,
): Record<keyof Steps, (request: Request) => Promise<Result>> {
  const entries = Object.entries(steps).map(([name, step]: [string, Steps[keyof Steps]]) => [
    name,
    (request: Request) => heartbeating((signal, show) => run(step, request, signal, show)),
  ]);
  return Object.fromEntries(entries) as Record<keyof Steps, (request: Request) => Promise<Result>>;
}

/** Reports the blockers. If they can only be polled and the workflow shows them already, it asks for a retry instead. */
export function blockedOn(
  all: readonly Blocker[],
  shown: readonly Blocker[],
  wakeAtMs?: number,
  polled = all.some(isPolled),
): Waiting {
  const blockers = sample(all);
  const hasSameOutlook = blockers.first.every(
    ({ clearsByItself }, index) => clearsByItself === shown[index]?.clearsByItself,
  );
  if (polled && sameBlockers(blockers.first, shown) && hasSameOutlook)
    throw stillBlocked(
      blockers.first.map(explain).join('\n'),
      Math.min(wakeAtMs ?? Infinity, Date.now() + Math.min(...all.map(pollMsOf))),
    );
  // After one short sleep, a polled blocker is left to the next activity's retries, which add no history events.
  return {
    status: 'waiting',
    blockers,
    isPolled: polled,
    sleepMs: polled ? SECOND_MS : FALLBACK_MS,
    wakeAtMs,
  };
}

/** Gives up the slot, to be run again after a backoff or at `wakeAtMs` if that is sooner. */
export function stillBlocked(message: string, wakeAtMs: number): ApplicationFailure {
  const backoff = backoffMs(Context.current().info.attempt, SECOND_MS, Math.random());
  return retryIn(message, Math.min(backoff, wakeAtMs - Date.now()));
}

export function retryIn(message: string, delayMs: number): ApplicationFailure {
  const failure = ApplicationFailure.create({
    type: 'StillBlocked',
    message,
    category: ApplicationFailureCategory.BENIGN,
    nextRetryDelay: Math.max(1, Math.ceil(delayMs)),
  });
  failure.stack = ''; // It would bury the message in the UI.
  return failure;
}

/** A local activity holds up its workflow's signals and queries, so it leaves any waiting to an ordinary one. */
export function failIfLocal(): void {
  if (Context.current().info.isLocal) throw stillBlocked('The step has to wait.', Infinity);
}

export function isRetry(): boolean {
  return Context.current().info.attempt > 1;
}
