import type { ClaimPhase, ClaimStep } from '../../domain/node-claim/step.js';
import { NOT_OWN_MODE } from '../../domain/standby.js';
import type { OwnServices } from '../services.js';
import { heartbeating } from '../temporal.js';
import { runStep } from './step.js';

export type NodeClaimActivities = Record<
  'launchInstance' | 'registerNode' | 'initializeNode' | 'tendNodeClaim' | 'deleteNode' | 'releaseNodeClaim',
  ClaimStep
>;

/** One activity for each phase; all obey the same plan. Without `services`, in observe mode, each ends its run. */
export function nodeClaimActivities(services: OwnServices | undefined): NodeClaimActivities {
  const stepFor =
    (phase: ClaimPhase): ClaimStep =>
    async (input) =>
      services
        ? heartbeating((signal) => runStep(services, phase, input, signal))
        : { status: 'ended', ending: { outcome: 'Released', message: NOT_OWN_MODE } };
  return {
    launchInstance: stepFor('Launching'),
    registerNode: stepFor('Registering'),
    initializeNode: stepFor('Initializing'),
    tendNodeClaim: stepFor('Running'),
    deleteNode: stepFor('Draining'),
    releaseNodeClaim: stepFor('Terminating'),
  };
}
