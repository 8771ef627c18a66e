// The steps that only wait. Their stages say for what.
import { awaitLoadBalancersStage } from '../../domain/termination/stages/await-load-balancers.js';
import { awaitRolloutStage } from '../../domain/termination/stages/await-rollout.js';
import { awaitTerminatedStage } from '../../domain/termination/stages/await-terminated.js';
import { awaitVolumesStage } from '../../domain/termination/stages/await-volumes.js';
import type { TerminationStep } from './reconcile.js';

export const awaitRollout: TerminationStep = { stage: awaitRolloutStage };
export const awaitVolumes: TerminationStep = { stage: awaitVolumesStage };
export const awaitLoadBalancers: TerminationStep = { stage: awaitLoadBalancersStage };
export const awaitTerminated: TerminationStep = { stage: awaitTerminatedStage };
