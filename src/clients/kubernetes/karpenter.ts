// Reads and writes NodeClaims, EC2NodeClasses and NodePools.
import * as z from 'zod';
import { parseBlockers } from '../../domain/annotations/blocked-record.js';
import { nodeClassStatus } from '../../domain/api/ec2-node-class.js';
import { apiVersionOf, EC2_NODE_CLASS, type Kind, NODE_CLAIM, NODE_POOL } from '../../domain/api/kinds.js';
import { nodeClaimStatus, nodePoolStatus } from '../../domain/api/node-pool.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import type { Identity } from '../../domain/kubernetes/objects.js';
import { selectorOf } from '../../domain/kubernetes/well-known-labels.js';
import * as names from '../../domain/names/names.js';
import { launchRecord, machineNeeds } from '../../domain/node-claim/launch-record.js';
import type { NodeClaim } from '../../domain/node-claim/node-claim.js';
import { amiList } from '../../domain/node-class/amis.js';
import { waitingAmis } from '../../domain/node-class/min-age.js';
import { type NodeClass, profileLedger } from '../../domain/node-class/node-class.js';
import { readNodeClassSpec } from '../../domain/node-class/spec.js';
import {
  halt,
  launchOutcomes,
  type NodePool,
  pendingClaims,
  provenImages,
  readNodePoolSpec,
} from '../../domain/node-pool/node-pool.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { parseJson } from '../../domain/primitives/json.js';
import { parseDuration } from '../../domain/primitives/time.js';
import { rolloutRecord } from '../../domain/replacement/record.js';
import type { KubeApi, Query } from './api.js';
import { ifUnchanged, unlessGone, unlessStatus } from './errors.js';
import type { Resource } from './informer.js';
import { deadlineIn, listOf, metadata, parseObject, taints, unreadableOf } from './schemas.js';

export interface Versioned extends Identity {
  resourceVersion: string;
}

export interface CustomResource<T> extends Resource<T> {
  kind: Kind;
}

export function customResource<T extends Identity>(
  kind: Kind,
  parse: (raw: unknown) => T,
  groupOf?: Resource<T>['groupOf'],
): CustomResource<T> {
  const path = `/apis/${apiVersionOf(kind)}/${kind.plural}`;
  return { kind, path, isCustom: true, parse, keyOf: ({ name }) => name, groupOf };
}

/** Without the CRD there are none. */
export async function listCustom<T>(
  api: KubeApi,
  { path, parse }: Pick<Resource<T>, 'path' | 'parse'>,
  signal?: AbortSignal,
  query?: Query,
): Promise<T[]> {
  return (await unlessNotServed(api, path, api.list(path, parse, { signal, query })))?.items ?? [];
}

function unlessNotServed<T>(api: KubeApi, path: string, read: Promise<T>): Promise<T | undefined> {
  return read.catch(async (error: unknown) => {
    if (await api.isNotServed(path, error)) return undefined;
    throw error;
  });
}

export async function readCustom<T>(
  api: KubeApi,
  { path, parse }: Resource<T>,
  name: string,
  signal?: AbortSignal,
): Promise<T | undefined> {
  return unlessNotServed(
    api,
    path,
    unlessGone(api.get(`${path}/${encodeURIComponent(name)}`, { signal }).then(parse)),
  );
}

/** A merge patch: it keeps what it does not name, and `null` erases. */
export interface CustomPatch {
  metadata?: {
    finalizers?: readonly string[];
    ownerReferences?: null;
    labels?: Record<string, string>;
    annotations?: Record<string, string | null>;
  };
  status?: object;
}

/** Returns undefined on a conflict. The precondition is the resourceVersion, since `/status` ignores a wrong UID. */
export async function patchCustom<T extends Versioned>(
  api: KubeApi,
  { path, parse }: Resource<T>,
  { name, resourceVersion }: Versioned,
  { metadata, status }: CustomPatch,
  signal?: AbortSignal,
): Promise<T | undefined> {
  const body = { metadata: { ...metadata, resourceVersion }, status };
  const target = `${path}/${name}${status ? '/status' : ''}`;
  return ifUnchanged(api.patch(target, 'merge', body, { signal }).then(parse));
}

