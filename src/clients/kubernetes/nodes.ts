import * as z from 'zod';
import { type BlockedRecord, parseBlockedRecord } from '../../domain/annotations/blocked-record.js';
import { type Notices, noticesSchema } from '../../domain/annotations/notices.js';
import { overrideLog } from '../../domain/annotations/override-log.js';
import { NODE_CLAIM, ownerReferenceTo } from '../../domain/api/kinds.js';
import { replacementCause } from '../../domain/api/node-rollout.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import type { Identity, Node, Progress } from '../../domain/kubernetes/objects.js';
import * as names from '../../domain/names/names.js';
import type { Registration } from '../../domain/node-claim/node-claim.js';
import { retirementIn } from '../../domain/overrides/overrides.js';
import { isLeaving } from '../../domain/ownership/owner.js';
import { parseJson } from '../../domain/primitives/json.js';
import { oneLine } from '../../domain/primitives/text.js';
import { formatTimestamp, parseTimestamp } from '../../domain/primitives/time.js';
import { pressureOf, unhealthyOf, withUnhealthySince } from '../../domain/repair/unhealthy.js';
import type { CordonOptions } from '../../domain/termination/stage.js';
import { missingParts, undoneParts } from '../../domain/termination/stages/cordon.js';
import type { KubeApi } from './api.js';
import { ifUnchanged, unlessGone } from './errors.js';
import { parseNodeHooks } from './hooks.js';
import type { Resource } from './informer.js';
import {
  conditions,
  deadlineIn,
  isReady,
  listOf,
  metadata,
  parseObject,
  stringMap,
  taints,
} from './schemas.js';

const notices = noticesSchema.catch({});
const counts = z.record(z.string(), z.number()).catch({});

const optionalText = z.string().optional();
const rolloutMark = z.object({
  name: z.string(),
  uid: z.string(),
  kind: z.enum(['NodePool', 'Repair']).optional(),
  role: z.enum(['old', 'new', 'spare', 'suspect']),
  group: optionalText,
  pool: optionalText,
  isDraining: z.boolean().optional(),
  evictable: z.array(z.string()).optional(),
  evictsUntilMs: z.number().optional(),
  isDrainOnly: z.boolean().optional(),
  disabledScaleDown: z.boolean().optional(),
  cause: replacementCause.optional(),
  deadline: optionalText,
});

const drainedBy = z.object({ rollout: z.string(), atMs: z.number() });

const instanceStatusSchema = z.object({
  impaired: z
    .object({ check: z.enum(['Instance', 'System', 'AttachedEbs']), sinceMs: z.number() })
    .optional(),
  events: z.array(z.object({ id: z.string(), code: z.string(), notBeforeMs: z.number().optional() })),
});

const nodeSchema = z.object({
  metadata,
  spec: z.object({
    providerID: z.string().optional(),
    unschedulable: z.boolean().default(false),
    taints,
  }),
  status: z.object({
    conditions,
    allocatable: stringMap,
    addresses: listOf(z.object({ address: z.string() })),
    nodeInfo: z.object({ kubeletVersion: z.string().default('') }).optional(),
  }),
});

