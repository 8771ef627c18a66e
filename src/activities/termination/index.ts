import type { Phase, Policy } from '../../domain/termination/facts.js';
import type { Step } from '../../domain/termination/step.js';
import type { Services } from '../services.js';
import { heartbeating } from '../temporal.js';
import { runStep } from './step.js';

export type TerminationActivities = Record<
  | 'awaitTurn'
  | 'cordon'
  | 'drain'
  | 'awaitVolumes'
  | 'terminateInstance'
  | 'awaitTerminated'
  | 'removeFinalizer',
  Step
>;

/** One activity for each phase, so that a history reads like the runbook. All obey the same assessment. */
export function terminationActivities(services: Services, policy: Policy): TerminationActivities {
  const stepFor =
    (phase: Phase): Step =>
    (input) =>
      heartbeating((signal, show) =>
        runStep({ services, policy, target: input.target, phase, signal }, input, show),
      );
  return {
    awaitTurn: stepFor('Queued'),
    cordon: stepFor('Cordoning'),
    drain: stepFor('Draining'),
    awaitVolumes: stepFor('DetachingVolumes'),
    terminateInstance: stepFor('Terminating'),
    awaitTerminated: stepFor('AwaitingTermination'),
    removeFinalizer: stepFor('Releasing'),
  };
}
