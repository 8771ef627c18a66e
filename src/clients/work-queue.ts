import pLimit, { type LimitFunction } from 'p-limit';
import { messageOf } from '../domain/primitives/errors.js';
import type { Log } from './log.js';
import { isWorthLogging, pause, reconnectDelayMs } from './retry.js';

export interface WorkQueueSpec<T> {
  /** Completes "Cannot …". */
  purpose: string;
  concurrency: number;
  handle: (item: T) => Promise<void>;
  log: Log;
  signal: AbortSignal;
}

/** Handles each key's latest item, never two at once, and keeps trying until that works. */
export class WorkQueue<T> {
  private readonly pending = new Map<string, T>();
  private readonly active = new Set<string>();
  private readonly limit: LimitFunction;
  private failuresInARow = 0;

  constructor(private readonly spec: WorkQueueSpec<T>) {
    this.limit = pLimit(spec.concurrency);
  }

  add(key: string, item: T): void {
    this.pending.set(key, item);
    if (!this.active.has(key)) void this.work(key);
  }

  private async work(key: string): Promise<void> {
    this.active.add(key);
    for (let failures = 0; this.pending.has(key) && !this.spec.signal.aborted;) {
      failures = (await this.limit(() => this.attempt(key))) ? 0 : failures + 1;
      if (failures > 0) await pause(reconnectDelayMs(failures), this.spec.signal);
    }
    this.active.delete(key);
  }

  private async attempt(key: string): Promise<boolean> {
    const { handle, purpose, log, signal } = this.spec;
    const item = this.pending.get(key) as T;
    this.pending.delete(key);
    try {
      if (!signal.aborted) await handle(item);
      return true;
    } catch (error) {
      if (!this.pending.has(key)) this.pending.set(key, item);
      if (isWorthLogging(++this.failuresInARow) && !signal.aborted) {
        log.warn({ key, error: messageOf(error) }, `Cannot ${purpose}; trying again`);
      }
      return false;
    } finally {
      if (this.pending.size === 0) this.failuresInARow = 0;
    }
  }
}
