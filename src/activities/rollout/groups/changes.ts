// Changes to an Auto Scaling group's capacity. None of them can be told from an autoscaler's afterwards, so each is
// written on the rollout first, and a group has one at a time. Whoever finds one there learns from the group what became of it.
import { isDeepStrictEqual } from 'node:util';
import { AwsError } from '../../../clients/aws/call.js';
import { unlessRolloutGone } from '../../../clients/kubernetes/rollouts.js';
import type { GroupChange, GroupRecord, Replacement } from '../../../domain/api/node-rollout.js';
import type { Node } from '../../../domain/kubernetes/objects.js';
import { SECOND_MS } from '../../../domain/primitives/time.js';
import {
  CHANGE_EXPIRES_MS,
  hasTakenEffect,
  isStale,
  lowersDesired,
  needsRoom,
  revertedRaisesIn,
  settled,
  shrunkBy,
  widened,
} from '../../../domain/replacement/capacity.js';
import {
  type Group,
  groupRecordIn,
  isActive,
  isPending,
  memberOf,
} from '../../../domain/replacement/group.js';
import { isStopping, type ReplacementSet, withGroup } from '../../../domain/replacement/replacement.js';
import type { Services } from '../../shared/services.js';
import { type GroupScope, lowerMinimum, raiseMaximum } from './borrow.js';

const RETRY_MS = 250;

export interface GroupRequest {
  /** The replacement that asks. */
  nodeUid: string;
  /** Chooses from the group as it is just now. With no answer, nothing is sent. */
  decide: (group: Group, replacement: Replacement) => Decision | undefined;
  /** Asked at the last moment. */
  isStillWanted?: () => boolean;
}

interface Decision extends Pick<GroupChange, 'action' | 'instanceId'> {
  /** A raise also restores those that someone has reverted. With this, it does nothing more. */
  onlyRestores?: boolean;
}

/** Takes a request one step further, and resolves to whether it has taken effect. If not, ask again. */
export async function changeGroup(
  scope: GroupScope,
  name: string,
  { nodeUid, decide, isStillWanted }: GroupRequest,
): Promise<boolean> {
  const { groupCapacity, clock } = scope.services;
  const pending = groupRecordIn(scope.rollout, name).change;
  if (pending && pending.nodeUid !== nodeUid && clock.now() < pending.atMs + CHANGE_EXPIRES_MS) return false;
  if (pending)
    return (await settlePending(scope, name, pending, nodeUid, isStillWanted)) && pending.nodeUid === nodeUid;

  const seen = scope.rollout;
  const group = await groupCapacity.read(name);
  const replacement = seen.status.underWay.find(({ uid }) => uid === nodeUid);
  if (!group || !replacement || isStale(group, groupRecordIn(seen, name), clock.now())) return false;
  const decided = decide(group, replacement);
  if (!decided) return false;

  const { action, instanceId, onlyRestores = false } = decided;
  const reverted = revertedRaisesIn(seen.status, group);
  const desired = group.desired + (action === 'Raise' ? reverted - Number(onlyRestores) : 0);
  const change = { action, instanceId, nodeUid, desired, atMs: clock.now() };
  if (group.nodeGroup && needsRoom(change, group))
    return raiseMaximum(scope, group, desired).then(() => false);

  const written = await scope.update((rollout) => {
    // Another change since the group was read would make its desired capacity a stale one.
    const surges = (set: ReplacementSet): unknown => [
      groupRecordIn(set, name).lastChange?.atMs,
      set.status.underWay.flatMap(({ uid, surge }) => (surge ? [uid, surge] : [])),
    ];
    const record = groupRecordIn(rollout, name);
    const isLaunch = action === 'EnterStandby' || (action === 'Raise' && !onlyRestores);
    if (
      record.change ||
      !isDeepStrictEqual(surges(rollout), surges(seen)) ||
      (isLaunch && isStopping(rollout))
    )
      return rollout.status;
    return withGroup(rollout.status, name, {
      change,
      revertedRaises: reverted || undefined,
      maxSize: needsRoom(change, group) ? widened(group, record, desired + 1) : record.maxSize,
    });
  });
  const record = groupRecordIn(written, name);
  return isDeepStrictEqual(record.change, change) && send(scope, group, record, change, isStillWanted);
}

/** Call this before judging a replacement's `surge`. Resolves to whether it had a request of its own left open. */
export async function settleOwnChange(scope: GroupScope, nodeUid: string): Promise<boolean> {
  const { name, change } = scope.rollout.status.groups.find((one) => one.change?.nodeUid === nodeUid) ?? {};
  if (!name || !change) return false;
  // A termination that is repeated has to be judged again, so it is left to whoever judged it.
  await settlePending(scope, name, change, change.action === 'Shrink' ? undefined : nodeUid);
  return true;
}