export function parseNode(raw: unknown): Node {
  const { metadata, spec, status } = parseObject('node', nodeSchema, raw);
  const { annotations } = metadata;
  const owner = metadata.ownerReferences.find(({ kind }) => kind === 'NodeClaim');
  const condition = status.conditions.find(({ type }) => type === names.TERMINATING_CONDITION);
  const instanceStatus =
    names.INSTANCE_STATUS in annotations
      ? instanceStatusSchema.safeParse(parseJson(annotations[names.INSTANCE_STATUS])).data
      : undefined;
  const progress: Progress = Object.fromEntries(
    Object.entries(names.PROGRESS).map(([moment, key]) => [moment, parseTimestamp(annotations[key] ?? '')]),
  );
  return {
    name: metadata.name,
    uid: metadata.uid,
    resourceVersion: metadata.resourceVersion,
    providerId: spec.providerID,
    labels: metadata.labels,
    finalizers: metadata.finalizers,
    taints: spec.taints,
    unschedulable: spec.unschedulable,
    ready: isReady(status.conditions),
    readyChangedAtMs: status.conditions.find(({ type }) => type === 'Ready')?.lastTransitionTime ?? undefined,
    kubeletVersion: oneLine(status.nodeInfo?.kubeletVersion ?? '', 60) || undefined,
    kubeletMinor: Number(/^v?1\.(\d+)/.exec(status.nodeInfo?.kubeletVersion ?? '')?.[1]) || undefined,
    unhealthy: unhealthyOf(status.conditions, instanceStatus, metadata.creationTimestamp),
    pressure: pressureOf(status.conditions, metadata.creationTimestamp),
    instanceStatus,
    claimRef: owner && { name: owner.name, uid: owner.uid },
    createdAtMs: metadata.creationTimestamp,
    offeredResources: Object.keys(status.allocatable).filter((name) => status.allocatable[name] !== '0'),
    allocatable: status.allocatable,
    addresses: status.addresses.map(({ address }) => address),
    deletedAtMs: metadata.deletionTimestamp,
    deadline: deadlineIn(annotations, names.OVERRIDES.deadline),
    hold: annotations[names.OVERRIDES.hold],
    retire: retirementIn(annotations[names.OVERRIDES.retire]),
    overrides: overrideLog.parse(parseJson(annotations[names.OVERRIDE_LOG])),
    receipt: annotations[names.OVERRIDE_RECEIPT],
    isPinged: names.PING in annotations,
    released: names.OVERRIDES.released in annotations,
    rollout:
      names.ROLLOUT_MARK in annotations
        ? rolloutMark.safeParse(parseJson(annotations[names.ROLLOUT_MARK])).data
        : undefined,
    drainedBy:
      names.DRAINED_BY in annotations
        ? drainedBy.safeParse(parseJson(annotations[names.DRAINED_BY])).data
        : undefined,
    hooks: parseNodeHooks(annotations),
    isScaleDownDisabled: names.SCALE_DOWN_DISABLED in annotations,
    doNotDisrupt: annotations[names.DO_NOT_DISRUPT] === 'true',
    deprecatedAmi: annotations[names.DEPRECATED_AMI],
    progress,
    notices: notices.parse(parseJson(annotations[names.NOTICES])),
    addedParts: annotations[names.ADDED_PARTS]?.split(',').filter(Boolean) ?? [],
    ephemeralVolumes: annotations[names.EPHEMERAL_VOLUMES]?.split(',') ?? [],
    lateRemovals: counts.parse(parseJson(annotations[names.LATE_REMOVALS])),
    managedBySelector: annotations[names.MANAGED_BY],
    blocked: parseBlockedRecord(annotations[names.BLOCKED]),
    condition: condition && { reason: condition.reason, message: condition.message },
  };
}

/** The informer indexes these by instance id, as `leaving` and `unhealthy`, and as `rollout/<uid>`. */
export const NODES: Resource<Node> = {
  path: '/api/v1/nodes',
  parse: parseNode,
  keyOf: (node) => node.name,
  follows: withUnhealthySince,
  groupOf: (node) => [
    isLeaving(node) ? 'leaving' : undefined,
    node.unhealthy && 'unhealthy',
    parseProviderId(node.providerId)?.id,
    node.rollout && `rollout/${node.rollout.uid}`,
  ],
};

/** Stands for a Node that may not be read, and is taken to be Ready and ordinary. */
export function assumedNode(name: string): Node {
  return parseNode({
    metadata: { name, uid: name, resourceVersion: '0', creationTimestamp: formatTimestamp(0) },
    spec: {},
    status: { conditions: [{ type: 'Ready', status: 'True' }] },
  });
}

export function nodePath(name: string): string {
  return `${NODES.path}/${encodeURIComponent(name)}`;
}

export function readNode(api: KubeApi, name: string, signal?: AbortSignal): Promise<Node | undefined> {
  return unlessGone(api.get(nodePath(name), { signal }).then(parseNode));
}

