// Which unhealthy nodes of one Auto Scaling group or NodePool are replaced next, and when repair has to stop.
import type { Replacement, RolloutStatus } from '../api/node-rollout.js';
import { parseProviderId } from '../aws/instance.js';
import type { Finding } from '../blockers/blocker.js';
import type { Node, Unhealthy } from '../kubernetes/objects.js';
import { byText, counted, oneLine } from '../primitives/text.js';
import { formatTimestamp, HOUR_MS } from '../primitives/time.js';
import { isFreeFor, replacementOf } from '../replacement/choice.js';
import { isEnding } from '../replacement/replacement.js';
import { holdOn } from '../rollout/order.js';
import { isTerminating, overlapFinding } from '../rollout/plan.js';
import type { NodeRollout } from '../rollout/rollout.js';
import { recordedBlockers } from '../rollout/status.js';
import { slotsOf } from '../termination/pacing.js';
import type { RepairSettings } from './settings.js';
import { describeUnhealthy, isStartingUp } from './unhealthy.js';

/** A new node that turns unhealthy within this time counts as a replacement that failed. */
const PROBATION_MS = HOUR_MS;
/** The wait doubles with each failure, this many times at most. */
const MAX_DOUBLINGS = 5;
/** All groups' records share one ConfigMap. */
const MAX_AT_ONCE = 10;
const MAX_RECENT = 30;
const MAX_WAITING = 500;

export interface RepairFacts {
  settings: RepairSettings;
  /** Exactly one of these two is set. */
  group?: string;
  pool?: string;
  /** The Nodes that Mortise manages. */
  nodes: readonly Node[];
  status: RolloutStatus;
  rollouts: readonly NodeRollout[];
  /** Since when Mortise has been in touch with the API server. */
  watchingSinceMs: number;
}

/** Each repair is judged on how things stand when it begins. */
const NOTHING_UNDER_WAY = {
  halt: undefined,
  healing: undefined,
  services: undefined,
  trials: undefined,
  breaks: undefined,
  passedOver: undefined,
};

type Stop = RolloutStatus['stop'];

/** The record as it should be, or undefined if there is nothing left to remember. */
export function planRepairs(facts: RepairFacts, nowMs: number): RolloutStatus | undefined {
  const { settings, status: before, group, pool } = facts;
  // A new node is its own replacement's to judge.
  const nodes = facts.nodes.filter(
    (node) => !isTerminating(node) && !(node.rollout?.kind && node.rollout.role !== 'old'),
  );
  const unhealthy = nodes.filter((node) => node.unhealthy && !isStartingUp(node, settings.afterMs, nowMs));
  const due = unhealthy.filter((node) => nowMs >= dueAtMs(node, facts));

  const remembered = (before.recent ?? []).filter(
    ({ uid, atMs }) =>
      nowMs < atMs + PROBATION_MS + settings.afterMs || before.underWay.some((one) => one.uid === uid),
  );
  const failedAgain = due.filter((node) =>
    remembered.some(({ newInstanceId }) => newInstanceId === instanceIdOf(node)),
  );
  const isPutBack = before.underWay.length === 0;
  const failure =
    (isPutBack ? before.halt?.message : undefined) ??
    failedAgain.map(
      (node) => `${node.name} replaced an unhealthy node. ${describeUnhealthy(unhealthyOfNode(node))}`,
    )[0];
  // Failures are remembered while a new node may still fail too, so that the wait goes on doubling.
  const isOnProbation = Boolean(before.stop?.failures) && remembered.length > 0;
  const stop =
    unhealthy.length + before.underWay.length > 0 || isOnProbation
      ? nextStop(facts, { size: nodes.length, unhealthy: unhealthy.length, failure }, nowMs)
      : undefined;

  const status = { ...before, ...(isPutBack && NOTHING_UNDER_WAY), stop };
  const obstacle = stopFinding(stop, facts, nowMs) ?? rolloutFinding(group, facts.rollouts);
  const starting = obstacle
    ? []
    : due
        .filter((node) => canStart(node, status, nowMs))
        .sort((a, b) => dueAtMs(a, facts) - dueAtMs(b, facts) || byText(a.name, b.name))
        .slice(0, roomIn(status));
  const starts = starting.map((node): Replacement => ({
    ...replacementOf(node, false),
    group,
    pool,
    cause: { reason: 'Unhealthy', message: describeUnhealthy(unhealthyOfNode(node)) },
    drainTimeoutMs: settings.drainTimeoutMs,
  }));

  const recent = [
    // A failure is counted once.
    ...remembered.filter(
      ({ uid, newInstanceId }) =>
        !failedAgain.some((node) => instanceIdOf(node) === newInstanceId) &&
        !starts.some((one) => one.uid === uid),
    ),
    ...starts.map(({ name, uid, instanceId, cause }) => ({
      name,
      uid,
      instanceId,
      message: cause?.message ?? '',
      atMs: nowMs,
    })),
  ].slice(-MAX_RECENT);
  const underWay = [...before.underWay, ...starts];
  const blockers = recordedBlockers(
    obstacle && unhealthy.length > 0 ? [obstacle] : [],
    before.blockers,
    nowMs,
  );
  if (underWay.length + recent.length + blockers.length === 0 && !stop) return undefined;

  const groups =
    group === undefined || before.groups.length > 0
      ? before.groups
      : [{ name: group, version: '', bystanders: [], suspendedRebalancing: false }];
  // A repair has no canary, since it launches what the group or pool launches anyway.
  const waiting =
    blockers.length > 0
      ? unhealthy
          .map(({ uid }) => uid)
          .sort()
          .slice(0, MAX_WAITING)
      : undefined;
  return { ...status, underWay, recent, blockers, waiting, groups, canaryPassed: { atMs: 0, resumedAt: '' } };
}

