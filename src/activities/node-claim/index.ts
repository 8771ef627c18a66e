import type { ClaimReport, ClaimRequest } from '../../domain/node-claim/stages/plan.js';
import { NOT_OWN_MODE } from '../../domain/ownership/standby.js';
import type { StepResult } from '../../domain/temporal/step.js';
import type { OwnServices } from '../shared/services.js';
import { stepActivities } from '../shared/temporal.js';
import { deleteNode } from './delete-node.js';
import { endInstances } from './end-instances.js';
import { initializeNode } from './initialize-node.js';
import { launchInstance } from './launch-instance.js';
import { reconcile } from './reconcile.js';
import { registerNode } from './register-node.js';
import { runUntilExpiry } from './run-until-expiry.js';

/** By the names under which `manageNodeClaim` calls them. */
const STEPS = { launchInstance, registerNode, initializeNode, runUntilExpiry, deleteNode, endInstances };

export type ClaimSteps = {
  [Name in keyof typeof STEPS]: (request: ClaimRequest) => Promise<StepResult & ClaimReport>;
};

/** Without `services`, in observe mode, each activity ends a run that an earlier own mode left open. */
export function nodeClaimActivities(services: OwnServices | undefined): ClaimSteps {
  return stepActivities(
    STEPS,
    async (step, request: ClaimRequest, signal): Promise<StepResult & ClaimReport> =>
      services
        ? reconcile(services, step, request, signal)
        : { status: 'stopped', ending: { outcome: 'Released', message: NOT_OWN_MODE } },
  );
}
