import * as z from 'zod';
import { apiVersionOf, NODE_CLAIM, NODE_POOL, ownerReferenceTo } from '../api/kinds.js';
import { nodePoolSpec, type nodePoolStatus } from '../api/node-pool.js';
import { parseSpec, type Problem } from '../api/rules.js';
import type { Identity } from '../kubernetes/objects.js';
import { selectorOf, withRequiredLabels } from '../kubernetes/well-known-labels.js';
import {
  KARPENTER_FINALIZER,
  NODE_CLASS_LABEL,
  NODE_POOL_LABEL,
  POOL_HASH,
  ROLLOUT,
  SOAK,
} from '../names/names.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import { amiList } from '../node-class/amis.js';
import { isReleased } from '../ownership/owner.js';
import { hashAnnotations, settingsHashOf } from '../primitives/hash.js';
import type { Labels } from '../primitives/label-selectors.js';
import { durationIn, MINUTE_MS, parseDuration } from '../primitives/time.js';
import { replacementSetOf, type RolloutRecord } from '../replacement/record.js';
import type { ReplacementSet } from '../replacement/replacement.js';

export type NodePoolSpec = z.output<typeof nodePoolSpec>;
export type NodePoolStatus = z.output<typeof nodePoolStatus>;

const cause = z.object({ reason: z.string(), message: z.string() });

/** Names that were fixed, for claims that may not exist yet. `replaces` is the UID of the claim to be replaced. */
export const pendingClaims = z.array(z.object({ name: z.string(), replaces: z.string().optional() }));
export type PendingClaim = z.output<typeof pendingClaims>[number];

/** A replacement that failed, under this revision. */
export const halt = cause.extend({
  revision: z.string(),
  claim: z.string(),
  atMs: z.number().optional(),
  /** The AMIs that are suspected of this failure, or of the ones before it. */
  images: z.array(z.string()).optional(),
  /** The proven AMIs that EC2 no longer has. */
  deregistered: z.array(z.string()).optional(),
  /** Why not every harmed pod could be moved back to an old node. */
  unhealed: z.string().optional(),
  /** Why going back to the proven AMIs has failed too. */
  rollbackFailure: z.string().optional(),
  /** When going back is tried again, if that failure was not the proven AMIs' fault. */
  rollbackRetryAtMs: z.number().optional(),
});
export type Halt = z.output<typeof halt>;

/** The AMIs that the pool's nodes ran on when it was last at rest. They are of use only with the user data of that family. */
export const provenImages = z.object({ className: z.string(), family: z.string(), amis: amiList });
export type ProvenImages = z.output<typeof provenImages>;

/** How the last few claims fared, oldest first. */
export const launchOutcomes = z.object({
  revision: z.string(),
  outcomes: z.array(z.object({ claimUid: z.string(), atMs: z.number(), failure: cause.optional() })),
});
export type LaunchOutcomes = z.output<typeof launchOutcomes>;

export interface NodePool extends Identity {
  resourceVersion: string;
  generation: number;
  deleting: boolean;
  deletedAtMs?: number;
  finalizers: readonly string[];
  annotations: Labels;
  /** Absent if it refers to another provider's class. */
  className?: string;
  /** Absent if it is malformed. */
  spec?: NodePoolSpec;
  problems: Problem[];
  status: NodePoolStatus;
  pending: PendingClaim[];
  /** The UIDs that a scale-down has chosen, and may not have deleted yet. */
  pendingRemovals: string[];
  halt?: Halt;
  record?: RolloutRecord;
  provenImages?: ProvenImages;
  launches?: LaunchOutcomes;
}

export const MAX_POOL_NAME_LENGTH = 63;

export function readNodePoolSpec(name: string, raw: unknown): Pick<NodePool, 'spec' | 'problems'> {
  if (name.length <= MAX_POOL_NAME_LENGTH) return parseSpec(nodePoolSpec, raw);
  const message = `must be at most ${MAX_POOL_NAME_LENGTH} characters, since it becomes a label`;
  return { problems: [{ path: ['metadata', 'name'], message, reason: 'InvalidSpec' }] };
}

export function isPoolManaged(read: NodePool | undefined, { uid }: Identity): read is NodePool {
  return read?.uid === uid && read.className !== undefined && !read.deleting && !isReleased(read);
}

/** A claim of an earlier pool of the same name is on its way out, unless it was orphaned. */
export function belongsTo({ pool, className }: NodeClaim, { name, uid }: Identity): boolean {
  return className !== undefined && pool?.name === name && (pool.uid ?? uid) === uid;
}

export function rolloutOfPool(pool: NodePool | undefined): ReplacementSet | undefined {
  return pool?.record && isPoolManaged(pool, pool)
    ? replacementSetOf({ ...pool, kind: 'NodePool' }, pool.resourceVersion, pool.record)
    : undefined;
}

const DEFAULT_SOAK_MS = 10 * MINUTE_MS;

/** Returns undefined if the annotation is no duration. */
export function soakMsOf({ annotations }: Pick<NodePool, 'annotations'>): number | undefined {
  return SOAK in annotations ? durationIn(annotations, SOAK) : DEFAULT_SOAK_MS;
}

// A pool's template: its hash, and the claims that are made from it.

/** Requirements are left out: widening them changes nothing, and narrowing them is checked on its own. */
export function poolHashOf({ template: { metadata, spec } }: NodePoolSpec): string {
  const { nodeClassRef, taints, startupTaints, terminationGracePeriod = '', expireAfter } = spec;
  return settingsHashOf({
    labels: Object.entries(metadata?.labels ?? {}).map((pair) => pair.join('=')),
    annotations: Object.entries(metadata?.annotations ?? {}).map((pair) => pair.join('=')),
    nodeClassRef,
    taints,
    startupTaints,
    terminationGraceMs: parseDuration(terminationGracePeriod),
    lifetimeMs: parseDuration(expireAfter),
  });
}

/** At most 63 characters, as a generated name has. */
export function claimNameOf(poolName: string, suffix: string): string {
  return `${poolName.slice(0, 62 - suffix.length).replace(/[.-]+$/, '')}-${suffix}`;
}

export function claimManifest(
  pool: Identity,
  spec: NodePoolSpec,
  { name, replaces }: PendingClaim,
  revision: string,
  annotations: Labels = {},
): object {
  const { metadata, spec: claimSpec } = spec.template;
  const labels = {
    ...metadata?.labels,
    [NODE_POOL_LABEL]: pool.name,
    [NODE_CLASS_LABEL]: claimSpec.nodeClassRef.name,
  };
  return {
    apiVersion: apiVersionOf(NODE_CLAIM),
    kind: NODE_CLAIM.kind,
    metadata: {
      name,
      labels: withRequiredLabels(labels, selectorOf(claimSpec.requirements)),
      annotations: {
        ...metadata?.annotations,
        ...hashAnnotations(POOL_HASH, poolHashOf(spec)),
        ...(replaces && { [ROLLOUT.replaces]: replaces, [ROLLOUT.revision]: revision }),
        ...annotations,
      },
      finalizers: [KARPENTER_FINALIZER],
      ownerReferences: [ownerReferenceTo(NODE_POOL, pool)],
    },
    spec: claimSpec,
  };
}
