// A scheduler whose watch of Nodes is behind can bind a pod to a node that has already been drained.
import type { Replacement } from '../api/node-rollout.js';
import { isLive, type Node } from '../kubernetes/objects.js';
import { baselineOf } from './baselines.js';
import { isToLeave } from './drains.js';
import { isDead, type JudgeFacts } from './facts.js';
import { servicesAmong } from './workload.js';

/** The keys of the services that would look whole, and yet have a pod that has still to move from the old node. */
export function servicesLeftOn(facts: JudgeFacts, old: Node | undefined): string[] {
  if (!old?.rollout?.isDraining || old.deletedAtMs !== undefined || isDead(old, facts)) return [];
  return servicesAmong(facts.cluster.podsOn(old.name).filter(isLive).filter(isToLeave(facts, old)));
}

/** What takes a replacement back to its drain, so that these services move, and are tried, while the old machine is kept. */
export function drainAgain(
  facts: JudgeFacts,
  { workloads }: Replacement,
  late: readonly string[],
): Partial<Replacement> {
  const added = late
    .filter((key) => !workloads.some((one) => one.key === key))
    .map((key) => baselineOf(facts, key))
    .map(({ key, ready, failing = 0 }) => ({ key, ready, wasFailing: failing > 0 }));
  return {
    workloads: [...workloads, ...added],
    drainedAtMs: undefined,
    healthyAtMs: undefined,
    soakEndsAtMs: undefined,
    provenAtMs: undefined,
  };
}
