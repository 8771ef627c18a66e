import type { Log } from '../../clients/log.js';
import { leakCounts, metrics } from '../../clients/metrics.js';
import { type Sample, sample } from '../../domain/primitives/text.js';

/** It goes into a history. Those left out are seen again, and come up once the first have gone. */
const MAX_SUSPECTS = 500;

export interface SweepReport {
  done: Sample<string>;
  /** What was found and left, and what could not be looked at. */
  reported: Sample<string>;
  /** For the next sweep. */
  suspects: string[];
}

/** What one part of a sweep did and saw. All of it is logged; the report has the first few. */
export class Tally {
  readonly suspects: string[] = [];
  private readonly done: string[] = [];
  private readonly reported: string[] = [];

  constructor(
    private readonly log: Log,
    private readonly kind: string,
  ) {}

  did(message: string): void {
    this.log.info({ reason: 'Swept' }, message);
    this.done.push(message);
    metrics.swept.inc({ kind: this.kind });
  }

  report(message: string): void {
    this.log.warn({ reason: 'SweepFinding' }, message);
    this.reported.push(message);
  }

  /** A part that failed counts as one, so that a blind sweep does not pass for a clean one. */
  countLeaks(sweepMs: number): void {
    leakCounts.set(this.kind, this.reported.length, { ttl: Math.ceil(2 * sweepMs) });
  }

  get result(): SweepReport {
    return {
      done: sample(this.done, 20),
      reported: sample(this.reported, 20),
      suspects: this.suspects.slice(0, MAX_SUSPECTS),
    };
  }
}
