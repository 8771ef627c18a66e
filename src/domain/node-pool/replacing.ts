// Which of a pool's nodes start their `replaceNode` next, and whether one that has started is still wanted.
import type { Replacement } from '../api/node-rollout.js';
import type { Finding } from '../blockers/blocker.js';
import type { Harm } from '../judge/facts.js';
import { type Candidate, planSoaks, rankOf, triedBy } from '../judge/soaks.js';
import type { Pod, ReplacementCause } from '../kubernetes/objects.js';
import { SOAK } from '../names/names.js';
import { uncuredDrift } from '../node-claim/drift.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import { isLeaving } from '../ownership/owner.js';
import { byText, quoted } from '../primitives/text.js';
import { DURATION_ADVICE, earliest, formatDuration, formatTimestamp, HOUR_MS } from '../primitives/time.js';
import { isFreeFor, replacementOf } from '../replacement/choice.js';
import { emptyStatus } from '../replacement/record.js';
import { hasBegunToDrain, MAX_UNDER_WAY, versionOfReplacement } from '../replacement/replacement.js';
import { allowanceOf } from './budgets.js';
import { currentHalt, haltFinding, type Rollback, rollbackOf } from './halt.js';
import {
  isInitialized,
  isServing,
  isStarting,
  type Member,
  type MemberGroups,
  type PoolFacts,
  protectionOf,
  whyDue,
  whyNotReplaced,
} from './members.js';
import { type NodePool, soakMsOf } from './node-pool.js';
import { isCurrent, type RolloutFacts } from './revision.js';
import { classFinding, limitFinding, MAX_AT_ONCE } from './scaling.js';

/** An object's annotations may come to 256 KiB in all, and a replacement with its blockers takes up to two of them. */
const MAX_RECORDED_REPLACEMENTS = 50;

/** Each try moves the node's other pods, so one whose PDB stayed shut is left alone for this long, unless the PDB opens. */
const PDB_RETRY_MS = 24 * HOUR_MS;

export function causeOf(
  member: Member,
  rollback: Rollback | undefined,
  nowMs: number,
): ReplacementCause | undefined {
  const { imageID = '' } = member.claim.status;
  return rollback?.suspects.includes(imageID)
    ? { reason: 'RolledBack', message: `Its image, ${imageID}, has halted the pool.` }
    : whyDue(member, nowMs);
}

export interface Replacing {
  /** How many are due, those under way included. */
  due: number;
  starts: Replacement[];
  findings: Finding[];
  wakeAtMs?: number;
}

export function planReplacing(facts: PoolFacts, groups: MemberGroups, nowMs: number): Replacing {
  const { underWay = [], givenBack = [] } = facts.pool.record?.status ?? {};
  const rollback = rollbackOf(facts);
  const due = groups.counted.filter((member) => !isStarting(member) && causeOf(member, rollback, nowMs));
  const started = new Set([
    ...groups.pairs.map(({ old }) => old),
    ...groups.counted.filter((member) => underWay.some(({ uid }) => uid === member.facts?.node.uid)),
  ]);
  const waiting = due.filter((member) => !started.has(member));
  const {
    starts = [],
    findings = [],
    wakeAtMs,
  } = waiting.length > 0 ? planStarts(facts, groups, { waiting, started }, nowMs) : {};

  const timesMs = [
    ...groups.counted.map(({ claim }) => claim.expiresAtMs ?? 0),
    ...givenBack.map(({ untilMs }) => untilMs),
  ];
  return {
    due: due.length,
    starts,
    findings: [
      ...(due.length > 0 ? [haltFinding(facts) ?? []].flat() : []),
      ...underWay.flatMap(lastingBlockers),
      ...findings,
    ],
    wakeAtMs: earliest(wakeAtMs, ...timesMs.filter((atMs) => atMs > nowMs)),
  };
}

/** A node that boots, or a pod that starts, is no reason to call a rollout blocked. */
export function lastingBlockers({ blockers, joinedAtMs }: Replacement): Finding[] {
  return (blockers as Finding[]).filter(
    ({ kind, clearsByItself }) =>
      !clearsByItself || (kind === 'NodeNotInitialized' && joinedAtMs !== undefined),
  );
}

