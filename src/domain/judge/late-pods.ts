// A scheduler whose watch of Nodes is behind can bind a pod to a node whose drain has begun, or has ended.
import type { Replacement } from '../api/node-rollout.js';
import { isLive, type Node } from '../kubernetes/objects.js';
import { baselineOf, movedWorkloadOf } from './baselines.js';
import { isToLeave } from './drains.js';
import { isDead, type JudgeFacts } from './facts.js';
import { servicesAmong } from './workload.js';

/** The keys of the services that would look whole, and yet have a pod that has still to move from the old node. */
export function servicesLeftOn(facts: JudgeFacts, old: Node | undefined): string[] {
  if (!old?.rollout?.isDraining || old.deletedAtMs !== undefined || isDead(old, facts)) return [];
  return servicesAmong(facts.cluster.podsOn(old.name).filter(isLive).filter(isToLeave(facts, old)));
}

/** The services that a drain moves, with those of `keys` that were not on the node when it began. */
export function workloadsWith(
  facts: JudgeFacts,
  { workloads }: Replacement,
  keys: readonly string[],
): Replacement['workloads'] {
  const late = keys.filter((key) => !workloads.some((one) => one.key === key));
  return [...workloads, ...late.map((key) => movedWorkloadOf(baselineOf(facts, key)))];
}

/** What takes a replacement back to its drain, so that these services move, and are tried, while the old machine is kept. */
export function drainAgain(
  facts: JudgeFacts,
  replacement: Replacement,
  late: readonly string[],
): Partial<Replacement> {
  return {
    workloads: workloadsWith(facts, replacement, late),
    drainedAtMs: undefined,
    healthyAtMs: undefined,
    soakEndsAtMs: undefined,
    provenAtMs: undefined,
  };
}
