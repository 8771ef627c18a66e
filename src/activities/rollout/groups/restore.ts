// Gives back what a rollout or a repair has borrowed of an Auto Scaling group.
import type { GroupRecord } from '../../../domain/api/node-rollout.js';
import type { Finding } from '../../../domain/blockers/blocker.js';
import { idleGroups } from '../../../domain/judge/borrowing.js';
import { oneLine } from '../../../domain/primitives/text.js';
import { CONSISTENT_AFTER_MS, hasBorrowed, restoredLimits } from '../../../domain/replacement/capacity.js';
import { type Group, isActive, isInStandby, isShort, surplusOf } from '../../../domain/replacement/group.js';
import { isUpdating, updatingFinding } from '../../../domain/replacement/node-group.js';
import { withGroup } from '../../../domain/replacement/replacement.js';
import { isBalanced } from '../../../domain/replacement/zones.js';
import { waitingAmong } from '../../../domain/rollout/order.js';
import { syncOldTaints } from '../shared/judging.js';
import type { RolloutScope, Scope } from '../shared/scope.js';
import { askEks, readCurrent } from './borrow.js';

export const RESTORE_POLL_MS = 1000;

/** Resolves to what it has to wait for, if anything. Each write is safe to repeat, so its record is erased only afterwards. */
export async function restoreGroup(
  scope: Scope,
  record: GroupRecord,
  mayRebalance: (group: Group) => boolean = () => true,
): Promise<Finding | undefined> {
  const { groupCapacity } = scope.services;
  const { name, suspendedRebalancing } = record;
  const group = hasBorrowed(record) ? await readCurrent(scope, name) : undefined;
  if (group === 'stale') return surplusFinding(name);
  // EKS lowers a maximum a while later, and with it any desired capacity that has risen meanwhile. So protection goes last.
  const unsettled =
    group && ((await restoreLimits(scope, record, group)) ?? (await unprotect(scope, record, group)));
  if (unsettled) return unsettled;

  const staysSuspended = group !== undefined && suspendedRebalancing && !mayRebalance(group);
  if (group && suspendedRebalancing && !staysSuspended) await groupCapacity.resumeRebalancing(name);
  await scope.update(({ status }) =>
    withGroup(status, name, { ...NOTHING_BORROWED, suspendedRebalancing: staysSuspended, bystanders: [] }),
  );
  return undefined;
}

const NOTHING_BORROWED = {
  protectedMembers: undefined,
  revertedRaises: undefined,
  maxSize: undefined,
  foundMinSize: undefined,
  limitsAskedAtMs: undefined,
};

/** A launch that was called off too late still arrives. The group has to end that instance, and not its oldest member. */
export async function unprotect(
  scope: Scope,
  record: GroupRecord,
  group: Group,
): Promise<Finding | undefined> {
  const { groupCapacity } = scope.services;
  const { name, protectedMembers } = record;
  if (!protectedMembers) return undefined;

  const active = group.members.filter(isActive);
  const pending = active.filter(({ lifecycle }) => lifecycle !== 'InService');
  const isSettling =
    // Auto Scaling changes no protection of a member that is on its way back from Standby.
    pending.some(({ id }) => protectedMembers.includes(id)) ||
    (surplusOf(group) > 0 && active.some(({ isProtected }) => !isProtected)) ||
    (!isShort(group) && (await groupCapacity.launchesUnderWay(name)) > pending.length);
  if (isSettling) return surplusFinding(name);

  const members = group.members.filter((member) => isActive(member) || isInStandby(member));
  const ids = members.flatMap(({ id }) => (protectedMembers.includes(id) ? id : []));
  await groupCapacity.setProtection(name, ids, false);
  await scope.update(({ status }) => withGroup(status, name, { protectedMembers: undefined }));
  return undefined;
}

export function surplusFinding(name: string): Finding {
  const message = `Waiting for Auto Scaling group ${oneLine(name)} to come down to its desired capacity.`;
  return { kind: 'GroupChanging', subject: `asg/${name}`, message, clearsByItself: true };
}

async function restoreLimits(scope: Scope, record: GroupRecord, group: Group): Promise<Finding | undefined> {
  const { groupCapacity, nodeGroups } = scope.services;
  const { name, nodeGroup } = group;
  if (nodeGroup === undefined) {
    const { max } = restoredLimits(group, record);
    if (max !== group.max) await groupCapacity.setMaxSize(name, max);
    return undefined;
  }

  if (record.limitsAskedAtMs === undefined) return undefined;
  // An update of ours that has yet to show would take effect after its record has gone, so the limits are read last.
  if (isUpdating(await nodeGroups.read(nodeGroup))) return updatingFinding(nodeGroup);
  const now = (await readCurrent(scope, name)) ?? group;
  if (now === 'stale') return surplusFinding(name);
  const limits = restoredLimits(now, record);
  const isRestored = limits.min === now.min && limits.max === now.max;
  if (isRestored && scope.nowMs >= record.limitsAskedAtMs + CONSISTENT_AFTER_MS) return undefined;
  // The borrowed limits have shown, so no earlier update is still to come.
  if (!isRestored) await askEks(scope, now, limits, { limitsAskedAtMs: 0 });
  return updatingFinding(nodeGroup);
}

/**
 * Between two nodes, only a raised maximum that is quick to raise again is given back. While a group is uneven,
 * AZRebalance would end a member with no drain, so that stays suspended until the end. It resolves to whether all is done.
 */
export async function giveBack(scope: RolloutScope, { isResting }: { isResting: boolean }): Promise<boolean> {
  await syncOldTaints(scope);
  const waiting = waitingAmong(scope.markedNodes, scope.rollout.status.underWay);
  let isDone = true;
  for (const record of idleGroups(scope.rollout)) {
    const { name, into = name, nodeGroup, maxSize } = record;
    const hasMoreThanRebalancing = hasBorrowed({ ...record, suspendedRebalancing: false });
    if (!isResting && waiting.some(({ rollout }) => rollout?.group === into)) {
      if (maxSize && !nodeGroup) await restoreMaximum(scope, record);
    } else if (hasMoreThanRebalancing || (isResting && !scope.unevenGroups.has(name))) {
      const unsettled = await restoreGroup(scope, record, (group) => {
        if (!isBalanced(group)) scope.unevenGroups.add(name);
        return isResting && isBalanced(group);
      });
      isDone &&= !unsettled;
    }
  }
  return isDone;
}

async function restoreMaximum(scope: Scope, record: GroupRecord): Promise<void> {
  const group = await readCurrent(scope, record.name);
  if (group === 'stale') return;
  if (group) await restoreLimits(scope, record, group);
  await scope.update(({ status }) => withGroup(status, record.name, { maxSize: undefined }));
}
