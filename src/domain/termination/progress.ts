// How far a termination has got, as several stages need to know it.
import { isDying, NOT_FOUND_PERSISTS_MS, STALE_READ_MS } from '../aws/instance.js';
import type { Facts } from './facts.js';

/** When a missing instance counts as gone. A Ready Node proves that it is not, and Karpenter judges its own. */
export function presumedGoneAtMs({ instance, node, owner }: Facts): number | undefined {
  const { missingSinceMs } = node.progress;
  if (!owner.mortiseTerminates || instance.state !== 'not-found' || node.ready) return undefined;
  return missingSinceMs === undefined ? undefined : missingSinceMs + NOT_FOUND_PERSISTS_MS;
}

export function isInstanceGone(facts: Facts, nowMs: number): boolean {
  return facts.instance.state === 'terminated' || nowMs >= (presumedGoneAtMs(facts) ?? Infinity);
}

/** For a while after EC2 has accepted a termination, "running" is taken for a stale read. */
export function isShuttingDown({ instance, node }: Facts, nowMs: number): boolean {
  const { shutdownAtMs = -Infinity } = node.progress;
  return (
    instance.state === 'shutting-down' || ('inCluster' in instance && nowMs < shutdownAtMs + STALE_READ_MS)
  );
}

/** Whether the node is retired and can no longer be kept, so that all that remains is to delete it. */
export function isRetirementFinal(facts: Facts, nowMs: number): boolean {
  const { node, instance } = facts;
  if (node.deletedAtMs !== undefined) return false;
  return node.progress.committedAtMs !== undefined || isDying(instance) || isInstanceGone(facts, nowMs);
}

/** Whether Mortise drains the node only to hand it to Karpenter, which then sees to DaemonSets and volumes. */
export function isDrainedForKarpenter({ node, owner }: Pick<Facts, 'node' | 'owner'>): boolean {
  return !owner.mortiseTerminates && node.deletedAtMs === undefined;
}
