import { defineSignal } from '@temporalio/workflow';

/** Something may have changed. It carries no data and no authority, so duplicates and reordering are harmless. */
export const lookAgainSignal = defineSignal('lookAgain');
