import * as z from 'zod';
import type { NodeClassSpec, NodeClassStatus } from '../api/ec2-node-class.js';
import type { Problem } from '../api/problems.js';
import { conditionOf } from '../kubernetes/conditions.js';
import { NODE_CLASS_FINALIZER } from '../kubernetes/names.js';
import type { Identity } from '../kubernetes/objects.js';
import type { Labels } from '../kubernetes/selector.js';
import type { Blocker } from '../lifecycle/blocker.js';
import { isReleased } from '../node-claim/node-claim.js';

export const profileLedger = z.object({
  /** A manifest that was copied from another class brings that class's ledger along. */
  classUid: z.string(),
  current: z.object({ name: z.string(), role: z.string() }).optional(),
  /** Replaced, and not yet seen to be gone. */
  retired: z.array(z.string()),
  /** When a create was last about to be sent. */
  namedAtMs: z.number().optional(),
});

/** Every profile that may exist for a class, kept on the class. A name enters it before IAM hears of it. */
export type ProfileLedger = z.output<typeof profileLedger>;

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

/** Whether the object that was read is still this class, is not released, and is live or still has its finalizer. */
export function isStillManaged(read: NodeClass | undefined, { uid }: Identity): read is NodeClass {
  return (
    read?.uid === uid &&
    !isReleased(read) &&
    (!read.deleting || read.finalizers.includes(NODE_CLASS_FINALIZER))
  );
}

export type ClassReadiness =
  | { state: 'ready'; nodeClass: NodeClass; spec: NodeClassSpec }
  /** `unknown` clears by itself: the class is new, was just edited, or AWS is slow. */
  | { state: 'unknown' | 'unusable'; reason: string; message: string };

/** Whether a launch may start from this class. */
export function readinessOf(name: string, nodeClass: NodeClass | undefined): ClassReadiness {
  const subject = `EC2NodeClass ${name}`;
  if (!nodeClass)
    return { state: 'unusable', reason: 'NodeClassNotFound', message: `${subject} does not exist.` };
  if (nodeClass.deleting)
    return { state: 'unusable', reason: 'NodeClassTerminating', message: `${subject} is being deleted.` };

  const found = conditionOf(nodeClass.status, 'Ready');
  const ready = found?.observedGeneration === nodeClass.generation ? found : undefined;
  // Karpenter may have called a class Ready that has fields which we would ignore.
  if (ready?.status === 'True' && nodeClass.spec && nodeClass.problems.length === 0)
    return { state: 'ready', nodeClass, spec: nodeClass.spec };
  const detail = ready?.message ? `: ${ready.message}` : '.';
  return ready?.status === 'False'
    ? { state: 'unusable', reason: 'NodeClassNotReady', message: `${subject} is not Ready${detail}` }
    : {
        state: 'unknown',
        reason: 'NodeClassReadinessUnknown',
        message: `${subject} is not resolved yet${detail}`,
      };
}
