import type { Policy } from '../../annotations/policy.js';
import { isStopped } from '../../aws/instance.js';
import { awsFinding, type Finding } from '../../blockers/blocker.js';
import { isBlockedBy } from '../../kubernetes/objects.js';
import { listed, sample } from '../../primitives/text.js';
import { formatTimestamp } from '../../primitives/time.js';
import type { ClusterFacts, Facts } from '../facts.js';
import { skipsToTermination } from '../preconditions.js';
import type { TerminationStage } from '../stage.js';

export const awaitLoadBalancersStage: TerminationStage<'Deregistering'> = {
  phase: 'Deregistering',
  summary: 'Waiting for load balancers to let the instance go',
  isUnfinishedOn: (node) => isBlockedBy(node, 'LoadBalancerTarget'),

  plan(facts, { nowMs, deadlineMs = Infinity }) {
    const { node, policy, targets, instance } = facts;
    const { excludedAtMs = nowMs, deregisteredAtMs } = node.progress;
    const timeoutMs = timeoutOf(facts, policy);
    if (timeoutMs === undefined || skipsToTermination(facts, nowMs)) return undefined;
    // An IAM policy from before this wait was the default must not hold up every node.
    const isDenied = targets?.state === 'unreadable' && targets.failure.kind === 'denied';
    if (isDenied && policy.isLoadBalancerWaitAutomatic) return undefined;
    if (deregisteredAtMs !== undefined || targets?.state === 'left' || isStopped(instance)) return undefined;

    // The timeout runs from the exclusion label, so the drain has already used some of it.
    const giveUpAtMs = Math.min(excludedAtMs + timeoutMs, deadlineMs);
    if (nowMs >= giveUpAtMs) return undefined;
    return { findings: [findingOf(facts, giveUpAtMs)], watching: [], wakeAtMs: giveUpAtMs };
  },
};

export interface Search {
  /** The exclusion label's time. Until then the instance could join a group, so no earlier read counts. */
  sinceMs: number;
  /** Nothing else is left to wait for, so the groups that hold it are worth polling. */
  isWaiting: boolean;
  /** The target groups that are attached to it ignore the label. It drains them itself, before it terminates a member. */
  autoScalingGroup?: string;
}

function timeoutOf({ hasNodePorts }: ClusterFacts, policy: Policy): number | undefined {
  return policy.isLoadBalancerWaitAutomatic && !hasNodePorts ? undefined : policy.loadBalancerTimeoutMs;
}

export function searchFor(facts: ClusterFacts, policy: Policy): Search | undefined {
  const { excludedAtMs, drainedAtMs, deregisteredAtMs, shutdownAtMs } = facts.node.progress;
  const isOver = (deregisteredAtMs ?? shutdownAtMs) !== undefined;
  if (timeoutOf(facts, policy) === undefined || excludedAtMs === undefined || isOver) return undefined;
  return { sinceMs: excludedAtMs, isWaiting: drainedAtMs !== undefined, autoScalingGroup: facts.owner.group };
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
