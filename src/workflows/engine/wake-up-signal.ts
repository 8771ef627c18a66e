import { CancellationScope, condition, defineSignal, isCancellation, setHandler } from '@temporalio/workflow';
import { HOUR_MS } from '../../domain/primitives/time.js';
import { WAKE_UP_SIGNAL } from '../../domain/temporal/names.js';

/** Temporal takes no timer that is much longer than this, so a longer sleep has none. */
const MAX_TIMER_MS = 50 * 365 * 24 * HOUR_MS;

/** Lets a workflow sleep between two tries of a step without missing the operator's signal. */
export class WakeUpSignal {
  /** Whether a signal has arrived since the last activity began. */
  isPending = false;

  constructor() {
    setHandler(defineSignal(WAKE_UP_SIGNAL), () => {
      this.isPending = true;
    });
  }

  async sleep(timeoutMs: number, summary: string): Promise<void> {
    if (this.isPending || timeoutMs <= 0) return;
    if (timeoutMs > MAX_TIMER_MS) await condition(() => this.isPending);
    else await condition(() => this.isPending, Math.ceil(timeoutMs), { summary });
  }

  /** Resolves to undefined if a signal has cancelled the activity. */
  async cancelling<T>(activity: () => Promise<T>): Promise<T | undefined> {
    const scope = new CancellationScope();
    const result = scope.run(activity);
    await Promise.race([result, condition(() => this.isPending)]);
    if (this.isPending) scope.cancel();
    return result.catch((error: unknown) => {
      if (isCancellation(error) && !CancellationScope.current().consideredCancelled) return undefined;
      throw error;
    });
  }
}
