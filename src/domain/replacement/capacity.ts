// The accounts of a group's desired capacity and limits, which an autoscaler or Terraform may write at any time too.
import type { GroupChange, GroupRecord, Replacement, RolloutStatus } from '../api/node-rollout.js';
import { SECOND_MS } from '../primitives/time.js';
import {
  type Group,
  groupRecordIn,
  instancesOf,
  isActive,
  isInStandby,
  isPending,
  memberOf,
  oldGroupOf,
  underWayIn,
} from './group.js';
import { isGoingBack, withGroup, withReplacement } from './replacement.js';

/** A request that has had no effect after this long will have none, since ours time out in half of it. */
export const CHANGE_EXPIRES_MS = 30 * SECOND_MS;

/** Auto Scaling's and EKS's reads may lag behind a change for a moment. */
export const CONSISTENT_AFTER_MS = 10 * SECOND_MS;

/** Whether the group shows that a request, whose reply was lost, was carried out. */
export function hasTakenEffect(
  { action, instanceId, desired }: GroupChange,
  group: Group,
  { lowersDesired }: { lowersDesired: boolean },
): boolean {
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
      return !isActive(member) && (!lowersDesired || group.desired < desired);
  }
}

/** Whether terminating a member has to give a raise back. */
export function lowersDesired({ revertedRaises = 0 }: GroupRecord): boolean {
  return revertedRaises === 0;
}

/** A new desired capacity is written as a number, so one that came from a stale read would add or end a machine. */
export function isStale(group: Group, { lastChange }: GroupRecord, nowMs: number): boolean {
  return (
    lastChange !== undefined &&
    nowMs < lastChange.atMs + CONSISTENT_AFTER_MS &&
    !hasTakenEffect(lastChange, group, { lowersDesired: false })
  );
}

/** How many of the group's members are there for Mortise's sake. The raises of the group that is moved into are for good. */
export function raisesIn(status: RolloutStatus, name: string): number {
  const raises = underWayIn(status, name).map(
    ({ surge, group, misplaced = [] }) =>
      Number(surge === 'Raised') + (group === name ? misplaced.length : 0),
  );
  const moved = groupRecordIn({ status }, name).from === undefined ? 0 : status.replaced;
  return raises.reduce((sum, count) => sum + count, moved);
}

/**
 * Protection keeps the members in place when someone writes an earlier size back, so they then outnumber the desired
 * capacity. The count is remembered, because a member that dies afterwards would hide it.
 */
export function revertedRaisesIn(status: RolloutStatus, group: Group): number {
  const { revertedRaises = 0, lastChange } = groupRecordIn({ status }, group.name);
  const known = new Set(status.underWay.flatMap(instancesOf));
  // A member that is not in service yet cannot be protected.
  const staying = group.members.filter(
    (member) => isActive(member) && (member.isProtected || isPending(member) || known.has(member.id)),
  );
  // A lower maximum size pulls the desired capacity down with it, which shows even if a member has been lost meanwhile.
  const pulledDown = lastChange?.action === 'Raise' ? lastChange.desired + 1 - group.max : 0;
  const reverted = Math.max(revertedRaises, staying.length - group.desired, pulledDown);
  return Math.min(raisesIn(status, group.name), reverted);
}

/** The status without a raise that has no instance, and that someone else has taken back. */
export function withRaiseWithdrawn(status: RolloutStatus, name: string, uid: string): RolloutStatus {
  const after = withReplacement(status, uid, { surge: undefined });
  return withGroup(after, name, { revertedRaises: oneFewerReverted(groupRecordIn({ status }, name)) });
}

function oneFewerReverted({ revertedRaises = 0 }: GroupRecord): number | undefined {
  return revertedRaises > 1 ? revertedRaises - 1 : undefined;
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
  const record = status.groups.find(({ name }) => name === groupName);
  if (record?.change?.atMs !== change.atMs || record.change.nodeUid !== change.nodeUid) return status;
  if (!tookEffect) return withGroup(status, groupName, { change: undefined });

  const after = withGroup(status, groupName, {
    change: undefined,
    lastChange: change,
    ...(change.action === 'Raise' && { revertedRaises: undefined }),
    ...(change.action === 'Shrink' && { revertedRaises: oneFewerReverted(record) }),
  });
  const own = status.underWay.find(({ uid }) => uid === change.nodeUid);
  return own ? withReplacement(after, own.uid, effectOn(own, change)) : after;
}

/** A raise that names the new instance asks for another in its place. */
function effectOn(own: Replacement, { action, instanceId, atMs }: GroupChange): Partial<Replacement> {
  if (action !== 'Raise' || instanceId === own.instanceId) return { surge: SURGE_AFTER[action] };
  return {
    misplaced: [...(own.misplaced ?? []), instanceId],
    newInstanceId: own.newInstanceId === instanceId ? undefined : own.newInstanceId,
    askedAtMs: atMs,
    joinClock: undefined,
    joinedAtMs: undefined,
    unfitSinceMs: undefined,
  };
}

export function needsRoom({ action, desired }: GroupChange, { max }: Group): boolean {
  return (action === 'Raise' || action === 'ExitStandby') && desired >= max;
}

/** The record of a maximum size that is raised to `raisedTo`. */
export function widened({ max }: Group, { maxSize }: GroupRecord, raisedTo: number): GroupRecord['maxSize'] {
  return { found: maxSize && isOurMaxSize(max, maxSize) ? maxSize.found : max, raisedTo };
}

/** The limits to go back to. One that someone else has set since is left, and neither may change the desired capacity. */
export function restoredLimits(
  { min, max, desired }: Group,
  { maxSize, foundMinSize }: GroupRecord,
): Pick<Group, 'min' | 'max'> {
  return {
    min: foundMinSize !== undefined && min === 0 ? Math.min(foundMinSize, desired) : min,
    max: maxSize && isOurMaxSize(max, maxSize) ? Math.max(maxSize.found, desired) : max,
  };
}

function isOurMaxSize(max: number, { found, raisedTo }: NonNullable<GroupRecord['maxSize']>): boolean {
  return max >= found && max <= raisedTo;
}

/** Whether the group has anything that Mortise has yet to put back. */
export function hasBorrowed(record: GroupRecord): boolean {
  const { maxSize, foundMinSize, protectedMembers, suspendedRebalancing } = record;
  return (maxSize ?? foundMinSize ?? protectedMembers) !== undefined || suspendedRebalancing;
}

/** The replacement whose raised capacity is given back by terminating this instance, and the group that has the instance. */
export function shrunkBy(
  status: RolloutStatus,
  instanceId: string,
): { uid: string; group?: string } | undefined {
  const own = status.underWay.find(
    (one) => one.surge === 'Raised' && (isGoingBack(one) ? one.newInstanceId : one.instanceId) === instanceId,
  );
  return own && { uid: own.uid, group: isGoingBack(own) ? own.group : oldGroupOf(status, own) };
}
