import * as z from 'zod';
import { parseProviderId } from '../../domain/aws/instance.js';
import { noticesSchema } from '../../domain/interruptions/notices.js';
import {
  ADDED_PARTS,
  BLOCKED,
  DEPRECATED_AMI,
  DO_NOT_DISRUPT,
  LATE_REMOVALS,
  MANAGED_BY,
  NOTICES,
  OVERRIDE_LOG,
  OVERRIDE_RECEIPT,
  OVERRIDES,
  PING,
  PROGRESS,
  TERMINATING_CONDITION,
} from '../../domain/kubernetes/names.js';
import type { Node, Progress } from '../../domain/kubernetes/objects.js';
import { overrideLog } from '../../domain/overrides/log.js';
import { isLeaving } from '../../domain/ownership/owner.js';
import { parseJson } from '../../domain/primitives/json.js';
import { parseTimestamp } from '../../domain/primitives/time.js';
import { parseBlockedRecord } from '../../domain/termination/blocked-record.js';
import { hasStatus, type KubeApi } from './api.js';
import type { Resource } from './informer.js';
import { conditions, deadlineIn, isReady, metadata, stringMap, taints } from './schemas.js';

const notices = noticesSchema.catch({});
const counts = z.record(z.string(), z.number()).catch({});

const nodeSchema = z.object({
  metadata,
  spec: z.object({
    providerID: z.string().optional(),
    unschedulable: z.boolean().default(false),
    taints,
  }),
  status: z.object({ conditions, allocatable: stringMap }),
});

export function parseNode(raw: unknown): Node {
  const { metadata, spec, status } = nodeSchema.parse(raw);
  const { annotations } = metadata;
  const owner = metadata.ownerReferences.find(({ kind }) => kind === 'NodeClaim');
  const condition = status.conditions.find(({ type }) => type === TERMINATING_CONDITION);
  const progress: Progress = Object.fromEntries(
    Object.entries(PROGRESS).map(([moment, key]) => [moment, parseTimestamp(annotations[key] ?? '')]),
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
    claimRef: owner && { name: owner.name, uid: owner.uid },
    createdAtMs: metadata.creationTimestamp,
    offeredResources: Object.keys(status.allocatable).filter((name) => status.allocatable[name] !== '0'),
    deletedAtMs: metadata.deletionTimestamp,
    deadline: deadlineIn(annotations, OVERRIDES.deadline),
    hold: annotations[OVERRIDES.hold],
    retire: annotations[OVERRIDES.retire],
    overrides: overrideLog.catch([]).parse(parseJson(annotations[OVERRIDE_LOG])),
    receipt: annotations[OVERRIDE_RECEIPT],
    isPinged: PING in annotations,
    released: OVERRIDES.released in annotations,
    doNotDisrupt: annotations[DO_NOT_DISRUPT] === 'true',
    deprecatedAmi: annotations[DEPRECATED_AMI],
    progress,
    notices: notices.parse(parseJson(annotations[NOTICES])),
    addedParts: annotations[ADDED_PARTS]?.split(',').filter(Boolean) ?? [],
    lateRemovals: counts.parse(parseJson(annotations[LATE_REMOVALS])),
    managedBySelector: annotations[MANAGED_BY],
    blocked: parseBlockedRecord(annotations[BLOCKED]),
    condition: condition && { reason: condition.reason, message: condition.message },
  };
}

/** The informer indexes these by instance id, and as `leaving`. */
export const NODES: Resource<Node> = {
  path: '/api/v1/nodes',
  parse: parseNode,
  keyOf: (node) => node.name,
  groupOf: (node) => [isLeaving(node) ? 'leaving' : undefined, parseProviderId(node.providerId)?.id],
};

export function nodePath(name: string): string {
  return `${NODES.path}/${encodeURIComponent(name)}`;
}

export async function readNode(api: KubeApi, name: string, signal?: AbortSignal): Promise<Node | undefined> {
  try {
    return parseNode(await api.get(nodePath(name), { signal }));
  } catch (error) {
    // A 404 from a proxy or a half-started server does not prove that the Node is gone.
    if (hasStatus(error, 404) && error.message.includes(name)) return undefined;
    throw error;
  }
}
