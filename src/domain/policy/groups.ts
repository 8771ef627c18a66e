// A stage's groups as the policy sees them, and which of two node groups is the newer.
import type { RolloutSpec } from '../api/node-rollout.js';
import type { NodeGroup } from '../replacement/node-group.js';

/** An Auto Scaling group, a managed node group or a NodePool. */
export interface StageGroup {
  /** The target of a rollout that replaces its nodes in place. */
  target: RolloutSpec['target'];
  /** The name under which a rollout's status has it. */
  recordedAs: string;
  /** What it launches now, in the words of a rollout's status. */
  version: string;
  image?: { id: string; name?: string; createdAtMs?: number };
  nodeGroup?: NodeGroup;
  /** It has no instance, and wants none. */
  isEmpty: boolean;
  /** Only those that a rollout would take. */
  nodes: { createdAtMs: number; isOutdated: boolean }[];
}

/** Positive if the first is the newer. A node group with a custom AMI has no release, so its image's date decides. */
export function compareVersions(one: StageGroup, other: StageGroup): number {
  const [release, otherRelease] = [one, other].map(({ nodeGroup }) => nodeGroup?.release);
  const [minor = '', otherMinor = ''] = [one, other].map(({ nodeGroup }) => nodeGroup?.kubernetesVersion);
  if (release && otherRelease)
    return `${minor} ${release}`.localeCompare(`${otherMinor} ${otherRelease}`, 'en', { numeric: true });
  return (one.image?.createdAtMs ?? NaN) - (other.image?.createdAtMs ?? NaN) || 0;
}

export function oldestOf(nodes: StageGroup['nodes']): number | undefined {
  return nodes.length > 0
    ? nodes.reduce((oldest, { createdAtMs }) => Math.min(oldest, createdAtMs), Infinity)
    : undefined;
}

/** The group to keep the nodes in comes first. Of two that are equally new, that is the one with the oldest node. */
export function newestFirst(groups: readonly StageGroup[]): StageGroup[] {
  const sinceMs = ({ nodes }: StageGroup): number => oldestOf(nodes) ?? Number.MAX_VALUE;
  return groups.toSorted((a, b) => compareVersions(b, a) || sinceMs(a) - sinceMs(b));
}
