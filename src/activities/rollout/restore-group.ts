// Gives back what a rollout or a repair has borrowed of an Auto Scaling group.
import type { GroupRecord } from '../../domain/api/node-rollout.js';
import { type Group, restoredMaxSize } from '../../domain/replacement/group.js';
import { withGroup } from '../../domain/replacement/replacement.js';
import type { Scope } from './scope.js';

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
