// Decides the response to a notice. Every response is safe to carry out twice, and in any order.
import type { Notices } from '../annotations/notices.js';
import { type Instance, isDying, isStopped, NOT_FOUND_PERSISTS_MS } from '../aws/instance.js';
import { holds } from '../kubernetes/conditions.js';
import type { Node } from '../kubernetes/objects.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import { ownerOf } from '../ownership/owner.js';
import { oneLine, quoted } from '../primitives/text.js';
import { formatTimestamp, MINUTE_MS } from '../primitives/time.js';
import type { Notice } from './message.js';
import { endsInstance, SPOT_WARNING_MS } from './notices.js';

/** How long a notice waits for its Node: twice the default time that a Node has to join. */
const NODE_TIMEOUT_MS = 30 * MINUTE_MS;
/** For this long, EC2 contradicting a notice is assumed to be a stale read. */
export const CONTRADICTION_TIMEOUT_MS = 2 * MINUTE_MS;

export const SPOT_DRAINS = ['respect-budgets', 'before-reclaim'] as const;

export interface InterruptionPolicy {
  spotDrain: (typeof SPOT_DRAINS)[number];
  lifecycleHook?: string;
}

/** The Node or claim that a notice is about. It is `pending` if not managed yet, or while Mortise stands by. */
export type NoticeSubject =
  | { ownership: 'unknown' | 'pending' | 'foreign' }
  | { ownership: 'ours'; node?: Node; claim?: NodeClaim; deadlineMs?: number };

interface NoticeEvent {
  reason: string;
  message: string;
}

export type Response =
  /** `ask-ec2` and `postpone` are decided again, on EC2's answer or on redelivery. `announce` only records an Event. */
  | { action: 'ignore' | 'postpone' | 'ask-ec2' }
  /** The instance never joined, so there is nothing to drain. */
  | { action: 'complete-hook'; name: string; group: string }
  | ({ action: 'announce' } & NoticeEvent)
  | ({ action: 'retire'; notices: Notices } & NoticeEvent)
  | ({ action: 'terminate'; notices: Notices; deadlineMs?: number } & NoticeEvent);

interface NoticeFacts {
  subject: NoticeSubject;
  policy: InterruptionPolicy;
  /** Since the message reached the queue. */
  ageMs: number;
  instance?: Instance;
}

type Ours = NoticeSubject & { ownership: 'ours' };

export function respond(notice: Notice, facts: NoticeFacts): Response {
  const { subject, policy } = facts;
  if (notice.kind === 'hook' && notice.name !== policy.lifecycleHook) return { action: 'ignore' };
  const neverJoined =
    subject.ownership === 'unknown' &&
    facts.instance &&
    'inCluster' in facts.instance &&
    facts.instance.inCluster;
  if (notice.kind === 'hook' && neverJoined)
    return { action: 'complete-hook', name: notice.name, group: notice.group };
  if (subject.ownership !== 'ours') return awaitOwner(facts);

  const { node } = subject;
  const known = node?.notices ?? {};
  const instance = `Instance ${notice.instanceId}`;
  switch (notice.kind) {
    case 'rebalance': {
      const message = `${instance} is at a raised risk of a spot interruption.`;
      return { action: 'announce', reason: 'SpotRebalanceRecommendation', message };
    }
    case 'maintenance':
      return { action: 'announce', reason: 'MaintenanceScheduled', message: scheduled(notice) };
    case 'retirement': {
      if (!node) return postponed(facts, NODE_TIMEOUT_MS);
      const isKnown =
        known.healthEvent === notice.event || node.instanceStatus?.events.some(endsInstance) === true;
      if (isKnown || node.deletedAtMs !== undefined) return { action: 'ignore' };
      const notices = { ...known, healthEvent: notice.event };
      return { action: 'retire', reason: 'InstanceUnhealthy', message: scheduled(notice), notices };
    }
    case 'hook': {
      const hook = known.hook ?? { name: notice.name, group: notice.group, sinceMs: notice.atMs };
      const message = `Auto Scaling group ${oneLine(notice.group)} is terminating instance ${notice.instanceId}.`;
      return terminate({ ...known, hook }, 'GroupTerminating', message);
    }
    case 'spot':
      return respondToSpot(notice, subject, facts);
    case 'shutdown':
      // A claim that has no Node yet finds that out by itself, and counts it as a launch that failed.
      if (isEnding(subject) || (subject.claim && !node && !holds(subject.claim.status, 'Registered')))
        return { action: 'ignore' };
      return (
        unlessConfirmed(facts, (read) => isDying(read) || read.state === 'not-found') ??
        terminate(known, 'InstanceTerminating', `${instance} is shutting down.`)
      );
    case 'stopped': {
      if (isEnding(subject)) return { action: 'ignore' };
      const message = `${instance} was stopped.`;
      // Someone may start a plain node again. A claim's machine is disposable by contract.
      if (node && !ownerOf(node).isDisposable)
        return { action: 'announce', reason: 'InstanceStopping', message };
      return unlessConfirmed(facts, isStopped) ?? terminate(known, 'InstanceStopping', message);
    }
  }
}

