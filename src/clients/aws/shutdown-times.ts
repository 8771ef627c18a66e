// When to ask EC2 whether a shutdown is over, going by how long the last ones took.
import { LRUCache } from 'lru-cache';
import type { Instance } from '../../domain/aws/instance.js';
import { SECOND_MS } from '../../domain/primitives/time.js';

/** A shutdown that is quicker than any of the last ones is noticed this late at most. */
const MAX_QUIET_MS = 5 * SECOND_MS;
/** A duration is measured by polls, so the true one may be a poll shorter. */
const POLL_MS = SECOND_MS;
const MAX_DURATIONS = 10;

export class ShutdownTimes {
  private readonly underWay = new LRUCache<string, { sinceMs: number; notedAtMs: number }>({ max: 20_000 });
  private durationsMs: number[] = [];

  /** Takes in what EC2 has just said of an instance. */
  note(id: string, state: Instance['state'], nowMs: number): void {
    const shutdown = this.underWay.get(id);
    if (state === 'shutting-down') {
      this.underWay.set(id, { sinceMs: shutdown?.sinceMs ?? nowMs, notedAtMs: nowMs });
      return;
    }
    this.underWay.delete(id);
    if (shutdown && state === 'terminated')
      this.durationsMs = [...this.durationsMs, nowMs - shutdown.sinceMs].slice(-MAX_DURATIONS);
  }

  isWorthAsking(id: string, nowMs: number): boolean {
    const shutdown = this.underWay.get(id);
    if (!shutdown || this.durationsMs.length === 0) return true;
    const earliestEndMs = shutdown.sinceMs + Math.min(...this.durationsMs) - POLL_MS;
    return nowMs >= Math.min(earliestEndMs, shutdown.notedAtMs + MAX_QUIET_MS);
  }
}
