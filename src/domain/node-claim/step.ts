// The contract between `manageNodeClaim` and its activities.
import type { Blocked, Blocker } from '../blocker.js';
import type { Identity } from '../objects.js';

export const CLAIM_SUMMARIES = {
  Launching: 'Launching an instance',
  Registering: "Waiting for the instance's Node to join",
  Initializing: 'Waiting for the Node to be ready for pods',
  Running: 'Running, until it expires or is deleted',
  Draining: "Waiting for the Node's own workflow to end it",
  Terminating: "Making sure that the claim's instances are gone",
};
export type ClaimPhase = keyof typeof CLAIM_SUMMARIES;

export interface ClaimTarget {
  cluster: string;
  claim: Identity;
}

export interface ClaimStepInput {
  target: ClaimTarget;
  /** The blockers that the workflow already shows. */
  shown: Blocker[];
}

export interface ClaimEnding {
  outcome: 'Deleted' | 'Released';
  message: string;
}

export type ClaimStepResult =
  /** `cause` says why, where Mortise has deleted the claim. */
  | { status: 'moved'; phase: ClaimPhase; cause?: string; nodeName?: string; instanceId?: string }
  | Blocked
  /** Nothing is awaited but an edit, or this time. */
  | { status: 'resting'; wakeAtMs?: number }
  | { status: 'ended'; ending: ClaimEnding };

export type ClaimStep = (input: ClaimStepInput) => Promise<ClaimStepResult>;
