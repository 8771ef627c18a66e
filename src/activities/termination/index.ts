import type { Phase, Policy, Target } from '../../domain/termination/facts.js';
import type { HookBeat, Step } from '../../domain/termination/step.js';
import type { Services } from '../services.js';
import { heartbeating } from '../temporal.js';
import { heartbeatHook } from './group.js';
import { runStep } from './step.js';

export type StepName =
  | 'awaitTurn'
  | 'cordon'
  | 'drain'
  | 'awaitVolumes'
  | 'awaitLoadBalancers'
  | 'terminateInstance'
  | 'awaitTerminated'
  | 'removeFinalizer';

export type TerminationActivities = Record<StepName, Step> & {
  heartbeatHook: (target: Target) => Promise<HookBeat>;
};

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
    awaitLoadBalancers: stepFor('Deregistering'),
    terminateInstance: stepFor('Terminating'),
    awaitTerminated: stepFor('AwaitingTermination'),
    removeFinalizer: stepFor('Releasing'),
    heartbeatHook: (target) =>
      heartbeating((signal) => heartbeatHook({ services, policy, target, phase: 'Draining', signal })),
  };
}
