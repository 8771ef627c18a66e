import { defineQuery, defineSignal, setHandler } from '@temporalio/workflow';

/** Something may have changed. It carries no data and no authority, so duplicates and reordering are harmless. */
export const lookAgainSignal = defineSignal('lookAgain');

/** Every workflow answers the query `status` with its state. */
export function answerStatus(stateNow: () => object): void {
  setHandler(defineQuery<object>('status'), stateNow);
}
