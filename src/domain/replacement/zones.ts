// A group chooses the zone of each launch: one with the fewest members, and AWS documents no tie-break.
import type { Replacement, RolloutStatus } from '../api/node-rollout.js';
import { type Group, type GroupMember, isActive, isShort, memberOf } from './group.js';
import { isGoingBack } from './replacement.js';

function sizesOf({ zones }: Group, members: readonly GroupMember[]): Map<string, number> {
  return new Map(zones.map((zone) => [zone, members.filter((member) => member.zone === zone).length]));
}

/** Whether AZRebalance would leave the group's members alone. */
export function isBalanced(group: Group): boolean {
  const sizes = [...sizesOf(group, group.members.filter(isActive)).values()];
  return Math.max(...sizes) - Math.min(...sizes) <= 1;
}

/** The members that AZRebalance would choose from, if it would act. */
export function membersOfFullestZone(group: Group): GroupMember[] {
  const active = group.members.filter(isActive);
  const sizes = sizesOf(group, active);
  return isBalanced(group)
    ? []
    : active.filter(({ zone }) => sizes.get(zone) === Math.max(...sizes.values()));
}

/** Whether the new node's zone would end with two more members than the old node's. */
export function wouldUnbalance({ underWay }: RolloutStatus, own: Replacement, group: Group): boolean {
  const leaving = new Set(
    underWay.flatMap((one) => [
      isGoingBack(one) ? one.newInstanceId : one.instanceId,
      ...(one.misplaced ?? []),
    ]),
  );
  const sizes = sizesOf(
    group,
    group.members.filter((member) => isActive(member) && !leaving.has(member.id)),
  );
  const ofNew = sizes.get(memberOf(group, own.newInstanceId)?.zone ?? '') ?? 0;
  // A launch that is still to come goes to the emptiest zone.
  return !isShort(group) && ofNew > (sizes.get(own.zone) ?? Infinity) + 1;
}

/** In an even group, the other zones take at most two launches each before this one has the fewest members. */
export function mayTryForZone({ zone, misplaced = [] }: Replacement, { zones }: Group): boolean {
  return zones.includes(zone) && misplaced.length < 2 * (zones.length - 1);
}