function planStarts(
  facts: PoolFacts,
  groups: MemberGroups,
  { waiting, started }: { waiting: Member[]; started: ReadonlySet<Member> },
  nowMs: number,
): Partial<Omit<Replacing, 'due'>> {
  const { pool, spec } = facts;
  const { counted, leaving, limit } = groups;
  const [halt, rollback] = [currentHalt(facts), rollbackOf(facts)];
  const causeOfMember = (member: Member): ReplacementCause | undefined => causeOf(member, rollback, nowMs);
  const canGoBack = Boolean(rollback?.amis.length) && halt?.rollbackFailure === undefined;
  const wanted = waiting.filter(
    (member) => !halt || (canGoBack && causeOfMember(member)?.reason === 'RolledBack'),
  );
  if (wanted.length === 0 || pool.record?.status.halt) return {};

  const initialized = counted.filter(isInitialized);
  const allowance = allowanceOf(spec.disruption.budgets, initialized.length, nowMs);
  const subject = `nodepool/${pool.name}`;
  if ('unparsable' in allowance) {
    const message = `A budget's schedule, ${quoted(allowance.unparsable)}, is no five-field cron expression that ever fires, so no node is replaced.`;
    return { findings: [{ kind: 'ScheduleUnparsable', subject, message, clearsByItself: false }] };
  }
  const wakeAtMs = allowance.changesAtMs;
  const obstacles = [
    soakFinding(pool),
    limit <= spec.replicas ? limitFinding(facts, { ...groups, leaving: [] }, spec.replicas + 1) : undefined,
    allowance.nodes === 0 ? closedFinding(subject, allowance.isTimed ? wakeAtMs : undefined) : undefined,
    classFinding(facts),
  ].filter((finding) => finding !== undefined);
  if (obstacles.length > 0 || counted.length !== spec.replicas) return { findings: obstacles, wakeAtMs };

  // A node that is down has used up its share of the budget already, so replacing it takes no more.
  const spent = started.size + leaving.filter(isInitialized).length;
  const down = initialized.filter((member) => !isServing(member) && !started.has(member));
  const free = wanted.filter((member) => !whyNotReplaced(member, facts, nowMs));
  const ordered = free
    .filter((member) => canStart(member, pool, nowMs))
    .sort((a, b) => a.claim.createdAtMs - b.claim.createdAtMs || byText(a.claim.name, b.claim.name));
  // A dead node may be what the others are waiting for, so one can always start.
  const dead = ordered.filter((member) => !isServing(member));
  const isDeadStarted = [...started].some(({ facts }) => facts?.node.ready === false);
  const isOwed = dead.some(({ facts }) => facts?.node.ready === false) && !isDeadStarted;
  const affordable = [
    ...dead.map((member) => ({ member, isCanary: false })),
    ...inSoakOrder(ordered.filter(isServing), facts, nowMs).slice(
      0,
      Math.max(0, allowance.nodes - spent - down.length),
    ),
  ];
  const room = Math.min(Math.max(Number(isOwed), allowance.nodes - spent), roomFor(facts, groups, started));

  const starts = affordable
    .slice(0, Math.max(0, room))
    .flatMap(
      ({ member, isCanary }) => replacementOfMember(member, facts, causeOfMember(member), isCanary) ?? [],
    );
  if (starts.length > 0 || started.size > 0) return { starts, wakeAtMs };
  if (free.length === 0)
    return { findings: wanted.map((member) => protectedFinding(member, facts, nowMs)), wakeAtMs };
  return {
    findings: leaving.length + down.length > 0 ? [spentFinding(subject, leaving, down)] : [],
    wakeAtMs,
  };
}

function canStart({ facts }: Member, { record }: NodePool, nowMs: number): boolean {
  const node = facts?.node;
  const isResting = record?.status.givenBack?.some(
    ({ uid, untilMs, isForPdb }) => uid === node?.uid && !isForPdb && nowMs < untilMs,
  );
  return node !== undefined && !isResting && !isLeaving(node) && isFreeFor('NodePool', node);
}

/** The members that may start now, as a rollout would choose them. */
function inSoakOrder(
  members: readonly Member[],
  facts: PoolFacts,
  nowMs: number,
): { member: Member; isCanary: boolean }[] {
  const { pool } = facts;
  const version = versionOfReplacement({ pool: pool.name });
  const candidates = new Map<Candidate, Member>(
    members.flatMap((member) => {
      const { node, pods = [] } = member.facts ?? {};
      const wouldBlock = protectionOf(member, nowMs) !== undefined;
      return node ? [[{ node, pods, version, wouldBlock }, member] as const] : [];
    }),
  );
  // The proven AMIs need no canary.
  if (rollbackOf(facts))
    return [...candidates]
      .sort(([a], [b]) => rankOf(a) - rankOf(b))
      .map(([, member]) => ({ member, isCanary: false }));

  const status = pool.record?.status ?? emptyStatus();
  const podsOn = ({ uid }: Replacement): readonly Pod[] =>
    facts.members.find((member) => member.facts?.node.uid === uid)?.facts?.pods ?? [];
  // Only a replacement keeps the list of trials up to date.
  const tried = status.underWay.length > 0 ? triedBy(status, podsOn) : [];
  return planSoaks([...candidates.keys()], status, tried, MAX_UNDER_WAY).starts.flatMap(
    ({ candidate, isCanary }) => {
      const member = candidates.get(candidate);
      return member ? { member, isCanary } : [];
    },
  );
}

