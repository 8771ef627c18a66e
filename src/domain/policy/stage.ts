// What one stage of a policy has to do now.
import { nodeRolloutSpec, type RolloutSpec } from '../api/node-rollout.js';
import type {
  PolicyPhase,
  PolicySpec,
  PolicyStage,
  Rejection,
  StageStatus,
} from '../api/node-rollout-policy.js';
import type { Finding } from '../blockers/blocker.js';
import { describeImage } from '../node-class/amis.js';
import { counted, shell } from '../primitives/text.js';
import { formatDuration, formatTimestamp, HOUR_MS, SECOND_MS } from '../primitives/time.js';
import { isUpdating, updatingFinding } from '../replacement/node-group.js';
import { msOf } from '../replacement/record.js';
import { refusal } from '../replacement/replacement.js';
import { overlapFinding, withKubelet } from '../rollout/plan.js';
import {
  awaitsApproval,
  describeTarget,
  hasWorkLeft,
  isAborted,
  type NodeRollout,
  type Origin,
} from '../rollout/rollout.js';
import { ageLimitsOf, tightWindowFinding, workMsOf } from './age.js';
import { compareVersions, newestFirst, oldestOf, type StageGroup } from './groups.js';
import { rejectionFinding, rejectionOf, versionOfRollout } from './rejections.js';

/** A rollout that found nothing to take would find nothing again. */
const REST_AFTER_NOTHING_MS = HOUR_MS;
/** EKS does not say whether it has a newer release, so it is asked to update the empty group once in this many reconciles. */
const REFRESHES_AN_UPDATE = 60;

export interface StageFacts {
  spec: PolicySpec;
  stage: PolicyStage;
  groups: readonly StageGroup[];
  before?: StageStatus;
  /** The stage's own rollouts, oldest first, and everyone else's. */
  own: readonly NodeRollout[];
  others: readonly NodeRollout[];
  rejections: readonly Rejection[];
  /** How long the stages before it take to replace their nodes. */
  earlierWorkMs: number;
  refreshMs: number;
  nowMs: number;
}

export interface Start {
  spec: RolloutSpec;
  origin: Origin;
  reason: string;
}

export interface StageDecision {
  status: Omit<StageStatus, 'blockers'>;
  findings: Finding[];
  /** The later stages wait for it. */
  isBusy: boolean;
  workMs: number;
  /** The image that its nodes are meant to be on. */
  imageId?: string;
  start?: Start;
  /** Its rollout that is for a version which the group no longer launches. */
  superseded?: NodeRollout;
  /** The empty node group that EKS is to update, and the Kubernetes version to keep it on. */
  update?: { nodeGroup: string; kubernetesVersion?: string };
}

