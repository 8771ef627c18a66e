// Replacing drifted and expired nodes, new before old.
import { ROLLOUT } from '../kubernetes/names.js';
import type { Finding } from '../lifecycle/blocker.js';
import { driftReasonOf } from '../node-claim/drift.js';
import { sinceMs } from '../node-claim/node-claim.js';
import type { Cause } from '../node-claim/stage.js';
import { byText, quoted, shell } from '../primitives/text.js';
import { earliest, formatTimestamp } from '../primitives/time.js';
import { allowanceOf } from './budgets.js';
import {
  isInitialized,
  isServing,
  isStarting,
  type Member,
  type MemberGroups,
  type Pair,
  type PoolFacts,
  whyDue,
  whyNotReplaced,
} from './members.js';
import type { Halt } from './node-pool.js';
import { classFinding, limitFinding, MAX_AT_ONCE, type Removal } from './scaling.js';

/** What becomes of a replacement that is under way. */
export type PairVerdict =
  /** There is a finding if the wait is for more than a node that is booting. */
  | { action: 'wait'; finding?: Finding }
  | ({ action: 'finish' } & Removal)
  /** The old node stays. With `halt`, the next replacement would fare no better. */
  | ({ action: 'discard'; halt?: Halt } & Removal);

export function judgePair(pair: Pair, facts: PoolFacts, nowMs: number): PairVerdict {
  const { old, fresh } = pair;
  const flaw = flawOf(pair, facts, nowMs);
  const due = whyDue(old, nowMs);
  if (!flaw && due && !isServing(fresh))
    return { action: 'wait', finding: isInitialized(fresh) ? downFinding(fresh) : undefined };
  if (!flaw && due && !whyNotReplaced(old, nowMs))
    return {
      action: 'finish',
      member: old,
      reason: due.reason,
      message: `${due.message} ${fresh.claim.name} has replaced it.`,
    };

  if (whyNotReplaced(fresh, nowMs)) return { action: 'wait', finding: protectedFinding(fresh, nowMs) };
  const { revision } = facts;
  const halt =
    flaw && fresh.claim.annotations[ROLLOUT.revision] === revision
      ? { ...flaw, revision, claim: fresh.claim.name }
      : undefined;
  const unneeded = {
    reason: 'ReplacementNotNeeded',
    message: `It was to replace ${old.claim.name}, which is now protected or no longer due.`,
  };
  return { action: 'discard', member: fresh, ...(flaw ?? unneeded), halt };
}

function flawOf({ old, fresh }: Pair, { initializationMs }: PoolFacts, nowMs: number): Cause | undefined {
  const purpose = `It was to replace ${old.claim.name}`;
  const drift = driftReasonOf(fresh.claim);
  if (drift)
    return { reason: 'ReplacementDrifted', message: `${purpose}, and has drifted itself (${drift}).` };
  const staysDown =
    isInitialized(fresh) &&
    !isServing(fresh) &&
    nowMs >= sinceMs(fresh.claim, 'Initialized') + initializationMs;
  return staysDown
    ? { reason: 'ReplacementNotReady', message: `${purpose}, and its Node is no longer Ready.` }
    : undefined;
}

function downFinding({ claim }: Member): Finding {
  const message = `Replacement ${claim.name} initialized, and its Node is no longer Ready.`;
  return { kind: 'NodeNotInitialized', subject: `nodeclaim/${claim.name}`, message, clearsByItself: true };
}

export interface Rollout {
  /** How many are due, those in a pair included. */
  due: number;
  /** Those to launch a replacement for now. */
  starts: Member[];
  findings: Finding[];
  wakeAtMs?: number;
}

export function planRollout(facts: PoolFacts, groups: MemberGroups, nowMs: number): Rollout {
  const due = groups.counted.filter((member) => !isStarting(member) && whyDue(member, nowMs));
  const expiresAtMs = groups.counted
    .map(({ claim }) => claim.expiresAtMs ?? 0)
    .reduce((next, atMs) => (atMs > nowMs ? Math.min(next, atMs) : next), Infinity);
  const paired = new Set(groups.pairs.map(({ old }) => old));
  const waiting = due.filter((member) => !paired.has(member));
  const {
    starts = [],
    findings = [],
    wakeAtMs,
  } = waiting.length > 0 ? planStarts(facts, groups, waiting, nowMs) : {};
  const stalled = groups.pairs
    .map((pair) => judgePair(pair, facts, nowMs))
    .flatMap((verdict) => (verdict.action === 'wait' && verdict.finding) || []);
  return {
    due: due.length,
    starts,
    findings: [...stalled, ...findings],
    wakeAtMs: earliest(wakeAtMs, Number.isFinite(expiresAtMs) ? expiresAtMs : undefined),
  };
}

function planStarts(
  facts: PoolFacts,
  groups: MemberGroups,
  waiting: Member[],
  nowMs: number,
): Partial<Omit<Rollout, 'due'>> {
  const { pool, spec, revision } = facts;
  const { counted, pairs, leaving, limit, headroom } = groups;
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
    limit <= spec.replicas ? limitFinding(facts, { ...groups, leaving: [] }, spec.replicas + 1) : undefined,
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
  const starts = affordable.slice(
    0,
    Math.max(
      0,
      Math.min(
        MAX_AT_ONCE - pairs.filter(({ fresh }) => !fresh.claim.status.providerID).length,
        allowance.nodes - underWay,
        canaries,
        headroom,
      ),
    ),
  );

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
