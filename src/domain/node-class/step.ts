// The contract between `manageNodeClass` and its activities.
import type { Blocked, Blocker } from '../blocker.js';
import type { Identity } from '../objects.js';

export interface ClassTarget {
  cluster: string;
  nodeClass: Identity;
}

export interface ClassStepInput {
  target: ClassTarget;
  /** The blockers that the workflow already shows. */
  shown: Blocker[];
  /** How many refreshes in a row have met a failure. */
  failures: number;
}

export type ClassStepResult =
  /** `notes` are the conditions worth reading. */
  | { status: 'refreshed'; ready: boolean; notes: string[]; failed: boolean; sleepMs: number }
  | Blocked
  | { status: 'done' }
  | { status: 'ended'; finalizerIsOff: boolean; message: string };

export type ClassStep = (input: ClassStepInput) => Promise<ClassStepResult>;
