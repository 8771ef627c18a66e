// What a notice calls for. Every answer is safe to give twice, and in any order.
import { type Instance, isDying, isStopped, NOT_FOUND_PERSISTS_MS } from '../aws/instance.js';
import type { Node } from '../kubernetes/objects.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import { ownerOf } from '../ownership/owner.js';
import { oneLine, quoted } from '../primitives/text.js';
import { formatTimestamp, MINUTE_MS } from '../primitives/time.js';
import type { Notice } from './message.js';
import { type Notices, SPOT_WARNING_MS } from './notices.js';

/** How long a notice waits for its Node: twice the default time that a Node has to join. */
const NODE_PATIENCE_MS = 30 * MINUTE_MS;
/** How long a notice that EC2 contradicts is put down to a stale read. */
const CONTRADICTION_PATIENCE_MS = 2 * MINUTE_MS;

export const SPOT_DRAINS = ['respect-budgets', 'before-reclaim'] as const;

export interface InterruptionPolicy {
  spotDrain: (typeof SPOT_DRAINS)[number];
  lifecycleHook?: string;
}

/** Whom a notice is about. `pending` is a Node or claim that may yet be ours: unclaimed so far, or while standing by. */
export type Addressee =
  | { standing: 'unknown' | 'pending' | 'foreign' }
  | { standing: 'ours'; node?: Node; claim?: NodeClaim; deadlineMs?: number };

export interface Announcement {
  reason: string;
  message: string;
}

export type Response =
  /** `ask-ec2` is decided again with EC2's answer, and `postpone` when the message comes back. */
  | { action: 'ignore' | 'postpone' | 'ask-ec2' }
  | ({ action: 'announce' } & Announcement)
  | ({ action: 'retire'; notices: Notices } & Announcement)
  | ({ action: 'terminate'; notices: Notices; deadlineMs?: number } & Announcement);

export interface NoticeFacts {
  addressee: Addressee;
  policy: InterruptionPolicy;
  /** Since the message reached the queue. */
  ageMs: number;
  instance?: Instance;
}

type Ours = Addressee & { standing: 'ours' };

export function respond(notice: Notice, facts: NoticeFacts): Response {
  const { addressee, policy } = facts;
  if (notice.kind === 'hook' && notice.name !== policy.lifecycleHook) return { action: 'ignore' };
  if (addressee.standing !== 'ours') return awaitOwner(facts);

  const { node } = addressee;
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
      if (!node) return postponed(facts, NODE_PATIENCE_MS);
      if (known.healthEvent === notice.event || node.deletedAtMs !== undefined) return { action: 'ignore' };
      const notices = { ...known, healthEvent: notice.event };
      return { action: 'retire', reason: 'InstanceUnhealthy', message: scheduled(notice), notices };
    }
    case 'hook': {
      const hook = known.hook ?? { name: notice.name, group: notice.group, sinceMs: notice.atMs };
      const message = `Auto Scaling group ${oneLine(notice.group)} is terminating instance ${notice.instanceId}.`;
      return terminate({ ...known, hook }, 'GroupTerminating', message);
    }
    case 'spot':
      return respondToSpot(notice, addressee, facts);
    case 'shutdown':
      if (isEnding(addressee)) return { action: 'ignore' };
      return (
        unlessConfirmed(facts, (read) => isDying(read) || read.state === 'not-found') ??
        terminate(known, 'InstanceTerminating', `${instance} is shutting down.`)
      );
    case 'stopped': {
      if (isEnding(addressee)) return { action: 'ignore' };
      const message = `${instance} was stopped.`;
      // Someone may start a plain node again. A claim's machine is disposable by contract.
      if (node && !ownerOf(node).isDisposable)
        return { action: 'announce', reason: 'InstanceStopping', message };
      return unlessConfirmed(facts, isStopped) ?? terminate(known, 'InstanceStopping', message);
    }
  }
}

function respondToSpot(
  notice: Notice & { kind: 'spot' },
  { node, deadlineMs }: Ours,
  facts: NoticeFacts,
): Response {
  // So old a warning has been carried out, and a machine that runs has come back from it.
  const isOver = notice.mayReturn && facts.ageMs > SPOT_WARNING_MS + CONTRADICTION_PATIENCE_MS;
  const doubt = isOver ? unlessConfirmed(facts, ({ state }) => state !== 'running') : undefined;
  if (doubt) return doubt;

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

function postponed({ ageMs }: NoticeFacts, patienceMs: number): Response {
  return { action: ageMs < patienceMs ? 'postpone' : 'ignore' };
}

/** A state change can arrive after the next one, so EC2 has the last word. */
function unlessConfirmed(
  facts: NoticeFacts,
  confirms: (instance: Instance) => boolean,
): Response | undefined {
  const { instance } = facts;
  if (!instance) return { action: 'ask-ec2' };
  if (instance.state === 'unreadable') return { action: 'postpone' };
  return confirms(instance) ? undefined : postponed(facts, CONTRADICTION_PATIENCE_MS);
}

/** The queue hears of the whole account. Only the cluster's tag tells a Node that has yet to register from a stranger. */
function awaitOwner(facts: NoticeFacts): Response {
  const { addressee, instance } = facts;
  if (addressee.standing === 'foreign') return { action: 'ignore' };
  if (addressee.standing === 'pending') return { action: 'postpone' };
  if (!instance) return { action: 'ask-ec2' };
  if (instance.state === 'unreadable') return { action: 'postpone' };
  if (instance.state === 'not-found') return postponed(facts, NOT_FOUND_PERSISTS_MS);
  const mayRegister = instance.inCluster && instance.state !== 'terminated';
  return postponed(facts, mayRegister ? NODE_PATIENCE_MS : 0);
}