export function decideStage(facts: StageFacts): StageDecision {
  const { stage, before, own, nowMs } = facts;
  const [newest, other] = newestFirst(facts.groups) as [StageGroup, StageGroup?];
  const older = other && compareVersions(newest, other) > 0 && other.nodes.length > 0 ? other : undefined;
  const nodes = facts.groups.flatMap((group) => group.nodes);
  const outdated = (older?.nodes ?? newest.nodes.filter(({ isOutdated }) => isOutdated)).length;
  const versionSeenAtMs = (before?.version === newest.version ? before.versionSeenAtMs : undefined) ?? nowMs;
  const rejection = rejectionOf(facts.rejections, stage.name, newest, outdated > 0);
  const hold = rejection
    ? rejectionFinding(rejection, subjectOf(newest))
    : outdated > 0
      ? youthOf(facts, newest, versionSeenAtMs)
      : undefined;

  // While the newer of two node groups is held back, the older can still renew its nodes on the version that they have.
  const home = hold && older ? older : newest;
  const homesRejection = home === newest ? rejection : rejectionOf(facts.rejections, stage.name, home, false);
  const homesHold =
    home === newest ? hold : homesRejection && rejectionFinding(homesRejection, subjectOf(home));
  const pace = own.findLast(({ status }) => status.pace?.measured)?.status.pace ?? before?.pace;
  const template = nodeRolloutSpec.parse({ ...facts.spec.template, ...stage.template, target: home.target });
  const workMs = workMsOf(template, nodes.length, pace);
  const age = ageOf(facts, template, home, facts.earlierWorkMs + workMs);

  const isVersionDue = outdated > 0 && !hold;
  const isDue = isVersionDue || age.isDue;
  const unsettled = own.filter((one) => hasWorkLeft(one) || (one.status.halt && !isAborted(one)));
  // A halted move that has put everything back does not hold up a renewal. If it is resumed meanwhile, it waits for the renewal as for any rival.
  const haltedMove = unsettled.find(
    (one) => rejection && older && !hasWorkLeft(one) && versionOfRollout(one) === newest.version,
  );
  const open = unsettled.findLast((one) => one !== haltedMove);
  const obstacle = isDue && !open ? (homesHold ?? obstacleOf(facts)) : undefined;
  const isOverruled = (group: StageGroup): boolean => unsettled.some((one) => isMovingTo(group, one));
  const isRejected =
    (rejection !== undefined && !isOverruled(newest)) || (homesRejection !== undefined && !isOverruled(home));
  const isHalted =
    (open?.status.halt !== undefined && !isAborted(open)) || (isRejected && (isDue || outdated > 0));
  const shownHold = outdated > 0 && !isOverruled(newest) ? hold : undefined;
  const deadEnd =
    shownHold && rejection && older ? noEmptyGroupFinding(facts, newest, older, rejection) : undefined;
  const isSuperseded =
    open !== undefined && !isAborted(open) && isSupersededIn(facts, open, homesHold !== undefined);

  const start = (): Start => ({
    spec: {
      ...template,
      target: isVersionDue && older ? { ...older.target, into: newest.target.nodeGroup } : home.target,
      olderThan: age.olderThan ?? template.olderThan,
      paused: stage.approval || template.paused,
    },
    origin: { stage: stage.name, version: home.version, imageId: home.image?.id, isForAge: !isVersionDue },
    reason: isVersionDue
      ? `${counted(outdated, 'node')} ${outdated > 1 ? 'are' : 'is'} not on ${describeLaunchOf(home)}.`
      : `No node may be older than ${facts.spec.maxNodeAge ?? ''}. The new ones run ${describeLaunchOf(home)}.`,
  });
  return {
    status: {
      name: stage.name,
      phase: isHalted ? 'Halted' : phaseOf(open, isDue),
      version: newest.version,
      image: newest.image && describeImage(newest.image),
      versionSeenAtMs,
      nodes: nodes.length,
      outdated,
      oldestNodeAtMs: oldestOf(nodes),
      rollout: (haltedMove ?? open)?.name,
      pace,
      updateAskedAtMs: before?.updateAskedAtMs,
    },
    findings: [...new Set([shownHold, deadEnd, obstacle, age.finding])].filter((one) => one !== undefined),
    isBusy: isDue || isHalted || open !== undefined,
    workMs,
    imageId: home.image?.id,
    start: isDue && !open && !obstacle ? start() : undefined,
    superseded: isSuperseded ? open : undefined,
    update:
      (open && open.status.endedAtMs === undefined) || (older && !rejection) ? undefined : updateOf(facts),
  };
}

function subjectOf({ target }: StageGroup): string {
  return describeTarget(target);
}

function describeLaunchOf({ image, version, nodeGroup }: StageGroup): string {
  return withKubelet(image ? describeImage(image) : version, nodeGroup);
}

/** A person who resumes a halted rollout overrules the rejection of what its group launches. */
function isMovingTo(group: StageGroup, rollout: NodeRollout): boolean {
  const { nodeGroup, into = nodeGroup } = rollout.spec.target;
  return into === group.target.nodeGroup && !rollout.status.halt && !isAborted(rollout);
}

/** EKS would replace the nodes of a group that it updates, so it is never asked to while both groups have some. */
function noEmptyGroupFinding(
  facts: StageFacts,
  newest: StageGroup,
  older: StageGroup,
  { rollout }: Rejection,
): Finding | undefined {
  const move = facts.own.find(({ name }) => name === rollout);
  // A move that puts things back, or its undo, may yet empty the group.
  const isChanging = (move !== undefined && hasWorkLeft(move)) || obstacleOf(facts) !== undefined;
  if (!facts.stage.followLatest || newest.nodes.length === 0 || isChanging) return undefined;
  const command = move
    ? shell`mortise rollout undo ${rollout}`
    : shell`mortise rollout start ${subjectOf(newest)} --into ${older.target.nodeGroup ?? ''}`;
  return refusal(
    subjectOf(newest),
    `Both node groups have nodes, so followLatest cannot ask EKS for a newer release. To empty ${subjectOf(newest)}, run: ${command}`,
  );
}

function phaseOf(open: NodeRollout | undefined, isDue: boolean): PolicyPhase {
  if (open) return awaitsApproval(open) ? 'AwaitingApproval' : 'Rolling';
  return isDue ? 'Waiting' : 'Fresh';
}

