// How our activities use Temporal: heartbeats, and retries as a poll that adds no history.
import { Context } from '@temporalio/activity';
import { ApplicationFailure, ApplicationFailureCategory } from '@temporalio/common';
import { backoffMs, SECOND_MS } from '../domain/time.js';

/** Heartbeats for as long as `work` runs, with the last text given to `show`. The UI displays it. */
export async function heartbeating<T>(
  work: (signal: AbortSignal, show: (text: string) => void) => Promise<T>,
): Promise<T> {
  const context = Context.current();
  let details: string | undefined;
  const timer = setInterval(() => context.heartbeat(details), SECOND_MS);
  try {
    return await work(context.cancellationSignal, (text) => (details = text));
  } catch (error) {
    context.cancellationSignal.throwIfAborted(); // Whatever an aborted request threw, report the cancellation.
    throw error;
  } finally {
    clearInterval(timer);
  }
}

/** Throw this to give up the slot and be run again after a backoff, or at `wakeAtMs` if that is sooner. */
export function stillBlocked(message: string, wakeAtMs = Infinity): ApplicationFailure {
  const backoff = backoffMs(Context.current().info.attempt, SECOND_MS, Math.random());
  const failure = ApplicationFailure.create({
    type: 'StillBlocked',
    message,
    category: ApplicationFailureCategory.BENIGN,
    nextRetryDelay: Math.max(1, Math.ceil(Math.min(backoff, wakeAtMs - Date.now()))),
  });
  failure.stack = ''; // It would bury the message in the UI.
  return failure;
}
