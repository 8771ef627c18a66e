import * as z from 'zod';
import { EC2_NODE_CLASS, NODE_CLAIM, NODE_POOL } from '../../domain/api/kinds.js';
import { nodeClaimStatus } from '../../domain/api/node-claim.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import { BLOCKED, CLAIM_DEADLINE, LAUNCH_RECORD, NODE_POOL_LABEL } from '../../domain/kubernetes/names.js';
import { selectorOf } from '../../domain/launch/labels.js';
import { launchRecord } from '../../domain/launch/record.js';
import type { NodeClaim } from '../../domain/node-claim/node-claim.js';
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

function parseNodeClaim(raw: unknown): NodeClaim {
  const { metadata, spec, status } = nodeClaimSchema.parse(raw);
  const { name, uid, resourceVersion, generation, finalizers, labels, annotations } = metadata;
  const { group, kind, name: className } = spec.nodeClassRef;
  const owner = metadata.ownerReferences.find((reference) => reference.kind === NODE_POOL.kind);
  const poolName = labels[NODE_POOL_LABEL];
  const lifetimeMs = parseDuration(spec.expireAfter);
  const launch = launchRecord.safeParse(parseJson(annotations[LAUNCH_RECORD])).data;
  return {
    name,
    uid,
    resourceVersion,
    generation,
    finalizers,
    labels,
    annotations,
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

/** Grouped by instance id. */
export const NODE_CLAIMS = customResource(
  NODE_CLAIM,
  parseNodeClaim,
  ({ status }) => parseProviderId(status.providerID)?.id,
);
