import { CancellationScope, condition, isCancellation, setHandler } from '@temporalio/workflow';
import { HOUR_MS, MINUTE_MS, SECOND_MS } from '../domain/time.js';
import { lookAgainSignal } from './messages.js';

/** The shim wakes a blocked workflow. This timer matters only while no shim runs. */
const FALLBACK_MS = 10 * MINUTE_MS;
/** As good as never. Temporal takes no timer much longer. */
const MAX_TIMER_MS = 50 * 365 * 24 * HOUR_MS;

/** A workflow's rhythm: look, sleep, and look again as soon as `lookAgain` arrives. */
export class Doorbell {
  private rung = false;
  private polling = false;

  constructor() {
    setHandler(lookAgainSignal, () => this.ring());
  }

  ring(): void {
    this.rung = true;
  }

  /** Whether news has come since the last look began. */
  get hasNews(): boolean {
    return this.rung;
  }

  /** News during a look causes another. It gives nothing if the news cut it short. */
  async look<T>(activity: () => Promise<T>): Promise<T | undefined> {
    this.rung = false;
    const result = await (this.polling ? this.unlessRung(activity) : activity());
    if (result !== undefined) this.polling = false;
    return result;
  }

  async sleep(timeoutMs: number, summary: string): Promise<void> {
    if (this.rung || timeoutMs <= 0) return;
    if (timeoutMs > MAX_TIMER_MS) await condition(() => this.rung);
    else await condition(() => this.rung, Math.ceil(timeoutMs), { summary });
  }

  /** After one pause, a polled blocker is left to the next look's retries, which add no events. */
  async sitOut(
    { polled, wakeAtMs = Infinity }: { polled: boolean; wakeAtMs?: number },
    summary: string,
  ): Promise<void> {
    this.polling = polled;
    await this.sleep(Math.max(1, Math.min(polled ? SECOND_MS : FALLBACK_MS, wakeAtMs - Date.now())), summary);
  }

  /** An activity that sits out a retry's backoff hears nothing, so news has to cancel it. */
  private async unlessRung<T>(activity: () => Promise<T>): Promise<T | undefined> {
    const scope = new CancellationScope();
    const result = scope.run(activity);
    await Promise.race([result, condition(() => this.rung)]);
    if (this.rung) scope.cancel();
    return result.catch((error: unknown) => {
      if (isCancellation(error) && !CancellationScope.current().consideredCancelled) return undefined;
      throw error;
    });
  }
}
