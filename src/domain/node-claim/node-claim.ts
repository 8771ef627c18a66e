import type * as z from 'zod';
import type { nodeClaimStatus } from '../api/node-claim.js';
import type { Condition } from '../api/rules.js';
import { awaiting, conditionOf, readiness, restate, type Stated } from '../kubernetes/conditions.js';
import { KARPENTER_FINALIZER, OVERRIDES } from '../kubernetes/names.js';
import type { Deadline, Identity, Taint } from '../kubernetes/objects.js';
import type { Quantities } from '../kubernetes/quantity.js';
import type { Labels } from '../kubernetes/selector.js';
import type { ClaimRequirement } from '../launch/labels.js';
import type { LaunchRecord } from '../launch/record.js';
import type { Blocker } from '../lifecycle/blocker.js';
import { byText } from '../primitives/text.js';

export type NodeClaimStatus = z.output<typeof nodeClaimStatus>;

export interface NodeClaim extends Identity {
  resourceVersion: string;
  generation: number;
  createdAtMs: number;
  deletedAtMs?: number;
  finalizers: readonly string[];
  labels: Labels;
  annotations: Labels;
  /** Absent if it refers to another provider's class. */
  className?: string;
  /** The UID is absent if it only has the pool's label. */
  pool?: { name: string; uid?: string };
  requirements: readonly ClaimRequirement[];
  requests: Quantities;
  taints: readonly Taint[];
  startupTaints: readonly Taint[];
  terminationGraceMs?: number;
  expiresAtMs?: number;
  deadline?: Deadline;
  /** Absent if Mortise has never tried to launch it. */
  launch?: LaunchRecord;
  /** What keeps its instance from going, once it has no Node to say so. */
  blockers: readonly Blocker[];
  status: NodeClaimStatus;
}

/** Whether what was read by name is still this claim, is for EC2, and has not been deleted or released past its finalizer. */
export function isClaimManaged(read: NodeClaim | undefined, { uid }: Identity): read is NodeClaim {
  return (
    read?.uid === uid &&
    read.className !== undefined &&
    ((read.deletedAtMs === undefined && !isReleased(read)) || read.finalizers.includes(KARPENTER_FINALIZER))
  );
}

/** A launch is on record a moment before it is in the status, and for good if the claim is released between. */
export function launchedProviderId({ status, launch }: NodeClaim): string | undefined {
  return status.providerID ?? launch?.launched?.providerID;
}

/** Of a NodeClaim, a NodePool or an EC2NodeClass. */
export function isReleased({ annotations }: { annotations: Labels }): boolean {
  return OVERRIDES.released in annotations;
}

const READY_NEEDS = ['Launched', 'Registered', 'Initialized'];

function statedOf({ type, status, reason = type, message = '' }: Condition): Stated {
  return { type, status, reason, message };
}

/**
 * The claim's conditions with these stated and those `dropped`, or nothing if that changes none. All are stamped
 * again, because deletion raises the generation and Karpenter reads an old stamp as Unknown.
 */
export function restatedConditions(
  { status, generation }: NodeClaim,
  stated: readonly Stated[],
  nowMs: number,
  dropped: readonly string[] = [],
): Condition[] | undefined {
  const { conditions = [] } = status;
  const all = new Map([
    ...READY_NEEDS.map((type) => [type, awaiting(type, 'AwaitingReconciliation', '')] as const),
    ...[...conditions.map(statedOf), ...stated].map((condition) => [condition.type, condition] as const),
  ]);
  all.set('Ready', readiness(READY_NEEDS.flatMap((type) => all.get(type) ?? [])));
  const kept = [...all.values()].filter(({ type }) => !dropped.includes(type));
  const next = restate({ conditions, generation }, [...all.keys()], kept, nowMs);

  const comparable = (list: readonly Condition[]): string =>
    JSON.stringify(
      list
        .map((condition) => ({ ...statedOf(condition), at: condition.observedGeneration }))
        .sort((a, b) => byText(a.type, b.type)),
    );
  return comparable(next) === comparable(conditions) ? undefined : next;
}

/** When the condition took its present status. */
export function sinceMs({ status, createdAtMs }: NodeClaim, type: string): number {
  return Date.parse(conditionOf(status, type)?.lastTransitionTime ?? '') || createdAtMs;
}