/** An image that EC2 gives no date for is as old as the policy's first sight of its version. */
function youthOf({ spec, nowMs }: StageFacts, group: StageGroup, seenAtMs: number): Finding | undefined {
  const untilMs = (group.image?.createdAtMs ?? seenAtMs) + msOf(spec.minImageAge ?? '0');
  if (!spec.minImageAge || nowMs >= untilMs) return undefined;
  const message = `minImageAge keeps the stage off ${group.image ? describeImage(group.image) : group.version} until ${formatTimestamp(untilMs)}.`;
  return { kind: 'ImageTooYoung', subject: subjectOf(group), message, clearsByItself: true };
}

function ageOf(
  { spec, refreshMs, nowMs }: StageFacts,
  { window }: RolloutSpec,
  group: StageGroup,
  workMs: number,
): { isDue: boolean; olderThan?: string; finding?: Finding } {
  if (spec.maxNodeAge === undefined) return { isDue: false };
  const [maxAgeMs, minImageAgeMs] = [msOf(spec.maxNodeAge), msOf(spec.minImageAge ?? '0')];
  const ageing = { maxAgeMs, minImageAgeMs, window, workMs, refreshMs, nowMs };
  const { dueAtAgeMs, olderThanMs } = ageLimitsOf(ageing);
  return {
    // A rollout's creation time is whole seconds, and the node has to be old enough by that.
    isDue: nowMs - (oldestOf(group.nodes) ?? nowMs) >= dueAtAgeMs + 2 * SECOND_MS,
    olderThan: formatDuration(olderThanMs),
    finding: tightWindowFinding(ageing, group.nodes.length, subjectOf(group)),
  };
}

function obstacleOf({ groups, own, others, nowMs }: StageFacts): Finding | undefined {
  const updating = groups.find(({ nodeGroup }) => isUpdating(nodeGroup))?.nodeGroup;
  if (updating) return updatingFinding(updating.name);

  const takes = ({ spec: { target }, status }: NodeRollout, group: StageGroup): boolean =>
    [...status.groups, ...status.pools].some(({ name }) => name === group.recordedAs) ||
    describeTarget({ ...target, into: undefined }) === subjectOf(group);
  const rival = others.find(
    (one) => one.status.endedAtMs === undefined && groups.some((group) => takes(one, group)),
  );
  if (rival) return overlapFinding(rival);

  const last = own.at(-1);
  const untilMs = (last?.status.endedAtMs ?? 0) + REST_AFTER_NOTHING_MS;
  if (last?.status.phase !== 'Complete' || last.status.replaced > 0 || nowMs >= untilMs) return undefined;
  const message = `Rollout ${last.name} found no node to take, so the next starts at ${formatTimestamp(untilMs)}.`;
  return { kind: 'RolloutRefused', subject: `noderollout/${last.name}`, message, clearsByItself: true };
}

/**
 * A halted rollout makes way once its group launches something else, or nothing is held against its version. One that has yet to be planned would take whatever
 * the group launches by then, and one that waits for approval must not be approved for a version that has gone.
 */
function isSupersededIn({ groups, rejections }: StageFacts, open: NodeRollout, isHeld: boolean): boolean {
  const { halt, endedAtMs, plannedAtMs } = open.status;
  const isOutOfDate = !groups.some(({ version }) => version === versionOfRollout(open));
  if (halt)
    return (
      endedAtMs !== undefined && (isOutOfDate || !rejections.some(({ rollout }) => rollout === open.name))
    );
  return isOutOfDate && (awaitsApproval(open) || (plannedAtMs === undefined && isHeld));
}

/** A newer release that waits to be moved to is left as it is, or frequent releases would keep each other too young. */
function updateOf({ stage, groups, before, refreshMs, nowMs }: StageFacts): StageDecision['update'] {
  const [empty, used] = [groups.find(({ isEmpty }) => isEmpty), groups.find(({ isEmpty }) => !isEmpty)];
  const isDue = nowMs >= (before?.updateAskedAtMs ?? 0) + REFRESHES_AN_UPDATE * refreshMs;
  if (!stage.followLatest || !isDue || !used || empty?.nodeGroup?.status !== 'ACTIVE') return undefined;
  return {
    nodeGroup: empty.nodeGroup.name,
    kubernetesVersion: newestFirst(groups)[0]?.nodeGroup?.kubernetesVersion,
  };
}
