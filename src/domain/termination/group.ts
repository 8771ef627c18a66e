// Ending a member of an Auto Scaling group, which has to be done through the group.
import type { Notices } from '../annotations/notices.js';
import { type Membership, STALE_READ_MS } from '../aws/instance.js';
import type { Finding } from '../blockers/blocker.js';
import { command, type Fix } from '../blockers/fix.js';
import type { Node } from '../kubernetes/objects.js';
import { oneLine } from '../primitives/text.js';
import { SECOND_MS } from '../primitives/time.js';
import type { Facts } from './facts.js';

/** "No active action" can mean too early as well as too late, so a group that still waits is told again. */
const HOOK_ANSWER_LIFETIME_MS = 30 * SECOND_MS;

type GroupStep =
  | { step: 'terminate-directly' | 'ask-group' }
  | { step: 'complete-hook'; group: string; hook: string }
  | { step: 'wait' };

/** Whether a group waits on our hook for this node's drain, and has to be sent heartbeats. */
export function hasOpenHook({ notices, progress }: Node): boolean {
  return notices.hook !== undefined && (progress.hookAnsweredAtMs ?? progress.shutdownAtMs) === undefined;
}

/** The Node's notices, leaving out a hook that has been completed. */
export function openNotices(node: Node): Notices {
  return { ...node.notices, hook: hasOpenHook(node) ? node.notices.hook : undefined };
}

/** Decides the next step for a drained node. `membership` is absent if no group knows the instance. */
export function decideGroupStep(
  { node, policy }: Facts,
  membership: Membership | undefined,
  nowMs: number,
): GroupStep {
  const { hookAnsweredAtMs = -Infinity, groupAskedAtMs = -Infinity } = node.progress;
  const lifecycle = membership?.lifecycle ?? '';
  const hook = policy.lifecycleHook ?? node.notices.hook?.name;
  const group = membership?.group ?? node.notices.hook?.group;
  // The group's state tells of our hook even where its message is late or lost.
  const mayWaitOnUs = lifecycle === 'Terminating:Wait' && nowMs >= hookAnsweredAtMs + HOOK_ANSWER_LIFETIME_MS;
  if (hook && group && (hasOpenHook(node) || mayWaitOnUs)) return { step: 'complete-hook', group, hook };

  if (lifecycle.includes('Terminat') || nowMs < groupAskedAtMs + STALE_READ_MS) return { step: 'wait' };
  // A group refuses to terminate what is in its warm pool.
  return { step: membership && !/^(Warmed|Detach)/.test(lifecycle) ? 'ask-group' : 'terminate-directly' };
}

export function terminateRetainedFix(id: string): Fix {
  return {
    effect: 'Finish what that hook was for: the fix terminates the instance, and what is on it is lost.',
    run: [
      command`aws autoscaling terminate-instance-in-auto-scaling-group --instance-id ${id} --no-should-decrement-desired-capacity`,
    ],
  };
}

export function groupFinding(id: string, { group, lifecycle }: Membership): Finding {
  const subject = `instance/${id}`;
  // https://docs.aws.amazon.com/autoscaling/ec2/userguide/instance-lifecycle-policy.html
  if (lifecycle.endsWith(':Retained')) {
    const message = `Auto Scaling group ${oneLine(group)} keeps instance ${id} in ${oneLine(lifecycle)}, because a lifecycle hook was abandoned and its policy is to retain.`;
    return {
      kind: 'GroupTerminating',
      subject,
      message,
      clearsByItself: false,
      fix: terminateRetainedFix(id),
    };
  }
  const reason =
    lifecycle === 'Terminating:Wait'
      ? ' A lifecycle hook has yet to be completed or to time out; Mortise completes only the one named by --lifecycle-hook.'
      : '';
  const message = `Waiting for Auto Scaling group ${oneLine(group)} to terminate instance ${id}, which is ${oneLine(lifecycle)}.${reason}`;
  return { kind: 'GroupTerminating', subject, message, clearsByItself: true };
}
