// Gives back what a rollout or a repair has borrowed of an Auto Scaling group.
import type { GroupRecord } from '../../../domain/api/node-rollout.js';
import { idleGroups } from '../../../domain/judge/borrowing.js';
import { type Group, isBalanced, restoredMaxSize } from '../../../domain/replacement/group.js';
import { withGroup } from '../../../domain/replacement/replacement.js';
import { syncOldTaints } from '../judging.js';
import { RolloutScope, type Scope } from '../scope.js';

/** Each of these is safe to repeat, so the record is erased only afterwards. */
export async function restoreGroup(
  scope: Scope,
  record: GroupRecord,
  mayRebalance: (group: Group) => boolean = () => true,
): Promise<void> {
  const { groupCapacity } = scope.services;
  const { name, maxSize, suspendedRebalancing } = record;
  const group = (maxSize ?? suspendedRebalancing) ? await groupCapacity.read(name) : undefined;
  if (group && restoredMaxSize(group, record) !== group.max)
    await groupCapacity.setMaxSize(name, restoredMaxSize(group, record));
  const staysSuspended = group !== undefined && suspendedRebalancing && !mayRebalance(group);
  if (group && suspendedRebalancing && !staysSuspended) await groupCapacity.resumeRebalancing(name);
  await scope.update(({ status }) =>
    withGroup(status, name, { maxSize: undefined, suspendedRebalancing: staysSuspended, bystanders: [] }),
  );
}

/** While a group is uneven, AZRebalance would end a member with no drain, so that stays suspended until the end. */
export async function giveBack(scope: RolloutScope, isResting: boolean): Promise<void> {
  await syncOldTaints(scope);
  for (const record of idleGroups(scope.rollout))
    if (record.maxSize ?? (isResting && !scope.unevenGroups.has(record.name)))
      await restoreGroup(scope, record, (group) => {
        if (!isBalanced(group)) scope.unevenGroups.add(record.name);
        return isResting && isBalanced(group);
      });
}
