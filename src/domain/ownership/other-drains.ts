// Recognizes the drains of other tools.
import type { Node } from '../kubernetes/objects.js';
import { CORDON_TAINT } from '../names/names.js';
import { parseTimestamp, SECOND_MS } from '../primitives/time.js';

/** The cordon's taint is dated by the control plane's clock, and a rollout's note by a worker's. */
const MAX_CLOCK_SKEW_MS = 5 * SECOND_MS;

export interface OtherDrain {
  owner: string;
  sinceMs?: number;
}

/** Recognizes another tool's drain by the taints and labels that it puts on the Node. */
export function otherDrainOf(node: Node): OtherDrain | undefined {
  const { taints, labels, unschedulable } = node;
  for (const { key, value, timeAdded = '' } of taints) {
    if (key === 'ToBeDeletedByClusterAutoscaler')
      return {
        owner: 'cluster-autoscaler',
        sinceMs: /^\d{9,11}$/.test(value ?? '') ? Number(value) * SECOND_MS : undefined,
      };
    if (key === 'eks.amazonaws.com/nodegroup' && value === 'unschedulable' && unschedulable)
      return { owner: 'EKS', sinceMs: parseTimestamp(timeAdded) };
    if (key.startsWith('aws-node-termination-handler/')) return { owner: 'aws-node-termination-handler' };
  }
  const mayBeEks = unschedulable && 'eks.amazonaws.com/nodegroup' in labels && !leftCordonedBy(node);
  return mayBeEks ? { owner: 'EKS' } : undefined;
}

/** The drain-only rollout whose cordon this is. With no operator to erase it, its note can outlast that cordon. */
export function leftCordonedBy(node: Node): Node['drainedBy'] {
  const { drainedBy, unschedulable } = node;
  if (!drainedBy || !unschedulable) return undefined;
  return (cordonedSinceMs(node) ?? 0) > drainedBy.atMs + MAX_CLOCK_SKEW_MS ? undefined : drainedBy;
}

/** When `kubectl cordon` or the like took effect, if the node lifecycle controller has dated its taint. */
export function cordonedSinceMs({ taints }: Node): number | undefined {
  return parseTimestamp(taints.find(({ key }) => key === CORDON_TAINT.key)?.timeAdded ?? '');
}
