import { summariesOf } from '../../temporal/step.js';
import { awaitPreDrainHooksStage, awaitPreTerminateHooksStage } from './await-hooks.js';
import { awaitLoadBalancersStage } from './await-load-balancers.js';
import { awaitRolloutStage } from './await-rollout.js';
import { awaitTerminatedStage } from './await-terminated.js';
import { awaitTurnStage } from './await-turn.js';
import { awaitVolumesStage } from './await-volumes.js';
import { cordonStage } from './cordon.js';
import { drainStage } from './drain.js';
import { removeFinalizerStage } from './remove-finalizer.js';
import { terminateInstanceStage } from './terminate-instance.js';

/**
 * What has to be true before an instance ends and its finalizer goes. `assess` takes the first stage that has
 * something left to do. The list is in the order of `terminateNode`, since `why` and the operator have no run to ask.
 */
export const TERMINATION_STAGES = [
  awaitTurnStage,
  cordonStage,
  awaitPreDrainHooksStage,
  drainStage,
  awaitRolloutStage,
  awaitVolumesStage,
  awaitLoadBalancersStage,
  awaitPreTerminateHooksStage,
  terminateInstanceStage,
  awaitTerminatedStage,
  removeFinalizerStage, // It is last because the finalizer is what restarts a run that was lost.
] as const;

export const TERMINATION_PHASES = summariesOf<Phase>(TERMINATION_STAGES);

export type Phase = (typeof TERMINATION_STAGES)[number]['phase'];
