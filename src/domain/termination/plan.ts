import type { Finding } from '../blocker.js';
import type { Deployment, Pod, Progress } from '../objects.js';
import type { Phase } from './facts.js';

export interface Eviction {
  pod: Pod;
  /** Equal for pods that the API server would answer alike; empty where no budget applies. */
  gate: string;
  /** Of its only budget. */
  budgetUid?: string;
  /** Why it goes without the replacement that it asked for. */
  shortfall?: string;
}

export interface Surger {
  pod: Pod;
  deployment: Deployment;
}

/** What one wave does to pods. */
export interface Wave {
  evictions: Eviction[];
  deletions: Deletion[];
  surges: Surger[];
  /** Surged pods to give back to their ReplicaSets. */
  abandons: Pod[];
}

export interface Deletion {
  pod: Pod;
  graceSeconds: number;
}

export type Action =
  /** `excludes` adds the label and the taint. */
  | { type: 'cordon'; excludes: boolean; deadlineMs?: number }
  /** A moment set to `undefined` is erased. */
  | { type: 'record'; progress: Progress }
  | ({ type: 'remove-pods' } & Wave)
  /** The end of a retirement: deletes the Node, or the claim of one that Karpenter finishes. */
  | { type: 'delete' }
  | { type: 'terminate' }
  | { type: 'remove-finalizer' };

/** What one stage of the runbook still needs. A stage that needs nothing gives no plan. */
export interface Plan {
  phase: Phase;
  action?: Action;
  findings?: Finding[];
  /** The watch has yet to show something that we did, so the findings are about to change. */
  unsettled?: boolean;
  /** When the plan changes through time alone. */
  wakeAtMs?: number;
  /** What a sleeping workflow must be woken for, where that is not just the findings. */
  watching?: string[];
  /** Pods that only wait for an earlier tier. */
  queued?: Pod[];
}
