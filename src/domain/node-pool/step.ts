// The contract between `manageNodePool` and its activity. Nothing in it grows with the pool.
import type { Blocked, Blocker } from '../blocker.js';
import type { Identity } from '../objects.js';
import type { Sample } from '../text.js';

export const POOL_SUMMARIES = {
  Steady: 'Holding the pool at its replicas',
  Scaling: 'Adding or removing nodes',
  Replacing: 'Replacing drifted and expired nodes, new before old',
  NotManaged: 'Keeping the status of a pool that Mortise cannot scale',
  Deleted: 'Mortise no longer manages the pool',
};
export type PoolPhase = keyof typeof POOL_SUMMARIES;

export interface PoolTarget {
  cluster: string;
  pool: Identity;
}

export interface PoolStepInput {
  target: PoolTarget;
  /** The blockers that the workflow already shows. */
  shown: Blocker[];
}

export interface PoolCounts {
  replicas?: number;
  ready: number;
  starting: number;
  leaving: number;
  toReplace: number;
}

export type PoolStepResult =
  | { status: 'reconciled'; phase: PoolPhase; counts: PoolCounts; blockers: Sample<Blocker>; sleepMs: number }
  | Blocked
  | { status: 'overtaken' }
  | { status: 'ended' };
