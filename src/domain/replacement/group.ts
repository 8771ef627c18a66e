// An Auto Scaling group as a rollout sees it: which members are outdated, and which one is new.
import type { GroupRecord, LaunchSource, Replacement, RolloutStatus } from '../api/node-rollout.js';
import type { Finding } from '../blockers/blocker.js';
import { oneLine } from '../primitives/text.js';
import { isEnding, refusal } from './replacement.js';

export interface GroupMember {
  id: string;
  zone: string;
  type: string;
  lifecycle: string;
  /** A scale-in passes it over. */
  isProtected: boolean;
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
  /** The target groups and the classic load balancers that are attached to it. */
  loadBalancers: string[];
  isWeighted: boolean;
  hasWarmPool: boolean;
  /** The EKS managed node group that it belongs to. */
  nodeGroup?: string;
  source: LaunchSource;
  /** The overrides that have a launch template of their own, by instance type or by `attributeKey`. */
  overrides: Record<string, LaunchSource>;
}

/** What the group would launch now. Versions are numbers, and `imageId` is there if an SSM parameter gives it. */
export interface Launch extends LaunchSource {
  imageId?: string;
  /** The image, however the template gives it. */
  amiId?: string;
}

export interface Launches {
  usual: Launch;
  overrides: Record<string, Launch>;
}

/** An override that asks for attributes names no instance type, so it is known by its place in the list. */
export function attributeKey(index: number): string {
  return `*${index}`;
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
  const byAttributes = Object.entries(overrides).flatMap(([key, launch]) =>
    key.startsWith('*') ? launch : [],
  );
  const candidates = overrides[type] ? [overrides[type]] : [usual, ...byAttributes];
  return !candidates.some(
    (launch) => describeLaunch({ ...source, imageId: launch.imageId && imageId }) === describeLaunch(launch),
  );
}

/** Whether the member is on a version that `versionOf` has described. `imageId` is that of its instance. */
export function isOnVersion({ source }: GroupMember, imageId: string | undefined, version: string): boolean {
  const launches = version.split(', ');
  return [source, { ...source, imageId }].some((launch) => launches.includes(describeLaunch(launch)));
}

/** A member that was attached, or whose launch configuration has been deleted, has no source to go back to. */
export function commonestSource(all: readonly GroupMember[]): LaunchSource | undefined {
  const members = all.filter(({ source }) => source.templateId ?? source.configuration);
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

/** A group refuses to end a member that is not in service yet. */
export function isPending(member: GroupMember | undefined): boolean {
  return member?.lifecycle.startsWith('Pending') ?? false;
}

export function isInStandby(member: GroupMember | undefined): boolean {
  return member?.lifecycle.endsWith('Standby') ?? false;
}

export function memberOf({ members }: Group, id: string | undefined): GroupMember | undefined {
  return members.find((member) => member.id === id);
}

/** Whether the group has yet to launch something. */
export function isShort({ members, desired }: Group): boolean {
  return members.filter(isActive).length < desired;
}

/** How many more members it has than it wants. A launch that is asked for would only make up for one of these. */
export function surplusOf({ members, desired }: Group): number {
  return Math.max(0, members.filter(isActive).length - desired);
}

export function groupRecordIn({ status }: { status: RolloutStatus }, name: string): GroupRecord {
  const record = status.groups.find((one) => one.name === name);
  if (!record) throw new Error(`The rollout's status has no record of Auto Scaling group ${name}.`);
  return record;
}

/** The group that a replacement's old node is in. In a move, that is not the one that launches its new node. */
export function oldGroupOf({ groups }: RolloutStatus, { group, isInPlace }: Replacement): string | undefined {
  return isInPlace ? group : (groups.find(({ name }) => name === group)?.from ?? group);
}

/** Whether the instance is already in the group that a move fills. */
export function hasMoved({ groups }: RolloutStatus, instanceId: string): boolean {
  return groups.some(({ from, upToDate }) => from !== undefined && upToDate?.includes(instanceId));
}

/** The replacements that have an old or a new node in the group. */
export function underWayIn(status: RolloutStatus, name: string): Replacement[] {
  return status.underWay.filter((one) => one.group === name || oldGroupOf(status, one) === name);
}

export function instancesOf({ instanceId, newInstanceId, misplaced = [] }: Replacement): string[] {
  return [instanceId, newInstanceId ?? [], misplaced].flat();
}

/** The members that have appeared since launches were asked for, and that no replacement has taken. */
export function newcomersOf(
  group: Group,
  { bystanders }: GroupRecord,
  underWay: readonly Replacement[],
  isMarked: (instanceId: string) => boolean,
): GroupMember[] {
  const known = new Set([...bystanders, ...underWay.flatMap(instancesOf)]);
  return group.members.filter((member) => isActive(member) && !known.has(member.id) && !isMarked(member.id));
}

/** An old node that someone deletes early takes its surge with it, and the launch for it is still awaited. */
export function awaitsLaunch(replacement: Replacement): boolean {
  const { surge, askedAtMs, newInstanceId } = replacement;
  const isAsked = askedAtMs !== undefined && !isEnding(replacement);
  return (surge !== undefined || isAsked) && newInstanceId === undefined;
}

/** Whether the group may have launched an instance in place of one of this replacement's, which it has yet to notice. */
export function hasLostMember(status: RolloutStatus, replacement: Replacement, group: Group): boolean {
  const { surge, instanceId, newInstanceId, misplaced = [] } = replacement;
  const counted = [
    oldGroupOf(status, replacement) === group.name && surge === 'Raised' && instanceId,
    ...(replacement.group === group.name ? [surge && newInstanceId, ...misplaced] : []),
  ];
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
