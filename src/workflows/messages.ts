import { defineQuery, defineSignal, setHandler } from '@temporalio/workflow';

/** Something may have changed. It carries no data and no authority, so duplicates and reordering are harmless. */
export const lookAgainSignal = defineSignal('lookAgain');

/** Every workflow answers it with its state. */
export const statusQuery = defineQuery<object>('status');

export function answerStatus(stateNow: () => object): void {
  setHandler(statusQuery, stateNow);
}
