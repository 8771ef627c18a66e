// An Auto Scaling group as a rollout sees it: which members are outdated, which one is new, and what a request did.
import type {
  GroupChange,
  GroupRecord,
  LaunchSource,
  Replacement,
  RolloutStatus,
} from '../api/node-rollout.js';
import type { Finding } from '../blockers/blocker.js';
import { oneLine } from '../primitives/text.js';
import { SECOND_MS } from '../primitives/time.js';
import { isEnding, refusal, withGroup, withReplacement } from './replacement.js';

/** A request that has had no effect after this long will have none, since ours time out in half of it. */
export const CHANGE_EXPIRES_MS = 30 * SECOND_MS;

export interface GroupMember {
  id: string;
  zone: string;
  type: string;
  lifecycle: string;
  source: LaunchSource;
}

export interface Group {
  name: string;
  min: number;
  max: number;
  desired: number;
  zones: string[];
  members: GroupMember[];
  suspended: string[];
  hasLoadBalancers: boolean;
  isWeighted: boolean;
  hasWarmPool: boolean;
  /** The EKS managed node group that it belongs to. */
  nodeGroup?: string;
  source: LaunchSource;
  /** By instance type, for the overrides that have a launch template of their own. */
  overrides: Record<string, LaunchSource>;
}

/** What the group would launch now. Versions are numbers, and `imageId` is there if an SSM parameter gives it. */
export type Launch = LaunchSource & { imageId?: string };

export interface Launches {
  usual: Launch;
  overrides: Record<string, Launch>;
}

export function describeLaunch({ templateId = '', version = '', configuration, imageId }: Launch): string {
  return configuration
    ? `launch configuration ${configuration}`
    : `${templateId} version ${version}${imageId ? ` with ${imageId}` : ''}`;
}

export function versionOf({ usual, overrides }: Launches): string {
  return [...new Set([usual, ...Object.values(overrides)].map(describeLaunch))].join(', ');
}

export function isOutdated(
  { type, source }: GroupMember,
  imageId: string | undefined,
  { usual, overrides }: Launches,
): boolean {
  const launch = overrides[type] ?? usual;
  return describeLaunch({ ...source, imageId: launch.imageId && imageId }) !== describeLaunch(launch);
}

/** Whether the member is on a version that `versionOf` has described. `imageId` is that of its instance. */
export function isOnVersion({ source }: GroupMember, imageId: string | undefined, version: string): boolean {
  const launches = version.split(', ');
  return [source, { ...source, imageId }].some((launch) => launches.includes(describeLaunch(launch)));
}

export function commonestSource(members: readonly GroupMember[]): LaunchSource | undefined {
  const counts = new Map<string, number>();
  for (const { source } of members)
    counts.set(describeLaunch(source), (counts.get(describeLaunch(source)) ?? 0) + 1);
  const countOf = ({ source }: GroupMember): number => counts.get(describeLaunch(source)) ?? 0;
  return members.toSorted((a, b) => countOf(b) - countOf(a))[0]?.source;
}

/** Why the group cannot add a node for a rollout just now. */
export function groupRefusal(
  { name, suspended, isWeighted, hasWarmPool }: Group,
  isRefreshing: boolean,
): Finding | undefined {
  const reasons = [
    isRefreshing && 'is in an instance refresh. Let that end, or cancel it',
    ...['Launch', 'Terminate'].map(
      (process) => suspended.includes(process) && `has its ${process} process suspended. Resume that first`,
    ),
    hasWarmPool &&
      'has a warm pool, from which it would take instances of the old version. Delete that first',
    isWeighted &&
      'counts its capacity in weights, so Mortise could not put its size back exactly. Use mortise retire',
  ];
  const reason = reasons.find(Boolean);
  return reason ? refusal(`asg/${name}`, `Auto Scaling group ${oneLine(name)} ${reason}.`) : undefined;
}

/** Whether it counts toward the desired capacity. */
export function isActive(member: GroupMember | undefined): boolean {
  return /^(Pending|InService)/.test(member?.lifecycle ?? '');
}

export function isInStandby(member: GroupMember | undefined): boolean {
  return member?.lifecycle.endsWith('Standby') ?? false;
}

export function memberOf({ members }: Group, id: string | undefined): GroupMember | undefined {
  return members.find((member) => member.id === id);
}

/** Whether AZRebalance would leave the group's members alone. */
export function isBalanced({ zones, members }: Group): boolean {
  const sizes = zones.map(
    (zone) => members.filter((member) => isActive(member) && member.zone === zone).length,
  );
  return Math.max(...sizes) - Math.min(...sizes) <= 1;
}

/** Whether the group has yet to launch something. */
export function isShort({ members, desired }: Group): boolean {
  return members.filter(isActive).length < desired;
}