/** Returns false if the object had gone, or another with the same name has taken its place. */
export async function deleteObject(
  api: KubeApi,
  { path }: { path: string },
  { name, uid }: Identity,
  signal?: AbortSignal,
): Promise<boolean> {
  const deletion = api.delete(`${path}/${encodeURIComponent(name)}`, { preconditions: { uid } }, { signal });
  return (await ifUnchanged(deletion.then(() => true))) ?? false;
}

// This is looser than the CRD, because a claim has to be terminated whichever Karpenter version made it.
const nodeClaimSchema = z.object({
  metadata,
  spec: z.object({
    nodeClassRef: z.object({ group: z.string(), kind: z.string(), name: z.string() }),
    requirements: listOf(
      z.object({
        key: z.string(),
        operator: z.string(),
        values: listOf(z.string()),
        minValues: z.number().optional(),
      }),
    ),
    resources: z
      .object({ requests: z.record(z.string(), z.union([z.string(), z.number()])).optional() })
      .optional(),
    taints,
    startupTaints: taints,
    terminationGracePeriod: z.string().default(''),
    expireAfter: z.string().default('Never'),
  }),
  status: nodeClaimStatus.default({}),
});

type CommonField = 'name' | 'uid' | 'resourceVersion' | 'generation' | 'annotations';

function commonFields(fields: z.output<typeof metadata>): Pick<NodeClaim, CommonField> {
  const { name, uid, resourceVersion, generation, annotations } = fields;
  return { name, uid, resourceVersion, generation, annotations };
}

/** Enough to show that a claim exists, and whose instance is its own. Taken for absent, it would be replaced and swept. */
const claimOutlineSchema = z.object({
  metadata,
  spec: z
    .object({ nodeClassRef: nodeClaimSchema.shape.spec.shape.nodeClassRef })
    .transform((spec) => nodeClaimSchema.shape.spec.parse(spec)),
  status: z.object({ providerID: z.string().optional(), nodeName: z.string().optional() }).catch({}),
});

function parseNodeClaim(raw: unknown): NodeClaim {
  const { data, error } = nodeClaimSchema.safeParse(raw);
  if (data) return claimOf(data);
  return {
    ...claimOf(parseObject('nodeclaim', claimOutlineSchema, raw)),
    unreadable: unreadableOf('nodeclaim', raw, error),
  };
}

function claimOf({ metadata, spec, status }: z.output<typeof nodeClaimSchema>): NodeClaim {
  const { uid, finalizers, labels, annotations } = metadata;
  const { group, kind, name: className } = spec.nodeClassRef;
  const owner = metadata.ownerReferences.find((reference) => reference.kind === NODE_POOL.kind);
  const poolName = labels[names.NODE_POOL_LABEL];
  const lifetimeMs = parseDuration(spec.expireAfter);
  const record = launchRecord.safeParse(parseJson(annotations[names.LAUNCH_RECORD])).data;
  const launch = record?.claimUid === uid ? record : undefined;
  return {
    ...commonFields(metadata),
    finalizers,
    // Drift, the choice of an AMI and the Node's own labels all depend on what the machine is.
    labels: { ...launch?.refusedLabels, ...labels },
    createdAtMs: metadata.creationTimestamp,
    deletedAtMs: metadata.deletionTimestamp,
    className: group === EC2_NODE_CLASS.group && kind === EC2_NODE_CLASS.kind ? className : undefined,
    pool: poolName ? { name: poolName, uid: owner?.uid } : undefined,
    requirements: selectorOf(spec.requirements),
    requests: spec.resources?.requests ?? {},
    taints: spec.taints,
    startupTaints: spec.startupTaints,
    terminationGraceMs: parseDuration(spec.terminationGracePeriod),
    expiresAtMs: lifetimeMs === undefined ? undefined : metadata.creationTimestamp + lifetimeMs,
    deadline: deadlineIn(annotations, names.CLAIM_DEADLINE),
    launch,
    // These matter only until it is launched, and a pool's claims are listed often.
    ...(!status.providerID && {
      needs: machineNeeds.safeParse(parseJson(annotations[names.ROLLOUT.needs])).data,
      amis: amiList.safeParse(parseJson(annotations[names.ROLLOUT.images])).data,
    }),
    blockers: parseBlockers(annotations[names.BLOCKED]),
    status,
  };
}

