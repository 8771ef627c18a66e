import type { HookAnswer, HookRun } from '../../domain/hooks/run.js';
import type { Target } from '../../domain/termination/facts.js';
import type { Policy } from '../../domain/termination/policy.js';
import { TERMINATION_STAGES } from '../../domain/termination/stages/index.js';
import type { HookBeat, TerminationInput } from '../../domain/termination/step.js';
import { tellCancelledHooks } from '../hooks/cancellations.js';
import type { Services } from '../services.js';
import { heartbeating, stageActivities } from '../temporal.js';
import { recordAnswer } from './await-hooks.js';
import { heartbeatHook } from './group.js';
import { Step } from './reconcile.js';
import { removeInterfaces } from './remove-interfaces.js';

/** The activities that are no stage's. */
export interface TerminationActivities {
  removeInterfaces: (target: Target) => Promise<void>;
  heartbeatHook: (target: Target) => Promise<HookBeat>;
  recordHookWorkflow: (target: Target, run: HookRun, answer: HookAnswer) => Promise<void>;
  tellCancelledHooks: (target: Pick<Target, 'cluster' | 'node'>) => Promise<void>;
}

/** One activity for each stage, under the stage's name, so that a history reads like the runbook. */
export function terminationActivities(services: Services, policy: Policy): TerminationActivities {
  return {
    ...stageActivities(TERMINATION_STAGES, (stage, input: TerminationInput, signal, show) =>
      new Step({ services, policy, target: input.target, signal }, stage, input, show).run(),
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
