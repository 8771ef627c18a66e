// What a replacement borrows of a group besides its capacity. Each thing is recorded first, so that it is always put back.
import { AwsError } from '../../../clients/aws/call.js';
import { isStale, widened } from '../../../domain/replacement/capacity.js';
import { type Group, groupRecordIn, memberOf } from '../../../domain/replacement/group.js';
import { isUpdating } from '../../../domain/replacement/node-group.js';
import { limitsOf, withGroup } from '../../../domain/replacement/replacement.js';
import type { Services } from '../../shared/services.js';
import type { Scope } from '../shared/scope.js';

export type GroupScope = Pick<Scope, 'update' | 'rollout'> & {
  services: Pick<Services, 'groupCapacity' | 'nodeGroups' | 'clock'>;
};

/** Resolves to undefined if the group has gone, and to `stale` if it does not show the last change yet. */
export async function readCurrent(scope: GroupScope, name: string): Promise<Group | 'stale' | undefined> {
  const group = await scope.services.groupCapacity.read(name);
  return group && isStale(group, groupRecordIn(scope.rollout, name), scope.services.clock.now())
    ? 'stale'
    : group;
}

/** While a group is uneven, AZRebalance ends members of its own choice, with no drain. */
export async function suspendRebalancing(
  scope: GroupScope,
  { name, zones, suspended }: Group,
): Promise<void> {
  if (zones.length < 2 || suspended.includes('AZRebalance')) return;
  await scope.update(({ status }) => withGroup(status, name, { suspendedRebalancing: true }));
  await scope.services.groupCapacity.suspendRebalancing(name);
}

/** If anyone lowered a raised desired capacity, the group would end its oldest member with no drain. */
export async function protectMembers(scope: GroupScope, group: Group): Promise<void> {
  const ids = group.members.flatMap(({ id, lifecycle, isProtected }) =>
    ['InService', 'Standby'].includes(lifecycle) && !isProtected ? id : [],
  );
  if (ids.length === 0) return;
  await scope.update((set) => {
    const earlier =
      groupRecordIn(set, group.name).protectedMembers?.filter((id) => memberOf(group, id)) ?? [];
    return withGroup(set.status, group.name, { protectedMembers: [...new Set([...earlier, ...ids])] });
  });
  await scope.services.groupCapacity.setProtection(group.name, ids, true);
}

/** A replacement that has its capacity already, or is going back, is safer going on than waiting for a permission. */
export async function unlessDenied(write: Promise<void>): Promise<void> {
  try {
    await write;
  } catch (error) {
    if (!(error instanceof AwsError) || error.failure.kind !== 'denied') throw error;
  }
}

/** Each update of a managed node group takes a while, so one makes room for all the raises that can follow. */
export async function raiseMaximum(scope: GroupScope, group: Group, desired: number): Promise<void> {
  const { settings, status } = scope.rollout;
  const record = groupRecordIn(scope.rollout, group.name);
  const atOnce = record.from === undefined ? limitsOf(settings, status.total).underWay : Infinity;
  const max = desired + Math.max(1, Math.min(atOnce, status.remaining));
  await askEks(scope, group, { max }, { maxSize: widened(group, record, max) });
}

export async function lowerMinimum(scope: GroupScope, group: Group): Promise<void> {
  await askEks(scope, group, { min: 0 }, { foundMinSize: group.min });
}

/** Asks EKS for other limits, unless it is busy. They are in force once the Auto Scaling group shows them. */
export async function askEks(
  scope: GroupScope,
  { name, nodeGroup = '' }: Group,
  limits: Partial<Pick<Group, 'min' | 'max'>>,
  borrowed: Parameters<typeof withGroup>[2] = {},
): Promise<void> {
  const { nodeGroups, clock } = scope.services;
  if (isUpdating(await nodeGroups.read(nodeGroup))) return;
  await scope.update(({ status }) => withGroup(status, name, { limitsAskedAtMs: clock.now(), ...borrowed }));
  await nodeGroups.setLimits(nodeGroup, limits);
}
