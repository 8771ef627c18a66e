import type { HookAnswer, HookRun } from '../../domain/annotations/hook-run.js';
import type { Policy } from '../../domain/annotations/policy.js';
import type { Target } from '../../domain/termination/facts.js';
import { awaitLoadBalancersStage } from '../../domain/termination/stages/await-load-balancers.js';
import { awaitRolloutStage } from '../../domain/termination/stages/await-rollout.js';
import { awaitTerminatedStage } from '../../domain/termination/stages/await-terminated.js';
import { awaitVolumesStage } from '../../domain/termination/stages/await-volumes.js';
import type { HookBeat, TerminationRequest, TerminationStepResult } from '../../domain/termination/step.js';
import { tellCancelledHooks } from '../hooks/cancellations.js';
import type { Services } from '../shared/services.js';
import { heartbeating, stepActivities } from '../shared/temporal.js';
import { awaitPreDrainHooks, awaitPreTerminateHooks, recordAnswer } from './await-hooks.js';
import { awaitTurn } from './await-turn.js';
import { cordon } from './cordon.js';
import { drain } from './drain.js';
import { heartbeatHook } from './group.js';
import { reconcile } from './reconcile.js';
import { removeFinalizer } from './remove-finalizer.js';
import { removeInterfaces } from './remove-interfaces.js';
import { terminateInstance } from './terminate-instance.js';

/**
 * The steps, by the names under which `terminateNode` calls them. Each has a pure stage that plans it, and a
 * `perform` unless it only waits. `reconcile` runs the two in turn until the stage has nothing left to plan.
 */
const STEPS = {
  awaitTurn,
  cordon,
  awaitPreDrainHooks,
  drain,
  awaitRollout: { stage: awaitRolloutStage },
  awaitVolumes: { stage: awaitVolumesStage },
  awaitLoadBalancers: { stage: awaitLoadBalancersStage },
  awaitPreTerminateHooks,
  terminateInstance,
  awaitTerminated: { stage: awaitTerminatedStage },
  removeFinalizer,
};

export type TerminationSteps = {
  [Name in keyof typeof STEPS]: (request: TerminationRequest) => Promise<TerminationStepResult>;
};

/** The activities that run beside the steps, or after them. */
export interface TerminationActivities {
  removeInterfaces: (target: Target) => Promise<void>;
  heartbeatHook: (target: Target) => Promise<HookBeat>;
  recordHookWorkflow: (target: Target, run: HookRun, answer: HookAnswer) => Promise<void>;
  tellCancelledHooks: (target: Pick<Target, 'cluster' | 'node'>) => Promise<void>;
}

export function terminationActivities(services: Services, policy: Policy): TerminationActivities {
  return {
    ...stepActivities(STEPS, (step, request: TerminationRequest, signal, show) =>
      reconcile({ services, policy, target: request.target, signal }, step, request, show),
    ),
    recordHookWorkflow: (target, run, answer) =>
      heartbeating((signal) =>
        recordAnswer({ services, policy, target, signal }, run, answer).then(() => undefined),
      ),
    tellCancelledHooks: (target) => heartbeating((signal) => tellCancelledHooks(services, target, signal)),
    removeInterfaces: (target) => heartbeating((signal) => removeInterfaces(services, target, signal)),
    heartbeatHook: (target) => heartbeating((signal) => heartbeatHook({ services, policy, target, signal })),
  };
}
