import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf, UserError } from '../domain/primitives/errors.js';
import { backoffMs } from '../domain/primitives/time.js';
import type { Log } from './log.js';

/** Reconnecting is cheap, and a node may be waiting for it. */
const MAX_RECONNECT_DELAY_MS = 3000;

/** Resolves early, and quietly, when the signal aborts. */
export async function pause(delayMs: number, signal?: AbortSignal): Promise<void> {
  await sleep(delayMs, undefined, { signal }).catch(() => undefined);
}

export function reconnectDelayMs(failures: number): number {
  return Math.min(backoffMs(failures, 200, Math.random()), MAX_RECONNECT_DELAY_MS);
}

/** An outage is logged as it starts and then ever more rarely. */
export function isWorthLogging(failures: number): boolean {
  return Number.isInteger(Math.log2(failures));
}

/** Rides out an outage. Only a `UserError` or the signal ends it. */
export async function persist<T>(
  what: string,
  attempt: () => Promise<T>,
  log: Log,
  signal: AbortSignal,
): Promise<T> {
  for (let failures = 1; ; failures++) {
    signal.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      if (error instanceof UserError || signal.aborted) throw error;
      if (isWorthLogging(failures)) log.warn({ error: messageOf(error) }, `Cannot ${what}; trying again`);
      await pause(reconnectDelayMs(failures), signal);
    }
  }
}

export async function every(
  intervalMs: number,
  work: () => Promise<void> | void,
  signal: AbortSignal,
): Promise<void> {
  for (;;) {
    await pause(intervalMs, signal);
    if (signal.aborted) return;
    await work();
  }
}
