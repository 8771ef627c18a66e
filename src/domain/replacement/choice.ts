// What a pool, a repair and a rollout all need in order to begin replacing a node.
import type { Replacement } from '../api/node-rollout.js';
import { parseProviderId } from '../aws/instance.js';
import type { Node, RolloutRef } from '../kubernetes/objects.js';

export function zoneOf({ providerId }: Node): string {
  return parseProviderId(providerId)?.zone ?? '';
}

export function replacementOf(node: Node, isCanary: boolean): Replacement {
  const { name, uid, providerId, rollout } = node;
  const instanceId = parseProviderId(providerId)?.id ?? '';
  return {
    name,
    uid,
    instanceId,
    zone: zoneOf(node),
    isCanary,
    group: rollout?.group,
    pool: rollout?.pool,
    step: 'Launching',
    workloads: [],
    blockers: [],
  };
}

/** Whether a pool or a repair may take the node, as far as other rollouts go. */
export function isFreeFor(kind: RolloutRef['kind'], { rollout, progress }: Node): boolean {
  // A node that its pool has drained needs no repair: it runs nothing, and goes once its pods have proved healthy.
  if (rollout?.kind === 'NodePool')
    return kind === 'NodePool' || (rollout.role === 'old' && progress.drainedAtMs === undefined);
  return rollout === undefined;
}
