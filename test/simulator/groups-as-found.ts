// Whether each Auto Scaling group has ended as its owners want it. Like the checker, this shares no code with src.
import { activeIn, membersOf } from './world/groups.js';

/** Returns a clause for each difference. */
export function differencesInGroups(world, phase) {
  const groups = [...world.groups.values()].filter(({ isPool }) => !isPool);
  return groups.flatMap((group) => {
    const { name, found, desired, min, max, suspended, into, from, slack } = group;
    // In a move, the two groups share one size.
    const sharing = [group, world.groups.get(into) ?? []].flat();
    const sum = (of) => sharing.reduce((total, one) => total + of(one), 0);
    const extra = sum((one) => one.desired - one.found.desired);
    const isResized = !from && (extra > sum((one) => one.slack.up) || -extra > sum((one) => one.slack.down));
    const members = membersOf(world, group).filter(({ lifecycle }) => lifecycle !== 'Terminating');
    const isSettled = activeIn(world, group).length === desired;
    const isMaxRight =
      max >= Math.max(found.max, desired) && max <= Math.max(found.max, desired + slack.down) + slack.up;
    return [
      isResized && `${name} is ${extra} away from the desired capacity of ${found.desired}`,
      !isMaxRight && `${name} has the maximum size ${max}, and not ${found.max}`,
      min !== Math.min(found.min, desired) && `${name} has the minimum size ${min}, and not ${found.min}`,
      into && phase === 'Complete' && desired > 0 && `${name} is not empty`,
      suspended.length > 0 && `${name} has a suspended process`,
      members.some(({ isProtected }) => isProtected) && `${name} has a protected member`,
      isSettled &&
        members.some(({ lifecycle, isParked }) => lifecycle === 'Standby' && !isParked) &&
        `${name} has a member in Standby`,
    ].filter(Boolean);
  });
}
