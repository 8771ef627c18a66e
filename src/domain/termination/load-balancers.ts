import { awsFinding, type Finding } from '../blocker.js';
import { type AwsFailure, isStopped } from '../instance.js';
import type { Node } from '../objects.js';
import { listed, sample } from '../text.js';
import { formatTimestamp } from '../time.js';
import type { Facts, Policy } from './facts.js';
import type { Plan } from './plan.js';
import type { DrainClock } from './pods.js';

/** Where an instance stands in the account's target groups. */
export type Targets =
  | { state: 'left' }
  | { state: 'registered'; groups: { name: string; health: string }[] }
  | { state: 'searching'; read: number; total: number }
  | { state: 'unreadable'; failure: AwsFailure };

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

/** Timed from the exclusion label, so the drain has run beside the wait. */
export function planDeregistration(
  facts: Facts,
  { nowMs, deadlineMs = Infinity }: DrainClock,
): Plan | undefined {
  const { node, policy, targets, instance } = facts;
  const { excludedAtMs = nowMs, deregisteredAtMs } = node.progress;
  if (policy.loadBalancerTimeoutMs === undefined || deregisteredAtMs !== undefined) return undefined;
  const giveUpAtMs = Math.min(excludedAtMs + policy.loadBalancerTimeoutMs, deadlineMs);
  if (isStopped(instance) || nowMs >= giveUpAtMs) return undefined;

  // In the next phase, so that a node which has nothing to wait for pays no step.
  if (targets?.state === 'left')
    return { phase: 'Terminating', action: { type: 'record', progress: { deregisteredAtMs: nowMs } } };
  return {
    phase: 'Deregistering',
    findings: [findingOf(facts, giveUpAtMs)],
    watching: [],
    wakeAtMs: giveUpAtMs,
  };
}

function findingOf({ targets, target }: Facts, giveUpAtMs: number): Finding {
  const { id } = target.instance;
  const subject = `instance/${id}`;
  const ending = `The termination goes on regardless at ${formatTimestamp(giveUpAtMs)}.`;
  if (targets?.state === 'unreadable') {
    const finding = awsFinding(targets.failure, subject);
    return { ...finding, message: `${finding.message} ${ending}`, clearsByItself: true };
  }
  let standing = 'may still be in a target group';
  if (targets?.state === 'searching') standing += `; ${targets.read} of ${targets.total} have been read`;
  if (targets?.state === 'registered')
    standing = `is still in target group ${listed(
      sample(
        targets.groups.map(({ name, health }) => `${name} (${health})`),
        3,
      ),
    )}`;
  return {
    kind: 'LoadBalancerTarget',
    subject,
    message: `Instance ${id} ${standing}. ${ending}`,
    clearsByItself: true,
  };
}
