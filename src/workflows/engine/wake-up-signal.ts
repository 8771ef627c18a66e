import { CancellationScope, condition, defineSignal, isCancellation, setHandler } from '@temporalio/workflow';
import type { Blocked } from '../../domain/lifecycle/blocker.js';
import { WAKE_UP_SIGNAL } from '../../domain/lifecycle/temporal-names.js';
import { HOUR_MS, MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';

/** The operator wakes a blocked workflow. This timer matters only while no operator runs. */
const FALLBACK_MS = 10 * MINUTE_MS;
/** Temporal takes no timer that is much longer than this, so a longer sleep has none. */
const MAX_TIMER_MS = 50 * 365 * 24 * HOUR_MS;

/** Lets a workflow sleep between reconciles without missing the operator's signal. */
export class WakeUpSignal {
  /** Whether a signal has arrived since the last reconcile began. */
  isPending = false;
  private isPolling = false;

  constructor() {
    setHandler(defineSignal(WAKE_UP_SIGNAL), () => {
      this.isPending = true;
    });
  }

  /**
   * A signal that arrives while the activity runs triggers one more reconcile. Returns undefined if the signal
   * cancelled the activity.
   */
  async reconcile<T>(activity: () => Promise<T>): Promise<T | undefined> {
    this.isPending = false;
    const result = await (this.isPolling ? this.cancelOnSignal(activity) : activity());
    if (result !== undefined) this.isPolling = false;
    return result;
  }

  async sleep(timeoutMs: number, summary: string): Promise<void> {
    if (this.isPending || timeoutMs <= 0) return;
    if (timeoutMs > MAX_TIMER_MS) await condition(() => this.isPending);
    else await condition(() => this.isPending, Math.ceil(timeoutMs), { summary });
  }

  /** After one short sleep, a polled blocker is left to the next activity's retries, which add no history events. */
  async waitWhileBlocked({ polled, wakeAtMs = Infinity }: Blocked, summary: string): Promise<void> {
    this.isPolling = polled;
    await this.sleep(Math.max(1, Math.min(polled ? SECOND_MS : FALLBACK_MS, wakeAtMs - Date.now())), summary);
  }

  /** An activity that is between two retries watches nothing, so a signal has to cancel it. */
  private async cancelOnSignal<T>(activity: () => Promise<T>): Promise<T | undefined> {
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
