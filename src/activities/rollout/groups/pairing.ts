// Which of a group's members is the one that was launched for a replacement. Counts add up by accident, so it goes by identity.
import { restartJoinClock } from '../../../domain/judge/joining.js';
import { allFinished } from '../../../domain/primitives/all-finished.js';
import { MINUTE_MS } from '../../../domain/primitives/time.js';
import {
  awaitsLaunch,
  choosePair,
  type Group,
  type GroupMember,
  groupRecordIn,
  hasLostMember,
  instancesOf,
  isActive,
  memberOf,
  newcomersOf,
  underWayIn,
} from '../../../domain/replacement/group.js';
import { type ReplacementSet, withGroup, withReplacement } from '../../../domain/replacement/replacement.js';
import type { ReplacementScope } from '../shared/scope.js';

/** EC2 dates a launch by its own clock. */
const MAX_CLOCK_SKEW_MS = 5 * MINUTE_MS;

/** Records the members that Mortise did not launch: all that are there while none of its launches is awaited. */
export async function noteOtherMembers(scope: ReplacementScope, group: Group): Promise<void> {
  const isAwaiting = ({ status }: ReplacementSet): boolean =>
    groupRecordIn({ status }, group.name).change !== undefined ||
    underWayIn(status, group.name).some(
      (one) => (one.group === group.name && awaitsLaunch(one)) || hasLostMember(status, one, group),
    );
  if (isAwaiting(scope.rollout)) return;

  // A member that someone has put in Standby counts too, since it may come back at any time.
  const ours = new Set(scope.rollout.status.underWay.flatMap(instancesOf));
  const bystanders = group.members.flatMap(({ id }) => (ours.has(id) || isMarked(scope, id) ? [] : id));
  await scope.update((set) =>
    isAwaiting(set) ? set.status : withGroup(set.status, group.name, { bystanders }),
  );
}

function isMarked(scope: ReplacementScope, instanceId: string): boolean {
  return scope.services.cache
    .nodesOn(instanceId)
    .some((node) => scope.hasMarked(node) && node.rollout.role !== 'suspect');
}

export function newcomersIn(scope: ReplacementScope, group: Group, set = scope.rollout): GroupMember[] {
  return newcomersOf(group, groupRecordIn(set, group.name), set.status.underWay, (id) => isMarked(scope, id));
}

/** Takes a newcomer for this replacement, if there is one. */
export async function pair(scope: ReplacementScope, group: Group): Promise<void> {
  const attached = await attachedAmong(scope, newcomersIn(scope, group));
  await scope.update((set) => {
    const bystanders = [...groupRecordIn(set, group.name).bystanders, ...attached];
    const status = attached.length > 0 ? withGroup(set.status, group.name, { bystanders }) : set.status;
    const own = scope.replacementIn(set);
    const newcomers = newcomersIn(scope, group, { ...set, status });
    const member = own.newInstanceId === undefined ? choosePair(own, newcomers, status.underWay) : undefined;
    const joinClock = restartJoinClock(own, scope.nowMs);
    return member ? withReplacement(status, own.uid, { newInstanceId: member.id, joinClock }) : status;
  });
}

/** An instance that is older than the plan has been attached by someone. A repair has no plan, and may get one from a warm pool. */
async function attachedAmong(
  { services, rollout }: ReplacementScope,
  members: readonly GroupMember[],
): Promise<string[]> {
  const { plannedAtMs } = rollout.status;
  if (plannedAtMs === undefined) return [];
  const instances = await allFinished(members.map(({ id }) => services.aws.finder.recently(id)));
  return instances.flatMap((instance) =>
    instance && instance.launchedAtMs < plannedAtMs - MAX_CLOCK_SKEW_MS ? instance.id : [],
  );
}

/** A shared read may be older than the pairing, so a member is taken for lost only on a read of its own. */
export async function isLost(
  { services }: ReplacementScope,
  group: Group | undefined,
  instanceId: string,
): Promise<boolean> {
  if (!group) return true;
  if (isActive(memberOf(group, instanceId))) return false;
  const now = await services.groupCapacity.read(group.name);
  return !now || !isActive(memberOf(now, instanceId));
}
