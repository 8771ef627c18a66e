import type * as z from 'zod';
import type { nodeClaimStatus } from '../api/node-pool.js';
import type { Blocker } from '../blockers/blocker.js';
import {
  type Condition,
  conditionOf,
  type ConditionUpdate,
  mergeConditions,
  readiness,
  unknownCondition,
} from '../kubernetes/conditions.js';
import type { Deadline, Identity, Node, Taint } from '../kubernetes/objects.js';
import { amountOf, type Quantities } from '../kubernetes/quantity.js';
import type { Unreadable } from '../kubernetes/unreadable.js';
import type { ClaimRequirement } from '../kubernetes/well-known-labels.js';
import {
  DO_NOT_SYNC_TAINTS,
  KARPENTER_FINALIZER,
  OVERRIDES,
  REGISTERED_LABEL,
  UNREGISTERED_TAINT,
} from '../names/names.js';
import type { Ami } from '../node-class/amis.js';
import { isReleased } from '../ownership/owner.js';
import type { Labels } from '../primitives/label-selectors.js';
import { byText } from '../primitives/text.js';
import type { LaunchRecord, MachineNeeds } from './launch-record.js';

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
  /** Set for a replacement. */
  needs?: MachineNeeds;
  /** Set if its pool has gone back to AMIs that the class no longer resolves. */
  amis?: readonly Ami[];
  /** What keeps its instance from going, once it has no Node to say so. */
  blockers: readonly Blocker[];
  /** If this is set, only its metadata, its class, its instance and its Node are known. */
  unreadable?: Unreadable;
  status: NodeClaimStatus;
}

/** Whether the object that was read is still this claim, is for EC2, and is live or still has its finalizer. */
export function isClaimManaged(read: NodeClaim | undefined, { uid }: Identity): read is NodeClaim {
  return (
    read?.uid === uid &&
    read.className !== undefined &&
    ((read.deletedAtMs === undefined && !isReleased(read)) || read.finalizers.includes(KARPENTER_FINALIZER))
  );
}

/** The launch record is written before the status, and is all there is if the claim is released in between. */
export function launchedProviderId({ status, launch }: NodeClaim): string | undefined {
  return status.providerID ?? launch?.launched?.providerID;
}

const READY_NEEDS = ['Launched', 'Registered', 'Initialized'];

function asUpdate({ type, status, reason = type, message = '' }: Condition): ConditionUpdate {
  return { type, status, reason, message };
}

/**
 * Applies `updates` and removes `dropped`, or returns undefined if that changes nothing. Every condition gets the
 * current generation, because deletion raises it and Karpenter reads an older one as Unknown.
 */
export function updatedConditions(
  { status, generation }: NodeClaim,
  updates: readonly ConditionUpdate[],
  nowMs: number,
  dropped: readonly string[] = [],
): Condition[] | undefined {
  const { conditions = [] } = status;
  const all = new Map([
    ...READY_NEEDS.map((type) => [type, unknownCondition(type, 'AwaitingReconciliation', '')] as const),
    ...[...conditions.map(asUpdate), ...updates].map((condition) => [condition.type, condition] as const),
  ]);
  all.set('Ready', readiness(READY_NEEDS.flatMap((type) => all.get(type) ?? [])));
  const kept = [...all.values()].filter(({ type }) => !dropped.includes(type));
  const next = mergeConditions({ conditions, generation }, [...all.keys()], kept, nowMs);

  const comparable = (list: readonly Condition[]): string =>
    JSON.stringify(
      list
        .map((condition) => ({ ...asUpdate(condition), at: condition.observedGeneration }))
        .sort((a, b) => byText(a.type, b.type)),
    );
  return comparable(next) === comparable(conditions) ? undefined : next;
}

/** When the condition took its present status. */
export function sinceMs({ status, createdAtMs }: NodeClaim, type: string): number {
  return Date.parse(conditionOf(status, type)?.lastTransitionTime ?? '') || createdAtMs;
}

// How a Node becomes its claim's, and when it is ready for pods.

/** Kubernetes and node agents remove these taints by themselves. */
const EPHEMERAL_TAINT =
  /^(node\.kubernetes\.io\/(not-ready|unreachable)$|node\.cloudprovider\.kubernetes\.io\/uninitialized$|karpenter\.sh\/unregistered$|readiness\.k8s\.io\/)/;

export interface Registration {
  labels: Labels;
  annotations: Labels;
  taints: readonly Taint[];
}

function isSameTaint(left: Taint, right: Taint): boolean {
  return left.key === right.key && left.effect === right.effect;
}

export function hasUnregisteredTaint({ taints }: Node): boolean {
  return taints.some(({ key }) => key === UNREGISTERED_TAINT.key);
}

export function isRegistered(node: Node): boolean {
  return node.labels[REGISTERED_LABEL] === 'true' && !hasUnregisteredTaint(node);
}

// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/nodeclaim/lifecycle/registration.go
export function registrationOf(claim: NodeClaim, node: Node): Registration {
  const wanted = node.labels[DO_NOT_SYNC_TAINTS] === 'true' ? [] : [...claim.taints, ...claim.startupTaints];
  const taints = [...node.taints, ...wanted].filter(
    (taint, index, all) =>
      taint.key !== UNREGISTERED_TAINT.key && all.findIndex((other) => isSameTaint(other, taint)) === index,
  );
  // Our annotations and kubectl's describe the claim itself, so they are not copied.
  const annotations = Object.entries(claim.annotations).filter(
    ([key]) => key === OVERRIDES.hold || !/^(mortise\.sh|kubectl\.kubernetes\.io)\//.test(key),
  );
  return {
    labels: { ...claim.labels, [REGISTERED_LABEL]: 'true' },
    annotations: Object.fromEntries(annotations),
    taints,
  };
}

/** Gives Karpenter's reason why a registered Node is not initialized yet. */
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/nodeclaim/lifecycle/initialization.go
export function whyNotInitialized(
  claim: NodeClaim,
  node: Node,
): { reason: string; message: string } | undefined {
  const subject = `Node ${node.name}`;
  if (!node.ready) return { reason: 'NodeNotReady', message: `${subject} is not Ready.` };

  const startup = node.taints.find((taint) => claim.startupTaints.some((other) => isSameTaint(other, taint)));
  const taint = startup ?? node.taints.find(({ key }) => EPHEMERAL_TAINT.test(key));
  if (taint) {
    const reason = startup ? 'StartupTaintsExist' : 'KnownEphemeralTaintsExist';
    return { reason, message: `${subject} still has the taint ${taint.key}:${taint.effect}.` };
  }
  const [missing] =
    Object.entries(claim.requests).find(
      ([name, quantity]) => amountOf(quantity) > 0 && !node.offeredResources.includes(name),
    ) ?? [];
  return missing === undefined
    ? undefined
    : { reason: 'ResourceNotRegistered', message: `${subject} offers no ${missing} yet.` };
}

export function claimDeadlineOf(
  { deadline, terminationGraceMs, deletedAtMs }: NodeClaim,
  nodeDeletedAtMs?: number,
): number | undefined {
  if (deadline) return deadline.atMs;
  const fromMs = deletedAtMs ?? nodeDeletedAtMs;
  return terminationGraceMs === undefined || fromMs === undefined ? undefined : fromMs + terminationGraceMs;
}
