// The contract between a rollout's workflows and their activities. Histories store all of it, so it stays small.
import type { HookAnswer, HookRun } from '../annotations/hook-run.js';
import type { Identity, RolloutRef } from '../kubernetes/objects.js';
import type { StepRequest, StepResult } from '../temporal/step.js';

export interface RolloutTarget {
  cluster: string;
  rollout: RolloutRef;
}

export interface ReplacementTarget extends RolloutTarget {
  node: Identity;
}

export interface NextNodesRequest extends StepRequest<RolloutTarget> {
  /** The UIDs of the nodes that have a workflow. */
  running: string[];
  isCanary: boolean;
}

/** The outcome of a last step that finds more to do, as when a halt has been lifted meanwhile. The run starts over. */
export const UNFINISHED = 'Unfinished';

export interface RolloutEnding {
  outcome: string;
  message: string;
}

type RolloutStep<Value = object> = (request: StepRequest<RolloutTarget>) => Promise<StepResult<Value>>;

export interface RolloutActivities {
  planRollout: RolloutStep;
  /** The result is `stopped` once no more nodes will start. Asked for a canary, it answers with no node once one has passed. */
  chooseNextNodes: (request: NextNodesRequest) => Promise<StepResult<{ nodes: Identity[] }>>;
  finishRollout: RolloutStep<RolloutEnding & { isHalted?: boolean }>;
}

type ReplacementStep<Value = object> = (
  request: StepRequest<ReplacementTarget>,
) => Promise<StepResult<Value>>;

export interface ReplacementActivities {
  addNewNode: ReplacementStep;
  awaitNewNode: ReplacementStep;
  awaitDrainTurn: ReplacementStep;
  drainOldNode: ReplacementStep;
  /** `soakMs` is how long the trials that keep the old machine have to go on. It is absent if there is none. */
  awaitHealthyWorkloads: ReplacementStep<{ soakMs?: number }>;
  /** This step runs beside the soak's timer, to stop the soak at the first harm. */
  watchWorkloads: ReplacementStep;
  /** A soak is not over if a pod has had a break meanwhile, or the new node was lost. */
  concludeSoak: ReplacementStep<{ isOver: boolean }>;
  removeOldNode: ReplacementStep;
  /** With `isResumed`, the new node could not be removed, and the old one is no longer held. */
  rollBackReplacement: ReplacementStep<{ isResumed?: boolean }>;
  recordBetweenNodesWorkflow: (target: ReplacementTarget, run: HookRun, answer: HookAnswer) => Promise<void>;
}