/** The members that have appeared since launches were asked for, and that no replacement has taken. */
export function newcomersOf(
  group: Group,
  { bystanders }: GroupRecord,
  underWay: readonly Replacement[],
  isMarked: (instanceId: string) => boolean,
): GroupMember[] {
  const known = new Set([
    ...bystanders,
    ...underWay.flatMap(({ instanceId, newInstanceId }) => [instanceId, newInstanceId]),
  ]);
  return group.members.filter((member) => isActive(member) && !known.has(member.id) && !isMarked(member.id));
}

/** An old node that someone deletes early takes its surge with it, and the launch for it is still awaited. */
export function awaitsLaunch(replacement: Replacement): boolean {
  const { surge, askedAtMs, newInstanceId } = replacement;
  const isAsked = askedAtMs !== undefined && !isEnding(replacement);
  return (surge !== undefined || isAsked) && newInstanceId === undefined;
}

/** Whether the group may have launched an instance in place of one of this replacement's, which it has yet to notice. */
export function hasLostMember({ surge, instanceId, newInstanceId }: Replacement, group: Group): boolean {
  const counted = [surge === 'Raised' && instanceId, surge && newInstanceId];
  return counted.some((id) => id && !isActive(memberOf(group, id)));
}

/** A newcomer in the old node's zone can take its volumes. Any other will do, unless it is another node's match. */
export function choosePair(
  own: Replacement,
  newcomers: readonly GroupMember[],
  underWay: readonly Replacement[],
): GroupMember | undefined {
  const rivals = underWay.filter(
    (other) => other.uid !== own.uid && other.group === own.group && awaitsLaunch(other),
  );
  const isWanted = ({ zone }: GroupMember): boolean =>
    rivals.filter((rival) => rival.zone === zone).length >=
    newcomers.filter((other) => other.zone === zone).length;
  return newcomers.find(({ zone }) => zone === own.zone) ?? newcomers.find((member) => !isWanted(member));
}

/** Whether the group shows that a request, whose reply was lost, was carried out. */
export function hasTakenEffect({ action, instanceId, desired }: GroupChange, group: Group): boolean {
  const member = memberOf(group, instanceId);
  switch (action) {
    case 'EnterStandby':
      return isInStandby(member);
    case 'ExitStandby':
      return isActive(member);
    case 'Raise':
      return group.desired > desired;
    case 'Lower':
      return group.desired < desired;
    case 'Shrink':
      return !isActive(member) && group.desired < desired;
  }
}

/** Leaving Standby raises the desired capacity, so from then on the two ways to surge are undone alike. */
const SURGE_AFTER: Record<GroupChange['action'], Replacement['surge']> = {
  EnterStandby: 'Standby',
  ExitStandby: 'Raised',
  Raise: 'Raised',
  Lower: undefined,
  Shrink: undefined,
};

/** The status once it is known whether this request took effect. It is unchanged if someone has settled it already. */
export function settled(
  status: RolloutStatus,
  groupName: string,
  change: GroupChange,
  tookEffect: boolean,
): RolloutStatus {
  const pending = status.groups.find(({ name }) => name === groupName)?.change;
  if (pending?.atMs !== change.atMs || pending.nodeUid !== change.nodeUid) return status;

  const cleared = withGroup(status, groupName, { change: undefined });
  return tookEffect
    ? withReplacement(cleared, change.nodeUid, { surge: SURGE_AFTER[change.action] })
    : cleared;
}

/** The record that makes room for a request, if it would take the desired capacity past the maximum. */
export function widenedFor(
  change: GroupChange,
  group: Group,
  { maxSize }: GroupRecord,
): GroupRecord['maxSize'] {
  if (!needsRoom(change, group)) return maxSize;
  return {
    found: maxSize && isOurMaxSize(group.max, maxSize) ? maxSize.found : group.max,
    raisedTo: change.desired + 1,
  };
}

export function needsRoom({ action, desired }: GroupChange, { max }: Group): boolean {
  return (action === 'Raise' || action === 'ExitStandby') && desired >= max;
}

/** The maximum size to go back to. One that someone else has set since is left, and so is room that an autoscaler has used. */
export function restoredMaxSize({ max, desired }: Group, { maxSize }: GroupRecord): number {
  return maxSize && isOurMaxSize(max, maxSize) ? Math.max(maxSize.found, desired) : max;
}

function isOurMaxSize(max: number, { found, raisedTo }: NonNullable<GroupRecord['maxSize']>): boolean {
  return max >= found && max <= raisedTo;
}

/** The replacement whose raised capacity is given back by terminating this instance. */
export function shrunkBy({ underWay }: RolloutStatus, instanceId: string): Replacement | undefined {
  return underWay.find(
    (one) =>
      one.surge === 'Raised' &&
      (one.step === 'RollingBack' ? one.newInstanceId : one.instanceId) === instanceId,
  );
}
