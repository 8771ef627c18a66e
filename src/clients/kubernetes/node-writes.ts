// Each write to a Node has its UID as a precondition, and its version too if it replaces a list or rests on a read.
import { NODE_CLAIM, ownerReferenceTo } from '../../domain/api/kinds.js';
import type { Notices } from '../../domain/interruptions/notices.js';
import {
  ADDED_PARTS,
  BLOCKED,
  DISRUPTED_TAINT,
  FINALIZER,
  KARPENTER_FINALIZER,
  LATE_REMOVALS,
  LOAD_BALANCER_EXCLUSION,
  MANAGED_BY,
  NODE_CLASS_LABEL,
  NOTICES,
  OVERRIDES,
  PROGRESS,
  TERMINATING_CONDITION,
} from '../../domain/kubernetes/names.js';
import type { Identity, Node, Progress } from '../../domain/kubernetes/objects.js';
import type { Registration } from '../../domain/node-claim/registration.js';
import { formatTimestamp } from '../../domain/primitives/time.js';
import type { BlockedRecord } from '../../domain/termination/blocked-record.js';
import { missingParts, undoneParts } from '../../domain/termination/stages/cordon.js';
import { ifUnchanged, type KubeApi } from './api.js';
import { nodePath, parseNode } from './nodes.js';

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
    finalizers: [FINALIZER],
    annotations: { [MANAGED_BY]: selector },
  };
  return write(api, node, { metadata }, signal);
}

export function removeFinalizer(api: KubeApi, node: Node, finalizer: string, signal?: AbortSignal): Written {
  const metadata = {
    resourceVersion: node.resourceVersion,
    '$deleteFromPrimitiveList/finalizers': [finalizer],
    annotations: { [MANAGED_BY]: null },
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
    finalizers: [KARPENTER_FINALIZER],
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
    finalizers: [KARPENTER_FINALIZER],
    labels: { [NODE_CLASS_LABEL]: className },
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
  const annotations = { [LATE_REMOVALS]: JSON.stringify({ ...node.lateRemovals, ...raised }) };
  return patchMetadata(api, node, { annotations }, signal);
}

export function cordon(
  api: KubeApi,
  node: Node,
  { excludes, deadlineMs }: { excludes: boolean; deadlineMs?: number },
  signal?: AbortSignal,
): Written {
  const missing = missingParts(node, excludes);
  const isOnlyCompleted = node.progress.cordonedAtMs !== undefined && undoneParts(node).length === 0;
  const progress = {
    // Pods may have landed while part of the cordon was missing, so the drain starts over.
    ...(!isOnlyCompleted && { cordonedAtMs: Date.now(), drainedAtMs: undefined }),
    ...(excludes && { excludedAtMs: Date.now(), deregisteredAtMs: undefined }),
  };
  const metadata = {
    resourceVersion: node.resourceVersion,
    labels: missing.includes('label') ? { [LOAD_BALANCER_EXCLUSION.key]: LOAD_BALANCER_EXCLUSION.value } : {},
    annotations: {
      ...progressAnnotations(progress),
      [ADDED_PARTS]: [...new Set([...node.addedParts, ...missing])].join(),
      [OVERRIDES.deadline]: deadlineMs === undefined ? undefined : formatTimestamp(deadlineMs),
    },
  };
  const taints = [...node.taints.filter(({ key }) => key !== DISRUPTED_TAINT.key), DISRUPTED_TAINT];
  return write(api, node, { metadata, spec: { unschedulable: true, ...(excludes && { taints }) } }, signal);
}

/** The version is a precondition, since the operator and a worker both add notices. */
export function recordNotices(
  api: KubeApi,
  node: Node,
  notices: Notices,
  more: Record<string, string | undefined> = {},
  signal?: AbortSignal,
): Written {
  const annotations = { [NOTICES]: JSON.stringify(notices), ...more };
  return write(api, node, { metadata: { resourceVersion: node.resourceVersion, annotations } }, signal);
}

/** Until a Node is deleted its termination can be cancelled, and a note must not land after that. */
export function recordProgress(api: KubeApi, node: Node, progress: Progress, signal?: AbortSignal): Written {
  const resourceVersion = node.deletedAtMs === undefined ? node.resourceVersion : undefined;
  // Other nodes pass this one in the queue for as long as it has a record of being blocked.
  const unblocked = progress.requeuedAtMs === undefined ? undefined : { [BLOCKED]: null };
  const annotations = { ...progressAnnotations(progress), ...unblocked };
  return write(api, node, { metadata: { resourceVersion, annotations } }, signal);
}

function progressAnnotations(progress: Progress): Record<string, string | null> {
  const moments = Object.entries(progress) as [keyof Progress, number | undefined][];
  return Object.fromEntries(
    moments.map(([moment, atMs]) => [
      PROGRESS[moment],
      atMs === undefined ? null : new Date(atMs).toISOString(),
    ]),
  );
}

export interface NodeStatus {
  reason: string;
  message: string;
  blocked?: BlockedRecord;
}

/** One write for both, so that the condition and the record never disagree. */
export function reportStatus(
  api: KubeApi,
  node: Node,
  { reason, message, blocked }: NodeStatus,
  signal?: AbortSignal,
): Written {
  const now = formatTimestamp(Date.now());
  const condition = {
    type: TERMINATING_CONDITION,
    status: 'True',
    reason,
    message,
    lastHeartbeatTime: now,
    lastTransitionTime: node.condition?.reason === reason ? undefined : now,
  };
  const metadata = { annotations: { [BLOCKED]: blocked ? JSON.stringify(blocked) : null } };
  return write(api, node, { metadata, status: { conditions: [condition] } }, signal);
}
