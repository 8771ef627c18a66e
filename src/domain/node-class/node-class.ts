import type { NodeClassSpec, NodeClassStatus } from '../api/ec2-node-class.js';
import type { Problem } from '../api/problems.js';
import type { Blocker } from '../blocker.js';
import { NODE_CLASS_FINALIZER } from '../names.js';
import { isReleased } from '../node-claim/node-claim.js';
import type { Identity } from '../objects.js';
import type { Labels } from '../selector.js';
import type { ProfileLedger } from './profiles.js';

export interface NodeClass extends Identity {
  resourceVersion: string;
  generation: number;
  finalizers: readonly string[];
  annotations: Labels;
  deleting: boolean;
  deletedAtMs?: number;
  /** Absent if it is malformed. Teardown never depends on it. */
  spec?: NodeClassSpec;
  problems: Problem[];
  /** Read even from a malformed spec. */
  role?: string;
  suppliedProfile?: string;
  status: NodeClassStatus;
  ledger?: ProfileLedger;
  /** What keeps its teardown from ending. */
  blockers: readonly Blocker[];
}

/** Whether what was read by name is still this class, and has not been released, or deleted past its finalizer. */
export function isStillManaged(read: NodeClass | undefined, { uid }: Identity): read is NodeClass {
  return (
    read?.uid === uid &&
    !isReleased(read) &&
    (!read.deleting || read.finalizers.includes(NODE_CLASS_FINALIZER))
  );
}