/** How many more replacements `limits.nodes` and the record leave room for. */
function roomFor(
  { pool }: PoolFacts,
  { pairs, headroom }: MemberGroups,
  started: ReadonlySet<Member>,
): number {
  const unclaimed = started.size - pairs.length;
  const launching = unclaimed + pairs.filter(({ fresh }) => !fresh.claim.status.providerID).length;
  const underWay = pool.record?.status.underWay.length ?? 0;
  return Math.min(MAX_RECORDED_REPLACEMENTS - underWay, MAX_AT_ONCE - launching, headroom - unclaimed);
}

export function replacementOfMember(
  { claim, facts: joined }: Member,
  { pool, revision }: PoolFacts,
  cause: ReplacementCause | undefined,
  isCanary = false,
): Replacement | undefined {
  return (
    joined && {
      ...replacementOf(joined.node, isCanary),
      group: undefined,
      pool: pool.name,
      cause,
      revision,
      drainTimeoutMs: claim.terminationGraceMs,
    }
  );
}

export type ReplacementVerdict =
  | { action: 'go-on' }
  | { action: 'halt'; harm: Harm }
  /** `untilMs` is set if the old node is not to be tried again before then. */
  | { action: 'call-off'; message: string; untilMs?: number };

interface ReplacementFacts extends RolloutFacts {
  old: Member;
  fresh?: NodeClaim;
  /** How long a PDB has to open. */
  timeoutMs: number;
}

export function judgeReplacement(
  replacement: Replacement,
  facts: ReplacementFacts,
  nowMs: number,
): ReplacementVerdict {
  const { old, fresh, timeoutMs } = facts;
  const callOff = (message: string): ReplacementVerdict => ({ action: 'call-off', message });
  const isOutdated = !isCurrent(replacement.revision, facts);
  const drift = fresh && uncuredDrift(fresh);
  if (drift && !isOutdated)
    return {
      action: 'halt',
      harm: {
        reason: 'ReplacementDrifted',
        message: `It was to replace ${old.claim.name}, and has drifted itself (${drift}).`,
      },
    };

  const shut = old.facts?.node.blocked?.blockers.find(({ kind }) => kind === 'BudgetUnsatisfiable');
  if (shut && !old.facts?.node.deadline && nowMs >= shut.sinceMs + timeoutMs)
    return {
      action: 'call-off',
      message: `The PDB of ${shut.subject} stayed shut for ${formatDuration(timeoutMs)} after the cordon.`,
      untilMs: nowMs + PDB_RETRY_MS,
    };

  const isOnSuspect = currentHalt(facts)?.images?.includes(fresh?.status.imageID ?? '');
  if (isOnSuspect && replacement.cause?.reason !== 'RolledBack')
    return callOff("The pool has halted, and suspects its new node's image.");

  // Otherwise, once pods have begun to move, only a canary is worth taking back.
  const hasBegun = hasBegunToDrain(replacement);
  if (hasBegun && !replacement.isCanary) return { action: 'go-on' };
  // Which AMIs a halt suspects cannot be told while the class is being resolved again.
  if (facts.readiness.state === 'ready' && !causeOf(old, rollbackOf(facts), nowMs))
    return callOff('It is no longer due.');
  if (isOutdated && (drift ?? !fresh)) return callOff('The pool or its class has changed again.');
  if (hasBegun) return { action: 'go-on' };

  if (currentHalt(facts) && replacement.cause?.reason !== 'RolledBack')
    return callOff('The pool has halted.');
  if (currentHalt(facts)?.rollbackFailure !== undefined) return callOff('Going back has failed.');
  const protection = whyNotReplaced(old, facts, nowMs);
  return protection ? callOff(protection) : { action: 'go-on' };
}

function soakFinding(pool: NodePool): Finding | undefined {
  if (soakMsOf(pool) !== undefined) return undefined;
  return {
    kind: 'MalformedAnnotation',
    subject: `nodepool/${pool.name}`,
    message: `${SOAK} is ${quoted(pool.annotations[SOAK] ?? '')}, and ${DURATION_ADVICE}. No node is replaced until it is mended.`,
    clearsByItself: false,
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
  const state = leaving.length > 0 || first?.facts?.node.ready ? 'is still leaving' : 'is not Ready';
  const message = `The disruption budget or limits.nodes is used up: NodeClaim ${first?.claim.name ?? ''} ${state}.`;
  return { kind: 'DisruptionBudgetSpent', subject, message, clearsByItself: true };
}

function protectedFinding(member: Member, facts: PoolFacts, nowMs: number): Finding {
  return {
    kind: 'NodeProtected',
    subject: `nodeclaim/${member.claim.name}`,
    message: whyNotReplaced(member, facts, nowMs) ?? '',
    clearsByItself: false,
  };
}
