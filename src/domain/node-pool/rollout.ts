// Replacing drifted and expired nodes, new before old.
import type { Finding } from '../blocker.js';
import { driftReasonOf } from '../drift.js';
import { ROLLOUT } from '../names.js';
import { byText, quoted, shell } from '../text.js';
import { earliest, formatTimestamp } from '../time.js';
import { allowanceOf } from './budgets.js';
import { isInitialized, isServing, whyDue, whyNotReplaced, type Member } from './members.js';
import type { Halt } from './node-pool.js';
import type { Pair, PoolFacts, Roster } from './roster.js';
import { classFinding, limitFinding, type Removal } from './scaling.js';

/** What becomes of a replacement that is under way. */
export type PairVerdict =
  | { action: 'wait' }
  | ({ action: 'finish' } & Removal)
  /** The new node is no better. With `halt`, the next would be no better either. */
  | ({ action: 'discard'; halt?: Halt } & Removal)
  /** The old node is to stay, so the two become ordinary members and scaling takes one away. */
  | { action: 'unpair'; member: Member };

export function judgePair({ old, fresh }: Pair, revision: string, nowMs: number): PairVerdict {
  const drift = driftReasonOf(fresh.claim);
  if (drift) {
    const cause = {
      reason: 'ReplacementDrifted',
      message: `It was to replace ${old.claim.name}, and has drifted itself (${drift}).`,
    };
    const isCurrent = fresh.claim.annotations[ROLLOUT.revision] === revision;
    return {
      action: 'discard',
      member: fresh,
      ...cause,
      halt: isCurrent ? { ...cause, revision, claim: fresh.claim.name } : undefined,
    };
  }
  const due = whyDue(old, nowMs);
  if (!due) return { action: 'unpair', member: fresh };
  if (!isServing(fresh)) return { action: 'wait' };
  if (whyNotReplaced(old, nowMs)) return { action: 'unpair', member: fresh };
  return {
    action: 'finish',
    member: old,
    reason: due.reason,
    message: `${due.message} ${fresh.claim.name} has replaced it.`,
  };
}

export interface Rollout {
  /** How many are due, those in a pair included. */
  due: number;
  /** Those to launch a replacement for now. */
  starts: Member[];
  findings: Finding[];
  wakeAtMs?: number;
}

export function planRollout(facts: PoolFacts, roster: Roster, nowMs: number): Rollout {
  const due = roster.counted.filter((member) => isInitialized(member) && whyDue(member, nowMs));
  const expiresAtMs = roster.counted
    .map(({ claim }) => claim.expiresAtMs ?? 0)
    .reduce((next, atMs) => (atMs > nowMs ? Math.min(next, atMs) : next), Infinity);
  const paired = new Set(roster.pairs.map(({ old }) => old));
  const waiting = due.filter((member) => !paired.has(member));
  const {
    starts = [],
    findings = [],
    wakeAtMs,
  } = waiting.length > 0 ? planStarts(facts, roster, waiting, nowMs) : {};
  return {
    due: due.length,
    starts,
    findings,
    wakeAtMs: earliest(wakeAtMs, Number.isFinite(expiresAtMs) ? expiresAtMs : undefined),
  };
}

function planStarts(
  facts: PoolFacts,
  roster: Roster,
  waiting: Member[],
  nowMs: number,
): Partial<Omit<Rollout, 'due'>> {
  const { pool, spec, revision } = facts;
  const { counted, pairs, leaving, limit, headroom } = roster;
  const initialized = counted.filter(isInitialized);
  const allowance = allowanceOf(spec.disruption.budgets, initialized.length, nowMs);
  const subject = `nodepool/${pool.name}`;
  if ('unparsable' in allowance) {
    const message = `A budget's schedule, ${quoted(allowance.unparsable)}, is no five-field cron expression that ever fires, so no node is replaced.`;
    return { findings: [{ kind: 'ScheduleUnparsable', subject, message, clearsByItself: false }] };
  }

  const wakeAtMs = allowance.changesAtMs;
  const obstacles = [
    pool.halt?.revision === revision ? haltFinding(pool.name, pool.halt) : undefined,
    limit <= spec.replicas ? limitFinding(facts, roster, spec.replicas + 1) : undefined,
    allowance.nodes === 0 ? closedFinding(subject, allowance.isTimed ? wakeAtMs : undefined) : undefined,
    classFinding(facts),
  ].filter((finding) => finding !== undefined);
  if (obstacles.length > 0 || counted.length !== spec.replicas) return { findings: obstacles, wakeAtMs };

  // A node that is down has used up its share of the budget already, so replacing it takes no more.
  const underWay = pairs.length + leaving.filter(isInitialized).length;
  const down = initialized.filter((member) => !isServing(member) && !pairs.some(({ old }) => old === member));
  const free = waiting.filter((member) => !whyNotReplaced(member, nowMs)).sort(oldestFirst);
  const spare = Math.max(0, allowance.nodes - underWay - down.length);
  const affordable = [
    ...free.filter((member) => !isServing(member)),
    ...free.filter(isServing).slice(0, spare),
  ];
  const canaries = pool.annotations[ROLLOUT.proven] === revision ? Infinity : 1 - pairs.length;
  const starts = affordable.slice(0, Math.max(0, Math.min(allowance.nodes - underWay, canaries, headroom)));

  if (starts.length > 0 || pairs.length > 0) return { starts, wakeAtMs };
  if (free.length === 0)
    return { findings: waiting.map((member) => protectedFinding(member, nowMs)), wakeAtMs };
  return { findings: [spentFinding(subject, leaving, down)], wakeAtMs };
}

function oldestFirst({ claim: a }: Member, { claim: b }: Member): number {
  return a.createdAtMs - b.createdAtMs || byText(a.name, b.name);
}

function haltFinding(poolName: string, { claim, reason, message }: Halt): Finding {
  return {
    kind: 'RolloutHalted',
    subject: `nodeclaim/${claim}`,
    message: `Replacement ${claim} failed (${reason}): ${message} The old nodes stay until the pool, its class or the resolved AMI changes, or it is told to try again.`,
    clearsByItself: false,
    fix: shell`kubectl annotate nodepool ${poolName} ${`${ROLLOUT.halted}-`}`,
  };
}

function closedFinding(subject: string, untilMs: number | undefined): Finding {
  const message =
    untilMs === undefined
      ? 'A disruption budget allows 0 nodes at all times, so no node is replaced.'
      : `A disruption budget allows 0 nodes until ${formatTimestamp(untilMs)} at the earliest.`;
  return { kind: 'DisruptionBudgetClosed', subject, message, clearsByItself: untilMs !== undefined };
}

function spentFinding(subject: string, leaving: readonly Member[], down: readonly Member[]): Finding {
  const [first] = [...leaving, ...down];
  const state = leaving.length > 0 ? 'is still leaving' : 'is not Ready';
  const message = `The disruption budget or limits.nodes is used up: NodeClaim ${first?.claim.name ?? ''} ${state}.`;
  return { kind: 'DisruptionBudgetSpent', subject, message, clearsByItself: true };
}

function protectedFinding(member: Member, nowMs: number): Finding {
  return {
    kind: 'NodeProtected',
    subject: `nodeclaim/${member.claim.name}`,
    message: whyNotReplaced(member, nowMs) ?? '',
    clearsByItself: false,
  };
}
