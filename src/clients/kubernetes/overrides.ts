// The writes of the override commands. The operator and a claim's workflow make them too, for a bare annotation.
import * as z from 'zod';
import { type Override, overrideLog } from '../../domain/annotations/override-log.js';
import type { Annotations, Identity, Node } from '../../domain/kubernetes/objects.js';
import * as names from '../../domain/names/names.js';
import type { NodeClaim } from '../../domain/node-claim/node-claim.js';
import type { KubeApi } from './api.js';
import { annotationsOnUndo } from './hooks.js';
import {
  type CustomPatch,
  deleteObject,
  listCustom,
  NODE_CLAIMS,
  NODE_CLASSES,
  NODE_POOLS,
} from './karpenter.js';
import { NODES, write, type Written } from './nodes.js';
import { markNode } from './rollout-marks.js';
import { metadata } from './schemas.js';

export function logged({ overrides }: Node, override: Override): Annotations {
  return { [names.OVERRIDE_LOG]: JSON.stringify(overrideLog.parse([...overrides, override])) };
}

/** The version is a precondition, so the override lands on the very Node that it was checked against. */
export function annotateIfUnchanged(
  api: KubeApi,
  node: Node,
  annotations: Annotations,
  signal?: AbortSignal,
): Written {
  return write(api, node, { metadata: { resourceVersion: node.resourceVersion, annotations } }, signal);
}

/** Removes the taint, label and annotations that a termination added, and no others. `more` joins the same write. */
export async function undoTermination(
  api: KubeApi,
  node: Node,
  more: { annotations?: Annotations } = {},
  signal?: AbortSignal,
): Written {
  const added = (part: string): boolean => node.addedParts.includes(part);
  const erased = erasing([
    ...Object.values(names.PROGRESS),
    names.ADDED_PARTS,
    names.LATE_REMOVALS,
    names.EPHEMERAL_VOLUMES,
    names.BLOCKED,
  ]);
  const metadata = {
    ...more,
    resourceVersion: node.resourceVersion,
    labels: added('label') ? { [names.LOAD_BALANCER_EXCLUSION.key]: null } : {},
    annotations: { ...erased, ...annotationsOnUndo(node), ...more.annotations },
  };
  const spec = {
    ...(added('unschedulable') && { unschedulable: null }),
    ...(added('taint') && { taints: node.taints.filter(({ key }) => key !== names.DISRUPTED_TAINT.key) }),
  };
  const written = await write(api, node, { metadata, spec }, signal);
  if (!written?.condition) return written;
  const types = [names.TERMINATING_CONDITION, ...Object.values(names.DRAIN_CONDITIONS)];
  const status = { conditions: types.map((type) => ({ type, $patch: 'delete' })) };
  return (await write(api, written, { metadata: {}, status }, signal)) ?? written;
}

/** `withKarpenters` also removes Karpenter's finalizer and owner reference, so no claim or CRD takes the Node along. */
export async function releaseNode(
  api: KubeApi,
  node: Node,
  annotations: Annotations,
  withKarpenters: boolean,
  signal?: AbortSignal,
): Written {
  const { retire, hold, deadline } = names.OVERRIDES;
  const erased = erasing([
    names.MANAGED_BY,
    names.DEPRECATED_AMI,
    names.NOTICES,
    names.INSTANCE_STATUS,
    names.DRAINED_BY,
    retire,
    hold,
    deadline,
  ]);
  const metadata = {
    annotations: { ...erased, ...annotations },
    '$deleteFromPrimitiveList/finalizers': withKarpenters
      ? [names.FINALIZER, names.KARPENTER_FINALIZER]
      : [names.FINALIZER],
    ...(withKarpenters &&
      node.claimRef && { ownerReferences: [{ uid: node.claimRef.uid, $patch: 'delete' }] }),
  };
  const unmarked = node.rollout ? await markNode(api, node, undefined, {}, signal) : node;
  return unmarked && undoTermination(api, unmarked, metadata, signal);
}

/** The patch that releases a NodeClaim, a NodePool or an EC2NodeClass. */
export function releasePatch(
  { finalizers = [], annotations }: Partial<Pick<NodeClaim, 'finalizers'>> & Pick<NodeClaim, 'annotations'>,
  finalizer: string,
  reason: string,
): CustomPatch {
  return {
    metadata: {
      annotations: { [names.OVERRIDES.released]: annotations[names.OVERRIDES.released] ?? reason },
      ...(finalizers.includes(finalizer) && {
        finalizers: finalizers.filter((other) => other !== finalizer),
      }),
    },
  };
}

/** The part of a merge patch that erases these keys. */
export function erasing(keys: readonly string[]): Record<string, null> {
  return Object.fromEntries(keys.map((key) => [key, null]));
}

// Finds and erases whatever carries Mortise's name.

const objectSchema = z.object({ metadata });

interface OwnMetadata extends Identity {
  path: string;
  labels: string[];
  annotations: string[];
}

function ours(entries: Record<string, string>): string[] {
  return Object.keys(entries).filter((key) => key.startsWith('mortise.sh/'));
}

export async function listOwnMetadata(api: KubeApi): Promise<OwnMetadata[]> {
  const lists = [NODES, NODE_CLAIMS, NODE_POOLS, NODE_CLASSES].map(({ path }) => {
    const parse = (raw: unknown): OwnMetadata => {
      const { name, uid, labels, annotations } = objectSchema.parse(raw).metadata;
      return { path, name, uid, labels: ours(labels), annotations: ours(annotations) };
    };
    return listCustom(api, { path, parse });
  });
  return (await Promise.all(lists))
    .flat()
    .filter(({ labels, annotations }) => labels.length + annotations.length > 0);
}

export async function eraseOwnMetadata(
  api: KubeApi,
  { path, name, uid, labels, annotations }: OwnMetadata,
): Promise<void> {
  await api.patch(`${path}/${name}`, 'merge', {
    metadata: { uid, labels: erasing(labels), annotations: erasing(annotations) },
  });
}

export async function eraseEvents(api: KubeApi): Promise<void> {
  const query = { fieldSelector: 'source=mortise' };
  const { items } = await api.list('/api/v1/events', (raw) => objectSchema.parse(raw).metadata, { query });
  await Promise.all(
    items.map((event) => deleteObject(api, { path: `/api/v1/namespaces/${event.namespace}/events` }, event)),
  );
}
