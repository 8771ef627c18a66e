import { CancellationScope, condition, isCancellation, setHandler, workflowInfo } from '@temporalio/workflow';
import { lookAgainSignal } from './messages.js';

/** Far below Temporal's own suggestion, so that a replay is quick and the UI's history stays readable. */
const MAX_HISTORY_EVENTS = 500;

export function isHistoryLong(): boolean {
  const { historyLength, continueAsNewSuggested } = workflowInfo();
  return continueAsNewSuggested || historyLength >= MAX_HISTORY_EVENTS;
}

/** Remembers whether `lookAgain` has arrived since the workflow last looked. */
export class Doorbell {
  private rung = false;

  constructor() {
    setHandler(lookAgainSignal, () => void (this.rung = true));
  }

  /** Call before looking, so that news during the look causes another. */
  reset(): void {
    this.rung = false;
  }

  async sleep(timeoutMs: number, summary: string): Promise<void> {
    if (!this.rung) await condition(() => this.rung, Math.max(1, Math.ceil(timeoutMs)), { summary });
  }

  /** Gives nothing if the bell rings first. For an activity that may be sitting out a retry's backoff. */
  async unlessRung<T>(work: () => Promise<T>): Promise<T | undefined> {
    const scope = new CancellationScope();
    const result = scope.run(work);
    await Promise.race([result, condition(() => this.rung)]);
    if (this.rung) scope.cancel();
    return result.catch((error: unknown) => {
      if (isCancellation(error) && !CancellationScope.current().consideredCancelled) return undefined;
      throw error;
    });
  }
}
