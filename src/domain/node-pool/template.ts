// A pool's template: its hash, and the claims that are made from it.
import { apiVersionOf, NODE_CLAIM, NODE_POOL, ownerReferenceTo } from '../api/kinds.js';
import {
  KARPENTER_FINALIZER,
  NODE_CLASS_LABEL,
  NODE_POOL_LABEL,
  POOL_HASH,
  ROLLOUT,
} from '../kubernetes/names.js';
import type { Identity } from '../kubernetes/objects.js';
import { selectorOf, withRequiredLabels } from '../launch/labels.js';
import { hashAnnotations, settingsHashOf } from '../primitives/hash.js';
import { parseDuration } from '../primitives/time.js';
import type { NodePoolSpec, PendingClaim } from './node-pool.js';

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
      },
      finalizers: [KARPENTER_FINALIZER],
      ownerReferences: [ownerReferenceTo(NODE_POOL, pool)],
    },
    spec: claimSpec,
  };
}
