import { pause } from './retry.js';

/** Activities take their time from this, so that a simulation can run them in virtual time. */
export interface Clock {
  now: () => number;
  /** Resolves early, and quietly, when the signal aborts. */
  sleep: (delayMs: number, signal?: AbortSignal) => Promise<void>;
}

export const systemClock: Clock = { now: () => Date.now(), sleep: pause };
