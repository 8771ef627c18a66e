// Reads NodeClaims, EC2NodeClasses and NodePools.
import * as z from 'zod';
import { nodeClassStatus } from '../../domain/api/ec2-node-class.js';
import { EC2_NODE_CLASS, NODE_CLAIM, NODE_POOL } from '../../domain/api/kinds.js';
import { nodeClaimStatus } from '../../domain/api/node-claim.js';
import { nodePoolStatus } from '../../domain/api/node-pool.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import {
  BLOCKED,
  CLAIM_DEADLINE,
  LAUNCH_OUTCOMES,
  LAUNCH_RECORD,
  NODE_POOL_LABEL,
  PENDING_CLAIMS,
  PENDING_REMOVALS,
  PROFILE_LEDGER,
  ROLLOUT,
} from '../../domain/kubernetes/names.js';
import { selectorOf } from '../../domain/launch/labels.js';
import { launchRecord } from '../../domain/launch/record.js';
import type { NodeClaim } from '../../domain/node-claim/node-claim.js';
import { type NodeClass, profileLedger } from '../../domain/node-class/node-class.js';
import { readNodeClassSpec } from '../../domain/node-class/spec.js';
import {
  halt,
  launchOutcomes,
  type NodePool,
  pendingClaims,
  readNodePoolSpec,
} from '../../domain/node-pool/node-pool.js';
import { parseJson } from '../../domain/primitives/json.js';
import { parseDuration } from '../../domain/primitives/time.js';
import { parseBlockers } from '../../domain/termination/blocked-record.js';
import { customResource } from './custom.js';
import { deadlineIn, listOf, metadata, taints } from './schemas.js';

// Looser than the CRD's: a claim has to be terminated whichever Karpenter made it.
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

function parseNodeClaim(raw: unknown): NodeClaim {
  const { metadata, spec, status } = nodeClaimSchema.parse(raw);
  const { uid, finalizers, labels, annotations } = metadata;
  const { group, kind, name: className } = spec.nodeClassRef;
  const owner = metadata.ownerReferences.find((reference) => reference.kind === NODE_POOL.kind);
  const poolName = labels[NODE_POOL_LABEL];
  const lifetimeMs = parseDuration(spec.expireAfter);
  const launch = launchRecord.safeParse(parseJson(annotations[LAUNCH_RECORD])).data;
  return {
    ...commonFields(metadata),
    finalizers,
    labels,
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
    deadline: deadlineIn(annotations, CLAIM_DEADLINE),
    launch: launch?.claimUid === uid ? launch : undefined,
    blockers: parseBlockers(annotations[BLOCKED]),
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
  const { metadata, spec, status } = nodeClassSchema.parse(raw);
  const { uid, finalizers, annotations } = metadata;
  const ledger = profileLedger.safeParse(parseJson(annotations[PROFILE_LEDGER])).data;
  return {
    ...commonFields(metadata),
    finalizers,
    deleting: metadata.deletionTimestamp !== undefined,
    deletedAtMs: metadata.deletionTimestamp,
    ...readNodeClassSpec(spec),
    role: spec.role,
    suppliedProfile: spec.instanceProfile,
    status,
    blockers: parseBlockers(annotations[BLOCKED]),
    ledger: ledger?.classUid === uid ? ledger : undefined,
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
  const { metadata, spec, status } = nodePoolSchema.parse(raw);
  const { name, annotations } = metadata;
  return {
    ...commonFields(metadata),
    deleting: metadata.deletionTimestamp !== undefined,
    className: classRefSchema.safeParse(spec).data?.template.spec.nodeClassRef.name,
    ...readNodePoolSpec(name, spec),
    status,
    pending: pendingClaims.catch([]).parse(parseJson(annotations[PENDING_CLAIMS])),
    pendingRemovals: annotations[PENDING_REMOVALS]?.split(',') ?? [],
    halt: halt.safeParse(parseJson(annotations[ROLLOUT.halted])).data,
    launches: launchOutcomes.safeParse(parseJson(annotations[LAUNCH_OUTCOMES])).data,
  };
}

export const NODE_POOLS = customResource(NODE_POOL, parseNodePool);
