// The contract between `manageNodeClaim` and its activities.
import type { Identity } from '../kubernetes/objects.js';
import type { Blocked } from '../lifecycle/blocker.js';
import type { ClaimEnding } from './stage.js';
import type { ClaimPhase } from './stages/index.js';

export interface ClaimTarget {
  cluster: string;
  claim: Identity;
}

export type ClaimStepResult =
  /** `cause` says why, where Mortise has deleted the claim. */
  | { status: 'moved'; phase: ClaimPhase; cause?: string; nodeName?: string; instanceId?: string }
  | Blocked
  /** Nothing is awaited but an edit, or this time. */
  | { status: 'resting'; wakeAtMs?: number }
  | { status: 'ended'; ending: ClaimEnding };
