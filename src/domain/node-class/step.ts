// The contract between `manageNodeClass` and its activities.
import type { Identity } from '../kubernetes/objects.js';
import type { Blocked } from '../lifecycle/blocker.js';
import type { StepInput } from '../lifecycle/stage.js';

export interface ClassTarget {
  cluster: string;
  nodeClass: Identity;
}

export interface ClassStepInput extends StepInput<ClassTarget> {
  /** How many refreshes in a row have met a failure. */
  failures: number;
}

export type ClassStepResult =
  /** `notes` are the conditions worth reading. */
  | { status: 'refreshed'; ready: boolean; notes: string[]; failed: boolean; sleepMs: number }
  | Blocked
  | { status: 'done' }
  | { status: 'ended'; finalizerIsOff: boolean; message: string };
