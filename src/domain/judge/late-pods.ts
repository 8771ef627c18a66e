// A scheduler whose watch of Nodes is behind can bind a pod to a node that has already been drained.
import type { Replacement } from '../api/node-rollout.js';
import { isLive, type Node } from '../kubernetes/objects.js';
import { isToLeave } from './drains.js';
import { isDead, type JudgeFacts, type ServiceState } from './facts.js';
import { servicesAmong } from './workload.js';

/** The services that would look whole, and yet have a pod that has still to move from the old node. */
export function servicesLeftOn(facts: JudgeFacts, old: Node | undefined): ServiceState[] {
  if (!old?.rollout?.isDraining || old.deletedAtMs !== undefined || isDead(old, facts)) return [];
  const pods = facts.cluster.podsOn(old.name).filter(isLive).filter(isToLeave(facts, old));
  return servicesAmong(pods)
    .map((key) => facts.service(key))
    .filter(({ record }) => record);
}

/** What takes a replacement back to its drain, so that these services move, and are tried, while the old machine is kept. */
export function drainAgain({ workloads }: Replacement, late: readonly ServiceState[]): Partial<Replacement> {
  const added = late
    .filter(({ key }) => !workloads.some((one) => one.key === key))
    .map(({ key, expected, failing }) => ({ key, ready: expected, wasFailing: failing > 0 }));
  return {
    workloads: [...workloads, ...added],
    drainedAtMs: undefined,
    healthyAtMs: undefined,
    soakEndsAtMs: undefined,
    provenAtMs: undefined,
  };
}