/** The informer indexes these by instance id. */
export const NODE_CLAIMS = customResource(
  NODE_CLAIM,
  parseNodeClaim,
  ({ status }) => parseProviderId(status.providerID)?.id,
);

const nodeClassSchema = z.object({
  metadata,
  spec: z.looseObject({ role: z.string().optional(), instanceProfile: z.string().optional() }).default({}),
  status: nodeClassStatus.catch({}),
});

function parseNodeClass(raw: unknown): NodeClass {
  const { metadata, spec, status } = parseObject('ec2nodeclass', nodeClassSchema, raw);
  const { uid, finalizers, annotations } = metadata;
  const ledger = profileLedger.safeParse(parseJson(annotations[names.PROFILE_LEDGER])).data;
  return {
    ...commonFields(metadata),
    finalizers,
    deleting: metadata.deletionTimestamp !== undefined,
    deletedAtMs: metadata.deletionTimestamp,
    ...readNodeClassSpec(spec),
    role: spec.role,
    suppliedProfile: spec.instanceProfile,
    status,
    blockers: parseBlockers(annotations[names.BLOCKED]),
    ledger: ledger?.classUid === uid ? ledger : undefined,
    waitingAmis: waitingAmis.safeParse(parseJson(annotations[names.WAITING_AMIS])).data,
  };
}

export const NODE_CLASSES = customResource(EC2_NODE_CLASS, parseNodeClass);

const nodePoolSchema = z.object({ metadata, spec: z.unknown(), status: nodePoolStatus.catch({ nodes: 0 }) });
const classRefSchema = z.object({
  template: z.object({
    spec: z.object({
      nodeClassRef: z.object({
        group: z.literal(EC2_NODE_CLASS.group),
        kind: z.literal(EC2_NODE_CLASS.kind),
        name: z.string(),
      }),
    }),
  }),
});

function parseNodePool(raw: unknown): NodePool {
  const { metadata, spec, status } = parseObject('nodepool', nodePoolSchema, raw);
  const { name, annotations } = metadata;
  return {
    ...commonFields(metadata),
    deleting: metadata.deletionTimestamp !== undefined,
    deletedAtMs: metadata.deletionTimestamp,
    finalizers: metadata.finalizers,
    className: classRefSchema.safeParse(spec).data?.template.spec.nodeClassRef.name,
    ...readNodePoolSpec(name, spec),
    status,
    pending: pendingClaims.catch([]).parse(parseJson(annotations[names.PENDING_CLAIMS])),
    pendingRemovals: annotations[names.PENDING_REMOVALS]?.split(',') ?? [],
    halt: halt.safeParse(parseJson(annotations[names.ROLLOUT.halted])).data,
    record: rolloutRecord.safeParse(parseJson(annotations[names.ROLLOUT.record])).data,
    provenImages: provenImages.safeParse(parseJson(annotations[names.ROLLOUT.provenImages])).data,
    launches: launchOutcomes.safeParse(parseJson(annotations[names.LAUNCH_OUTCOMES])).data,
  };
}

export const NODE_POOLS = customResource(NODE_POOL, parseNodePool);

/** A reader that may not list pools finds none, as under an earlier release's role for observe mode. */
export async function removePoolFinalizers(api: KubeApi, signal?: AbortSignal): Promise<void> {
  for (;;) {
    const pools = (await unlessStatus(listCustom(api, NODE_POOLS, signal), 403)) ?? [];
    const guarded = pools.filter(({ finalizers }) => finalizers.includes(names.FINALIZER));
    if (guarded.length === 0) return;
    await allFinished(
      guarded.map((pool) => patchCustom(api, NODE_POOLS, pool, withoutPoolFinalizer(pool), signal)),
    );
  }
}

export function withoutPoolFinalizer({ finalizers }: NodePool): CustomPatch {
  return { metadata: { finalizers: finalizers.filter((other) => other !== names.FINALIZER) } };
}
