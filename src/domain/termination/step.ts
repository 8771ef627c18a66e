// The contract between `terminateNode` and its activities. It is stored in histories, so it stays small.
import type { Blocked, Blocker } from '../blocker.js';
import type { Sample } from '../text.js';
import type { Phase, Target } from './facts.js';
import type { TerminationRecord } from './record.js';
import type { Ending } from './shutdown.js';

export interface StepInput {
  target: Target;
  phaseSinceMs: number;
  /** The blockers that the workflow already shows. A step that only finds them again has no news. */
  shown: Blocker[];
  /** No step has reported the trigger yet. */
  isFirstLook?: boolean;
  /** The workflow knows of a lifecycle hook, and is keeping it alive. */
  keepsHook?: boolean;
}

/** The drain as a step last saw it. */
export interface DrainReport {
  deadlineMs?: number;
  queued: Sample<string>;
  notDrained: Sample<string>;
}

export type StepOutcome =
  | { status: 'moved'; phase: Phase; drain?: DrainReport }
  | (Blocked & { drain?: DrainReport })
  | { status: 'ended'; ending: Ending };

export type StepResult = StepOutcome & {
  /** What the step has to add to the termination's record. */
  record?: TerminationRecord;
  /** Absent if AWS has announced nothing. */
  interruption?: Interruption;
};

export interface Interruption {
  isSpot: boolean;
  hasOpenHook: boolean;
  notes: string[];
}

export interface HookBeat {
  againInMs: number;
  interruption?: Interruption;
}

export type Step = (input: StepInput) => Promise<StepResult>;

export const PHASE_SUMMARIES: Record<Phase, string> = {
  Queued: 'Waiting for a turn to drain',
  Cordoning: 'Cordoning the node',
  Draining: 'Evicting pods, tier by tier',
  DetachingVolumes: 'Waiting for volumes to detach',
  Deregistering: 'Waiting for load balancers to let the instance go',
  Terminating: 'Asking EC2 to terminate the instance',
  AwaitingTermination: 'Waiting on EC2 to finish terminating the instance',
  Releasing: 'Removing the finalizer',
};
