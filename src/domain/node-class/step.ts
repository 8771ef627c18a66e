// The contract between `manageNodeClass` and its steps.
import type { Identity } from '../kubernetes/objects.js';
import type { StepRequest, StepResult } from '../temporal/step.js';

export interface ClassTarget {
  cluster: string;
  nodeClass: Identity;
}

/** `failures` is how many refreshes in a row have met a failure. */
export type ClassRequest = StepRequest<ClassTarget> & { failures: number };

/** What a step says besides its status. */
export interface ClassReport {
  /** The conditions that are worth reading, or why the run has stopped. */
  notes?: string[];
  /** Whether a refresh has met a failure. */
  hasFailed?: boolean;
}

export type ClassStepResult = StepResult & ClassReport;
