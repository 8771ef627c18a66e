import { setImmediate as nextTurn } from 'node:timers/promises';

/** The longest delay that `setTimeout` takes. No test waits that long. */
const MAX_DELAY_MS = 2 ** 31 - 1;

export const realClock = {
  now: () => Date.now(),
  after(delayMs, signal, callback) {
    if (signal.aborted) return;
    const timer = setTimeout(callback, Math.min(delayMs, MAX_DELAY_MS)).unref();
    signal.addEventListener('abort', () => clearTimeout(timer));
  },
};

/** A clock that stands still until a test moves it. */
export class SkippedClock {
  private timers = [];

  constructor(private nowMs) {}

  now() {
    return this.nowMs;
  }

  after(delayMs, signal, callback) {
    this.timers.push({ atMs: this.nowMs + delayMs, signal, callback });
  }

  /** Fires each timer that falls due in its turn, and lets the workflow react before the next. */
  async skip(durationMs = 0) {
    const untilMs = this.nowMs + durationMs;
    for (;;) {
      // Fake activities do no I/O, so a few turns of the event loop bring every workflow to its next wait.
      for (let turn = 0; turn < 10; turn++) await nextTurn();
      this.timers = this.timers.filter(({ signal }) => !signal.aborted).sort((a, b) => a.atMs - b.atMs);
      if (!(this.timers[0]?.atMs <= untilMs)) break;
      const { atMs, callback } = this.timers.shift();
      this.nowMs = atMs;
      callback();
    }
    this.nowMs = untilMs;
  }
}