function respondToSpot(notice: Notice, { node, deadlineMs }: Ours, facts: NoticeFacts): Response {
  const reclaimAtMs = Math.min(node?.notices.reclaimAtMs ?? Infinity, notice.atMs + SPOT_WARNING_MS);
  const message = `EC2 reclaims instance ${notice.instanceId} at ${formatTimestamp(reclaimAtMs)}.`;
  const shortens = facts.policy.spotDrain === 'before-reclaim' && reclaimAtMs < (deadlineMs ?? Infinity);
  return {
    ...terminate({ ...node?.notices, reclaimAtMs }, 'SpotInterrupted', message),
    deadlineMs: shortens ? reclaimAtMs : undefined,
  };
}

function terminate(notices: Notices, reason: string, message: string): Response & { action: 'terminate' } {
  return { action: 'terminate', notices: { ...notices, cause: notices.cause ?? message }, reason, message };
}

function isEnding({ node, claim }: Ours): boolean {
  return (node ?? claim)?.deletedAtMs !== undefined;
}

function scheduled({ instanceId, code, startTime }: Notice & { code: string; startTime?: string }): string {
  const when = startTime ? `, from ${quoted(startTime)}` : '';
  return `AWS has scheduled ${quoted(code)} for instance ${instanceId}${when}.`;
}

function postponed({ ageMs }: NoticeFacts, timeoutMs: number): Response {
  return { action: ageMs < timeoutMs ? 'postpone' : 'ignore' };
}

/** State changes can arrive out of order, so each is checked against EC2. */
function unlessConfirmed(
  facts: NoticeFacts,
  confirms: (instance: Instance) => boolean,
): Response | undefined {
  const { instance } = facts;
  if (!instance) return { action: 'ask-ec2' };
  if (instance.state === 'unreadable') return { action: 'postpone' };
  return confirms(instance) ? undefined : postponed(facts, CONTRADICTION_TIMEOUT_MS);
}

/** The queue gets the whole account's notices. Only the cluster's tag shows that a Node may yet register. */
function awaitOwner(facts: NoticeFacts): Response {
  const { subject, instance } = facts;
  if (subject.ownership === 'foreign') return { action: 'ignore' };
  if (subject.ownership === 'pending') return { action: 'postpone' };
  if (!instance) return { action: 'ask-ec2' };
  if (instance.state === 'unreadable') return { action: 'postpone' };
  if (instance.state === 'not-found') return postponed(facts, NOT_FOUND_PERSISTS_MS);
  const mayRegister = instance.inCluster && instance.state !== 'terminated';
  return postponed(facts, mayRegister ? NODE_TIMEOUT_MS : 0);
}
