// Changes to an Auto Scaling group's capacity. None of them can be told from an autoscaler's afterwards, so each is
// written on the rollout first, and a group has one at a time. Whoever finds one there learns from the group what became of it.
import { isDeepStrictEqual } from 'node:util';
import { AwsError } from '../../../clients/aws/call.js';
import { unlessRolloutGone } from '../../../clients/kubernetes/rollouts.js';
import type { GroupChange, GroupRecord, Replacement } from '../../../domain/api/node-rollout.js';
import type { Node } from '../../../domain/kubernetes/objects.js';
import {
  CHANGE_EXPIRES_MS,
  type Group,
  hasTakenEffect,
  isActive,
  memberOf,
  needsRoom,
  settled,
  shrunkBy,
  widenedFor,
} from '../../../domain/replacement/group.js';
import { isStopping, type ReplacementSet, withGroup } from '../../../domain/replacement/replacement.js';
import type { Services } from '../../shared/services.js';
import type { Scope } from '../scope.js';

type GroupScope = Pick<Scope, 'update' | 'rollout'> & { services: Pick<Services, 'groupCapacity' | 'clock'> };

export interface GroupRequest {
  /** The replacement that asks. */
  nodeUid: string;
  /** Chooses from the group as it is just now. With no answer, nothing is sent. */
  decide: (group: Group, replacement: Replacement) => Pick<GroupChange, 'action' | 'instanceId'> | undefined;
  /** Asked at the last moment. */
  isStillWanted?: () => boolean;
}

/** Takes a request one step further, and resolves to whether it has taken effect. If not, ask again. */
export async function changeGroup(
  scope: GroupScope,
  name: string,
  { nodeUid, decide, isStillWanted }: GroupRequest,
): Promise<boolean> {
  const { groupCapacity } = scope.services;
  const pending = groupRecordIn(scope.rollout, name).change;
  if (pending && pending.nodeUid !== nodeUid && scope.services.clock.now() < pending.atMs + CHANGE_EXPIRES_MS)
    return false;
  if (pending)
    return (await settlePending(scope, name, pending, nodeUid, isStillWanted)) && pending.nodeUid === nodeUid;

  const seen = scope.rollout;
  const group = await groupCapacity.read(name);
  const replacement = seen.status.underWay.find(({ uid }) => uid === nodeUid);
  const decided = group && replacement && decide(group, replacement);
  if (!decided) return false;

  const change = { ...decided, nodeUid, desired: group.desired, atMs: scope.services.clock.now() };
  const written = await scope.update((rollout) => {
    // Another change since the group was read would make its desired capacity a stale one.
    const surges = ({ status }: ReplacementSet): unknown =>
      status.underWay.flatMap(({ uid, surge }) => (surge ? [uid, surge] : []));
    const record = groupRecordIn(rollout, name);
    const isLaunch = change.action === 'EnterStandby' || change.action === 'Raise';
    if (
      record.change ||
      !isDeepStrictEqual(surges(rollout), surges(seen)) ||
      (isLaunch && isStopping(rollout))
    )
      return rollout.status;
    return withGroup(rollout.status, name, { change, maxSize: widenedFor(change, group, record) });
  });
  const record = groupRecordIn(written, name);
  return isDeepStrictEqual(record.change, change) && send(scope, group, record, change, isStillWanted);
}

export function groupRecordIn({ status }: ReplacementSet, name: string): GroupRecord {
  const record = status.groups.find((one) => one.name === name);
  if (!record) throw new Error(`The rollout's status has no record of Auto Scaling group ${name}.`);
  return record;
}

/** Call this before judging a replacement's `surge`. Resolves to whether it had a request of its own left open. */
export async function settleOwnChange(scope: GroupScope, name: string, nodeUid: string): Promise<boolean> {
  const pending = groupRecordIn(scope.rollout, name).change;
  if (pending?.nodeUid !== nodeUid) return false;
  // A termination that is repeated has to be judged again, so it is left to whoever judged it.
  const isRepeated = pending.action !== 'Shrink';
  await settlePending(scope, name, pending, isRepeated ? nodeUid : undefined);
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
  const tookEffect = group !== undefined && hasTakenEffect(change, group);
  const isExpired = scope.services.clock.now() >= change.atMs + CHANGE_EXPIRES_MS;
  if (!tookEffect && !isExpired) {
    const canRepeat = change.nodeUid === ownUid && group?.desired === change.desired;
    return canRepeat && send(scope, group, groupRecordIn(scope.rollout, name), change, isStillWanted);
  }
  await scope.update(({ status }) => settled(status, name, change, tookEffect));
  return tookEffect;
}

async function send(
  scope: GroupScope,
  group: Group,
  { maxSize }: GroupRecord,
  change: GroupChange,
  isStillWanted = (): boolean => true,
): Promise<boolean> {
  const { groupCapacity } = scope.services;
  const settle = (tookEffect: boolean): Promise<unknown> =>
    scope.update(({ status }) => settled(status, group.name, change, tookEffect));
  // A process that was paused must not send what the others have given up on.
  const isInTime = (): boolean => scope.services.clock.now() < change.atMs + CHANGE_EXPIRES_MS / 2;
  if (!isInTime()) return false;

  try {
    if (maxSize && needsRoom(change, group)) await groupCapacity.setMaxSize(group.name, maxSize.raisedTo);
    const wasSent = await groupCapacity.send(group.name, change, () => isInTime() && isStillWanted());
    await settle(wasSent);
    return wasSent;
  } catch (error) {
    // With no answer, the request may yet arrive, so it stays on record. A refusal may be of a second try.
    if (!(error instanceof AwsError) || error.failure.kind === 'unavailable') throw error;
    const after = await groupCapacity.read(group.name);
    const tookEffect = after !== undefined && hasTakenEffect(change, after);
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

    const seen = { hasNoRoom: false };
    const decide: GroupRequest['decide'] = (group) => {
      seen.hasNoRoom = group.desired <= group.min || !isActive(memberOf(group, instanceId));
      return seen.hasNoRoom ? undefined : { action: 'Shrink', instanceId };
    };
    if (await changeGroup(scope, name, { nodeUid, decide, isStillWanted })) return true;
    if (seen.hasNoRoom) return undefined;
    await services.clock.sleep(250, signal);
  }
  return false;
}
