// A group chooses the zone of a new node, and may choose one that the old node's pods cannot follow it to.
import { servicesAmong } from '../../../domain/judge/workload.js';
import type { Node } from '../../../domain/kubernetes/objects.js';
import { SECOND_MS } from '../../../domain/primitives/time.js';
import { replacementOf, zoneOf } from '../../../domain/replacement/choice.js';
import { groupRecordIn } from '../../../domain/replacement/group.js';
import { awaitsTurn, isStopping, withReplacement } from '../../../domain/replacement/replacement.js';
import { mayTryForZone, wouldUnbalance } from '../../../domain/replacement/zones.js';
import { holdOn, waitingAmong } from '../../../domain/rollout/order.js';
import { runsMortise } from '../../../domain/judge/soaks.js';
import { findUnschedulablePods } from '../placement.js';
import { requesterOf } from '../requesters/index.js';
import type { ReplacementScope } from '../scope.js';
import { protectMembers } from './borrow.js';
import { noteOtherMembers } from './pairing.js';
import { request } from './take-back.js';

/**
 * Resolves to whether the new node will not do. An old node of its zone then takes it over, or else the group is asked for
 * one more, until the old node's zone has the fewest members. `isStranded` says that some pod would have nowhere to go.
 */
export async function correctZone(scope: ReplacementScope, old: Node, isStranded: boolean): Promise<boolean> {
  const { newNode, replacement } = scope;
  if (!newNode || replacement.group === undefined || zoneOf(newNode) === replacement.zone) return false;
  const group = await scope.services.groupCapacity.read(replacement.group, SECOND_MS);
  if (!group || replacement.hooks) return false;

  const isMove = groupRecordIn(scope.rollout, group.name).from !== undefined;
  const isWrong = isStranded
    ? (await findUnschedulablePods(scope, old, { withLikeNode: true })).findings.length === 0
    : !isMove && wouldUnbalance(scope.rollout.status, replacement, group);
  // A canary was chosen for its services, so it keeps its place as long as another launch may help.
  const mayLaunch = isWrong && mayTryForZone(replacement, group);
  if ((isWrong || isMove) && (!replacement.isCanary || (isWrong && !mayLaunch)))
    await handOver(scope, old, newNode);
  if (!mayLaunch) return false;

  await protectMembers(scope, group);
  await noteOtherMembers(scope, group);
  await scope.taint(newNode, 'PreferNoSchedule');
  await request(scope, group.name, (_group, { newInstanceId: instanceId }) =>
    instanceId === undefined || instanceId !== replacement.newInstanceId
      ? undefined
      : { action: 'Raise', instanceId },
  );
  return true;
}

/** If an old node of the new one's zone is waiting, it takes this replacement's place, and this one waits again. */
async function handOver(scope: ReplacementScope, old: Node, newNode: Node): Promise<void> {
  const { replacement, rollout, services } = scope;
  if (!requesterOf(scope).isPlanned || replacement.surge !== 'Raised') return;
  const podsOn = ({ name }: Node): ReturnType<typeof services.cache.pods.group> =>
    services.cache.pods.group(name);
  const [other] = waitingAmong(scope.markedNodes, rollout.status.underWay)
    .filter((node) => zoneOf(node) === zoneOf(newNode) && node.rollout?.group === replacement.group)
    .filter((node) => !holdOn(node) && !runsMortise(podsOn(node)))
    .sort((a, b) => servicesAmong(podsOn(b)).length - servicesAmong(podsOn(a)).length);
  if (!other) return;

  if (old.rollout?.disabledScaleDown) await scope.mark(old, old.rollout);
  await scope.update((now) => {
    const own = scope.replacementIn(now);
    if (!awaitsTurn(own) || isStopping(now) || waitingAmong([other], now.status.underWay).length === 0)
      return now.status;
    const { name, uid, instanceId, zone } = replacementOf(other, own.isCanary);
    return withReplacement(now.status, own.uid, { name, uid, instanceId, zone, blockers: [] });
  });
  // The record now names the other node, so this lookup throws, and the step ends.
  scope.replacementIn(scope.rollout);
}