// Each write to a Node has its UID as a precondition, and its version too if it replaces a list or rests on a read.

/** The Node as written, or undefined if it had gone or changed first. */
export type Written = Promise<Node | undefined>;

interface NodePatch {
  metadata: object;
  spec?: object;
  status?: object;
}

export async function write(api: KubeApi, node: Node, patch: NodePatch, signal?: AbortSignal): Written {
  const path = nodePath(node.name) + (patch.status ? '/status' : '');
  const body = { ...patch, metadata: { ...patch.metadata, uid: node.uid } };
  // The patch is strategic, because a plain merge of the conditions would erase Ready.
  return ifUnchanged(api.patch(path, 'strategic', body, { signal }).then(parseNode));
}

export function addFinalizer(api: KubeApi, node: Node, selector: string, signal?: AbortSignal): Written {
  const metadata = {
    resourceVersion: node.resourceVersion,
    finalizers: [names.FINALIZER],
    annotations: { [names.MANAGED_BY]: selector },
  };
  return write(api, node, { metadata }, signal);
}

export function removeNodeFinalizer(
  api: KubeApi,
  node: Node,
  finalizer: string,
  signal?: AbortSignal,
): Written {
  const metadata = {
    resourceVersion: node.resourceVersion,
    '$deleteFromPrimitiveList/finalizers': [finalizer],
    annotations: { [names.MANAGED_BY]: null },
  };
  return write(api, node, { metadata }, signal);
}

/** Makes a Node its claim's, in one write, so that no pod lands before the finalizer and the taints are there. */
export function register(
  api: KubeApi,
  node: Node,
  claim: Identity,
  { labels, annotations, taints }: Registration,
  signal?: AbortSignal,
): Written {
  const metadata = {
    resourceVersion: node.resourceVersion,
    finalizers: [names.KARPENTER_FINALIZER],
    ownerReferences: [ownerReferenceTo(NODE_CLAIM, claim)],
    labels,
    annotations,
  };
  return write(api, node, { metadata, spec: { taints } }, signal);
}

/** The least that makes deleting a Node drain it. */
export function addKarpenterFinalizer(
  api: KubeApi,
  node: Node,
  className: string,
  signal?: AbortSignal,
): Written {
  const metadata = {
    resourceVersion: node.resourceVersion,
    finalizers: [names.KARPENTER_FINALIZER],
    labels: { [names.NODE_CLASS_LABEL]: className },
  };
  return write(api, node, { metadata }, signal);
}

export function patchMetadata(
  api: KubeApi,
  node: Node,
  metadata: Partial<Record<'labels' | 'annotations', Record<string, string | null>>>,
  signal?: AbortSignal,
): Written {
  return write(api, node, { metadata }, signal);
}

export function countLateRemovals(
  api: KubeApi,
  node: Node,
  workloads: readonly string[],
  signal?: AbortSignal,
): Written {
  const raised = Object.fromEntries(
    workloads.map((workload) => [workload, (node.lateRemovals[workload] ?? 0) + 1]),
  );
  const annotations = { [names.LATE_REMOVALS]: JSON.stringify({ ...node.lateRemovals, ...raised }) };
  return patchMetadata(api, node, { annotations }, signal);
}