/** While Mortise could not see the cluster, its nodes may not have seen it either. */
function dueAtMs(node: Node, { settings, watchingSinceMs }: RepairFacts): number {
  return Math.max(unhealthyOfNode(node).sinceMs, watchingSinceMs) + settings.afterMs;
}

function unhealthyOfNode({ unhealthy }: Node): Unhealthy {
  return unhealthy ?? { reason: '', message: '', sinceMs: Infinity };
}

function instanceIdOf({ providerId }: Node): string {
  return parseProviderId(providerId)?.id ?? '';
}

function nextStop(
  { settings, status }: RepairFacts,
  { size, unhealthy, failure }: { size: number; unhealthy: number; failure?: string },
  nowMs: number,
): Stop {
  const { stop: before } = status;
  const failures = (before?.failures ?? 0) + Number(failure !== undefined);
  const untilMs = nowMs + settings.afterMs * 2 ** Math.min(failures, MAX_DOUBLINGS);
  const allowed = settings.maxUnhealthy ? slotsOf(settings.maxUnhealthy, size) : Infinity;
  const areTooManyUnhealthy = before !== undefined && before.untilMs === undefined;

  if (unhealthy > allowed) {
    const message = `${unhealthy} of its ${counted(size, 'node')} are unhealthy, and --max-unhealthy allows ${allowed}. So many at once usually have one cause, which a new machine would not cure.`;
    return { message, sinceMs: areTooManyUnhealthy ? before.sinceMs : nowMs, failures };
  }
  if (failure !== undefined)
    return { message: `A replacement has failed too. ${failure}`, sinceMs: nowMs, untilMs, failures };
  return areTooManyUnhealthy
    ? { ...before, message: 'More of its nodes were unhealthy than --max-unhealthy allows.', untilMs }
    : before;
}

function stopFinding(stop: Stop, { group, pool }: RepairFacts, nowMs: number): Finding | undefined {
  if (!stop || nowMs >= (stop.untilMs ?? Infinity)) return undefined;
  const outlook =
    stop.untilMs === undefined ? '' : ` It goes on at ${formatTimestamp(stop.untilMs)}, one node at a time.`;
  const subject = repairNameOf({ group, pool });
  return {
    kind: 'RepairStopped',
    subject,
    message: `The repair of ${oneLine(subject)} has stopped. ${stop.message}${outlook}`,
    clearsByItself: stop.untilMs !== undefined,
  };
}

export function repairNameOf({ group, pool = '' }: Pick<RepairFacts, 'group' | 'pool'>): string {
  return group === undefined ? `nodepool/${pool}` : `asg/${group}`;
}

/** Two that resize one group could not tell whose a new member is, so the rollout replaces its group's unhealthy nodes itself. */
function rolloutFinding(group: string | undefined, rollouts: readonly NodeRollout[]): Finding | undefined {
  const rival = rollouts.find(
    ({ status }) => status.endedAtMs === undefined && status.groups.some(({ name }) => name === group),
  );
  return rival && overlapFinding(rival);
}

function canStart(node: Node, { underWay, givenBack = [] }: RolloutStatus, nowMs: number): boolean {
  const isTaken = [...underWay, ...givenBack.filter(({ untilMs }) => nowMs < untilMs)].some(
    ({ uid }) => uid === node.uid,
  );
  return !isTaken && !holdOn(node) && node.retire === undefined && isFreeFor('Repair', node);
}

function roomIn({ underWay, halt, stop }: RolloutStatus): number {
  // The last replacement to end restores the group, which a new one must not disturb.
  const isOver = underWay.length > 0 && underWay.every(isEnding);
  return halt || isOver ? 0 : Math.max(0, (stop ? 1 : MAX_AT_ONCE) - underWay.length);
}

/** Whether repair would take this node if no rollout had its group. `fleet` are the nodes of that rollout. */
export function isDueForRepair(
  node: Node,
  fleet: () => readonly Node[],
  settings: RepairSettings | undefined,
  nowMs: number,
): boolean {
  if (!settings || nowMs < unhealthyOfNode(node).sinceMs + settings.afterMs) return false;
  const nodes = fleet();
  const allowed = settings.maxUnhealthy ? slotsOf(settings.maxUnhealthy, nodes.length) : Infinity;
  return nodes.filter(({ unhealthy }) => unhealthy).length <= allowed;
}

/** Whether a repair that has yet to drain its node should go on. */
export function isStillToRepair(
  old: Node,
  { group, surge }: Replacement,
  { stop }: RolloutStatus,
  rollouts: readonly NodeRollout[],
): boolean {
  const areTooManyUnhealthy = stop !== undefined && stop.untilMs === undefined;
  return (
    old.unhealthy !== undefined &&
    !areTooManyUnhealthy &&
    (surge !== undefined || !rolloutFinding(group, rollouts))
  );
}
