import pLimit, { type LimitFunction } from 'p-limit';
import { messageOf } from '../domain/primitives/errors.js';
import type { Log } from './log.js';
import { isWorthLogging, pause, reconnectDelayMs } from './retry.js';

/** Handles each key's latest item, never two at once, and keeps trying until that works. */
export class WorkQueue<T> {
  private readonly pending = new Map<string, T>();
  private readonly active = new Set<string>();
  private readonly limit: LimitFunction;
  private failuresInARow = 0;

  /** `purpose` completes the log message "Cannot …". */
  constructor(
    private readonly context: { log: Log; signal: AbortSignal },
    private readonly purpose: string,
    concurrency: number,
    private readonly handle: (item: T) => Promise<unknown>,
  ) {
    this.limit = pLimit(concurrency);
  }

  add(key: string, item: T): void {
    this.pending.set(key, item);
    if (!this.active.has(key)) void this.work(key);
  }

  private async work(key: string): Promise<void> {
    this.active.add(key);
    for (let failures = 0; this.pending.has(key) && !this.context.signal.aborted;) {
      failures = (await this.limit(() => this.attempt(key))) ? 0 : failures + 1;
      if (failures > 0) await pause(reconnectDelayMs(failures), this.context.signal);
    }
    this.active.delete(key);
  }

  private async attempt(key: string): Promise<boolean> {
    const { log, signal } = this.context;
    const item = this.pending.get(key) as T;
    this.pending.delete(key);
    try {
      if (!signal.aborted) await this.handle(item);
      return true;
    } catch (error) {
      if (!this.pending.has(key)) this.pending.set(key, item);
      if (isWorthLogging(++this.failuresInARow) && !signal.aborted) {
        log.warn({ key, error: messageOf(error) }, `Cannot ${this.purpose}; trying again`);
      }
      return false;
    } finally {
      if (this.pending.size === 0) this.failuresInARow = 0;
    }
  }
}