export function cordonNode(
  api: KubeApi,
  node: Node,
  { parts, deadlineMs, ephemeralVolumes }: CordonOptions,
  nowMs: number,
  signal?: AbortSignal,
): Written {
  const missing = missingParts(node, parts);
  const excludes = parts.includes('label');
  const isOnlyCompleted = node.progress.cordonedAtMs !== undefined && undoneParts(node, parts).length === 0;
  const progress = {
    // Pods may have landed while part of the cordon was missing, so the drain starts over.
    ...(!isOnlyCompleted && { cordonedAtMs: nowMs, drainedAtMs: undefined }),
    ...(excludes && { excludedAtMs: nowMs, deregisteredAtMs: undefined }),
  };
  const metadata = {
    resourceVersion: node.resourceVersion,
    labels: missing.includes('label')
      ? { [names.LOAD_BALANCER_EXCLUSION.key]: names.LOAD_BALANCER_EXCLUSION.value }
      : {},
    annotations: {
      ...progressAnnotations(progress),
      [names.ADDED_PARTS]: [...new Set([...node.addedParts, ...missing])].join(),
      [names.EPHEMERAL_VOLUMES]: ephemeralVolumes.length > 0 ? ephemeralVolumes.join() : undefined,
      [names.OVERRIDES.deadline]: deadlineMs === undefined ? undefined : formatTimestamp(deadlineMs),
    },
  };
  const taints = [
    ...node.taints.filter(({ key }) => key !== names.DISRUPTED_TAINT.key),
    names.DISRUPTED_TAINT,
  ];
  return write(
    api,
    node,
    { metadata, spec: { unschedulable: true, ...(parts.includes('taint') && { taints }) } },
    signal,
  );
}

/** The version is a precondition, since the operator and a worker both add notices. */
export function recordNotices(
  api: KubeApi,
  node: Node,
  notices: Notices,
  more: Record<string, string | undefined> = {},
  signal?: AbortSignal,
): Written {
  const annotations = { [names.NOTICES]: JSON.stringify(notices), ...more };
  return write(api, node, { metadata: { resourceVersion: node.resourceVersion, annotations } }, signal);
}

/** Until a Node is deleted its termination can be cancelled, and a note must not land after that. */
export function recordProgress(api: KubeApi, node: Node, progress: Progress, signal?: AbortSignal): Written {
  const resourceVersion = node.deletedAtMs === undefined ? node.resourceVersion : undefined;
  // Other nodes pass this one in the queue for as long as it has a record of being blocked.
  const unblocked = progress.requeuedAtMs === undefined ? undefined : { [names.BLOCKED]: null };
  const annotations = { ...progressAnnotations(progress), ...unblocked };
  return write(api, node, { metadata: { resourceVersion, annotations } }, signal);
}

function progressAnnotations(progress: Progress): Record<string, string | null> {
  const moments = Object.entries(progress) as [keyof Progress, number | undefined][];
  return Object.fromEntries(
    moments.map(([moment, atMs]) => [
      names.PROGRESS[moment],
      atMs === undefined ? null : new Date(atMs).toISOString(),
    ]),
  );
}

export interface NodeStatus {
  reason: string;
  message: string;
  blocked?: BlockedRecord;
}

/** The condition and the record go in one write, so that they never disagree. */
export function reportStatus(
  api: KubeApi,
  node: Node,
  { reason, message, blocked }: NodeStatus,
  signal?: AbortSignal,
): Written {
  const now = formatTimestamp(Date.now());
  const condition = {
    type: names.TERMINATING_CONDITION,
    status: 'True',
    reason,
    message,
    lastHeartbeatTime: now,
    lastTransitionTime: node.condition?.reason === reason ? undefined : now,
  };
  const metadata = { annotations: { [names.BLOCKED]: blocked ? JSON.stringify(blocked) : null } };
  return write(
    api,
    node,
    { metadata, status: { conditions: [condition, ...drainConditionsOf(node, now)] } },
    signal,
  );
}

/** These ride on a write that is made anyway, so a quick drain may never show them. */
function drainConditionsOf({ progress: { cordonedAtMs, drainedAtMs } }: Node, now: string): object[] {
  if (cordonedAtMs === undefined) return [];
  const isDrained = drainedAtMs !== undefined;
  const lastTransitionTime = formatTimestamp(drainedAtMs ?? cordonedAtMs);
  const common = {
    reason: isDrained ? 'DrainCompleted' : 'DrainStarted',
    lastHeartbeatTime: now,
    lastTransitionTime,
  };
  return [
    { type: names.DRAIN_CONDITIONS.inProgress, status: isDrained ? 'False' : 'True', ...common },
    { type: names.DRAIN_CONDITIONS.drained, status: isDrained ? 'True' : 'False', ...common },
  ];
}