/** A replacement sends its own pending request again, which is idempotent. Another replacement's is left to expire. */
async function settlePending(
  scope: GroupScope,
  name: string,
  change: GroupChange,
  ownUid: string | undefined,
  isStillWanted?: () => boolean,
): Promise<boolean> {
  const group = await scope.services.groupCapacity.read(name);
  const record = groupRecordIn(scope.rollout, name);
  const tookEffect =
    group !== undefined && hasTakenEffect(change, group, { lowersDesired: lowersDesired(record) });
  const isExpired = scope.services.clock.now() >= change.atMs + CHANGE_EXPIRES_MS;
  if (!tookEffect && !isExpired) {
    const canRepeat = change.nodeUid === ownUid && group?.desired === change.desired;
    return canRepeat && send(scope, group, record, change, isStillWanted);
  }
  await scope.update(({ status }) => settled(status, name, change, tookEffect));
  return tookEffect;
}

async function send(
  scope: GroupScope,
  group: Group,
  record: GroupRecord,
  change: GroupChange,
  isStillWanted = (): boolean => true,
): Promise<boolean> {
  const { groupCapacity } = scope.services;
  const settle = (tookEffect: boolean): Promise<unknown> =>
    scope.update(({ status }) => settled(status, group.name, change, tookEffect));
  // A process that was paused must not send what the others have given up on.
  const isInTime = (): boolean => scope.services.clock.now() < change.atMs + CHANGE_EXPIRES_MS / 2;
  if (!isInTime()) return false;

  const how = { lowersDesired: lowersDesired(record), isStillWanted: () => isInTime() && isStillWanted() };
  try {
    if (record.maxSize && !group.nodeGroup && needsRoom(change, group))
      await groupCapacity.setMaxSize(group.name, record.maxSize.raisedTo);
    const wasSent = await groupCapacity.send(group.name, change, how);
    await settle(wasSent);
    return wasSent;
  } catch (error) {
    // With no answer, the request may yet arrive, so it stays on record. A refusal may be of a second try.
    if (!(error instanceof AwsError) || error.failure.kind === 'unavailable') throw error;
    const after = await groupCapacity.read(group.name);
    const tookEffect = after !== undefined && hasTakenEffect(change, after, how);
    await settle(tookEffect);
    if (!tookEffect) throw error;
    return true;
  }
}

/**
 * Terminates a drained member whose rollout has raised the desired capacity for it, and lowers that in the same
 * request. Resolves to undefined if there is nothing to lower, and otherwise to whether the group has accepted.
 */
export async function shrinkGroup(
  services: Services,
  node: Node,
  instanceId: string,
  isStillWanted: () => boolean,
  signal: AbortSignal,
): Promise<boolean | undefined> {
  const { rollouts } = services;
  const identity = node.rollout;
  if (!identity) return undefined;
  const scope: GroupScope = {
    services,
    get rollout() {
      return rollouts.latest(identity);
    },
    update: (change) => rollouts.update(identity, change, signal),
  };

  while (isStillWanted()) {
    const rollout = await rollouts.read(identity, signal).catch(unlessRolloutGone);
    const { uid: nodeUid, group: name } = (rollout && shrunkBy(rollout.status, instanceId)) ?? {};
    if (!nodeUid || !name) return undefined;

    const seen: { group?: Group } = {};
    const decide: GroupRequest['decide'] = (group) => {
      const member = memberOf(group, instanceId);
      if (canShrink(scope.rollout, group) && isActive(member) && !isPending(member))
        return { action: 'Shrink', instanceId };
      seen.group = group;
      return undefined;
    };
    if (await changeGroup(scope, name, { nodeUid, decide, isStillWanted })) return true;

    if (seen.group) {
      const member = memberOf(seen.group, instanceId);
      // A group that is being emptied must not replace the member, even if someone has written its minimum size back.
      const isEmptied = groupRecordIn(scope.rollout, name).into !== undefined;
      if (!isActive(member) || !(isEmptied || isPending(member))) return undefined;
      if (!isPending(member)) await lowerMinimum(scope, seen.group);
    }
    await services.clock.sleep(seen.group ? 2 * SECOND_MS : RETRY_MS, signal);
  }
  return false;
}

/** Resolves to how many raises someone has reverted. It records that, since a member that then goes would hide it. */
export async function noteRevertedRaises(scope: GroupScope, group: Group): Promise<number> {
  const seen = groupRecordIn(scope.rollout, group.name);
  if (seen.change || isStale(group, seen, scope.services.clock.now())) return 0;
  const reverted = revertedRaisesIn(scope.rollout.status, group);
  if (reverted > (seen.revertedRaises ?? 0))
    await scope.update((set) => {
      const { change, lastChange } = groupRecordIn(set, group.name);
      const isCurrent = !change && lastChange?.atMs === seen.lastChange?.atMs;
      return isCurrent ? withGroup(set.status, group.name, { revertedRaises: reverted }) : set.status;
    });
  return reverted;
}

/** Whether a member can go without the group launching another. */
export function canShrink({ status }: ReplacementSet, group: Group): boolean {
  return group.desired > group.min || revertedRaisesIn(status, group) > 0;
}
