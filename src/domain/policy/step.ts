// The contract between a policy's workflow and its activities.
import type { Identity } from '../kubernetes/objects.js';
import type { StepRequest, StepResult } from '../temporal/step.js';

export interface PolicyTarget {
  cluster: string;
  policy: Identity;
}

export interface PolicyRequest extends StepRequest<PolicyTarget> {
  /** A signal cannot cancel a run's first activity, so that one has to answer, and must not wait by being retried. */
  isFirst: boolean;
}

export interface PolicySteps {
  /** This step is done once the policy has gone. */
  startDueRollouts: (request: PolicyRequest) => Promise<StepResult>;
  deleteRollouts: (request: StepRequest<PolicyTarget>) => Promise<StepResult>;
}
