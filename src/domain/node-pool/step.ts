// The contract between `manageNodePool` and its activity. Nothing in it grows with the pool.
import type { Identity } from '../kubernetes/objects.js';
import type { StepRequest, StepResult } from '../temporal/step.js';

/** A pool has one step. Its phases only say what the last reconcile found. */
export const POOL_PHASES = {
  Scaling: 'Adding or removing nodes',
  Steady: 'Holding the pool at its replicas',
  Replacing: 'Replacing drifted and expired nodes, new before old',
  Deleting: "Deleting the pool's nodes, at its budget's pace",
  NotManaged: 'Keeping the status of a pool that Mortise cannot scale',
  Deleted: 'Mortise no longer manages the pool',
};
export type PoolPhase = keyof typeof POOL_PHASES;

export interface PoolTarget {
  cluster: string;
  pool: Identity;
}

export interface PoolCounts {
  replicas?: number;
  ready: number;
  starting: number;
  leaving: number;
  toReplace: number;
}

/** What a reconcile says besides its status. */
export interface PoolReport {
  counts?: PoolCounts;
  /** The first few old nodes that are under way. */
  replacing?: Identity[];
}

export type PoolStepResult = StepResult & PoolReport;

export interface PoolSteps {
  /** The result is `undone` if a write has met a conflict, and `done` once the pool has gone. */
  reconcileNodePool: (request: StepRequest<PoolTarget>) => Promise<PoolStepResult>;
}
