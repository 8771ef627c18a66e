// A scheduler whose watch of Nodes is behind can bind a pod to a node whose drain has begun, or has ended.
import type { Replacement, RolloutStatus } from '../api/node-rollout.js';
import { isLive, type Node, type Pod } from '../kubernetes/objects.js';
import { SECOND_MS } from '../primitives/time.js';
import { baselineOf, withServicesMoved } from './baselines.js';
import { isToLeave } from './drains.js';
import { isDead, type JudgeFacts } from './facts.js';
import { servicesAmong } from './workload.js';

/** The keys of the services that would look whole, and yet have a pod that has still to move from the old node. */
export function servicesLeftOn(facts: JudgeFacts, old: Node | undefined): string[] {
  if (!old?.rollout?.isDraining || old.deletedAtMs !== undefined || isDead(old, facts)) return [];
  return servicesAmong(facts.cluster.podsOn(old.name).filter(isLive).filter(isToLeave(facts, old)));
}

/** The services that the drain has not recorded, of the pods that it may evict now and of those that it has evicted unasked. */
export function unrecordedServices(
  facts: JudgeFacts,
  { name, workloads, drainBeganAtMs = Infinity }: Replacement,
  allowed: readonly Pod[],
): string[] {
  const exiting = facts.cluster
    .podsOn(name)
    .filter(({ deletion, createdAtMs }) => deletion && createdAtMs + SECOND_MS > drainBeganAtMs)
    .map((pod) => ({ ...pod, deletion: undefined }));
  return servicesAmong([...allowed, ...exiting]).filter((key) => !workloads.some((one) => one.key === key));
}

/** These take a replacement back to its drain, so that what has landed moves, and is tried, while the old machine is kept. */
export const DRAIN_AGAIN: Partial<Replacement> = {
  drainedAtMs: undefined,
  healthyAtMs: undefined,
  soakEndsAtMs: undefined,
  provenAtMs: undefined,
};

/** The status once the drain counts these services as its own, so that the old machine is kept for their soaks too. */
export function withLateServices(
  facts: JudgeFacts,
  own: Replacement,
  keys: readonly string[],
  change: Partial<Replacement> = {},
): RolloutStatus {
  const baselines = keys
    .filter((key) => !own.workloads.some((one) => one.key === key))
    .map((key) => baselineOf(facts, key));
  return withServicesMoved(facts, own, baselines, change);
}
