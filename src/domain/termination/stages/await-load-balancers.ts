import type { Policy } from '../../annotations/policy.js';
import { isStopped } from '../../aws/instance.js';
import { awsFinding, type Finding } from '../../blockers/blocker.js';
import { isBlockedBy, type Node } from '../../kubernetes/objects.js';
import { listed, sample } from '../../primitives/text.js';
import { formatTimestamp } from '../../primitives/time.js';
import type { Facts } from '../facts.js';
import { skipsToTermination } from '../preconditions.js';
import type { TerminationStage } from '../stage.js';

export const awaitLoadBalancersStage: TerminationStage<'Deregistering'> = {
  phase: 'Deregistering',
  summary: 'Waiting for load balancers to let the instance go',
  isUnfinishedOn: (node) => isBlockedBy(node, 'LoadBalancerTarget'),

  plan(facts, { nowMs, deadlineMs = Infinity }) {
    const { node, policy, targets, instance } = facts;
    const { excludedAtMs = nowMs, deregisteredAtMs } = node.progress;
    if (policy.loadBalancerTimeoutMs === undefined || skipsToTermination(facts, nowMs)) return undefined;
    if (deregisteredAtMs !== undefined || targets?.state === 'left' || isStopped(instance)) return undefined;

    // The timeout runs from the exclusion label, so the drain has already used some of it.
    const giveUpAtMs = Math.min(excludedAtMs + policy.loadBalancerTimeoutMs, deadlineMs);
    if (nowMs >= giveUpAtMs) return undefined;
    return { findings: [findingOf(facts, giveUpAtMs)], watching: [], wakeAtMs: giveUpAtMs };
  },
};

export interface Search {
  /** The exclusion label's time. Until then the instance could join a group, so no earlier read counts. */
  sinceMs: number;
  /** Nothing else is left to wait for, so the groups that hold it are worth polling. */
  isWaiting: boolean;
}

export function searchFor({ progress }: Node, policy: Policy): Search | undefined {
  const { excludedAtMs, drainedAtMs, deregisteredAtMs, shutdownAtMs } = progress;
  const isOver = (deregisteredAtMs ?? shutdownAtMs) !== undefined;
  if (policy.loadBalancerTimeoutMs === undefined || excludedAtMs === undefined || isOver) return undefined;
  return { sinceMs: excludedAtMs, isWaiting: drainedAtMs !== undefined };
}

function findingOf({ targets, target }: Facts, giveUpAtMs: number): Finding {
  const { id } = target.instance;
  const subject = `instance/${id}`;
  const ending = `The termination goes on regardless at ${formatTimestamp(giveUpAtMs)}.`;
  if (targets?.state === 'unreadable') {
    const finding = awsFinding(targets.failure, subject);
    return { ...finding, message: `${finding.message} ${ending}`, clearsByItself: true };
  }
  let state = 'may still be in a target group';
  if (targets?.state === 'searching') state += `; ${targets.read} of ${targets.total} have been read`;
  if (targets?.state === 'registered') {
    const groups = targets.groups.map(({ name, health }) => `${name} (${health})`);
    state = `is still in target group ${listed(sample(groups, 3))}`;
  }
  const message = `Instance ${id} ${state}. ${ending}`;
  return { kind: 'LoadBalancerTarget', subject, message, clearsByItself: true };
}
