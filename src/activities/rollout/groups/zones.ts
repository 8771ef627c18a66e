// A group chooses the zone of a new node, and may choose one that strands a pod, or that leaves the group uneven.
import type { Node } from '../../../domain/kubernetes/objects.js';
import { LABELS } from '../../../domain/kubernetes/well-known-labels.js';
import { isLeaving, isManaged } from '../../../domain/ownership/owner.js';
import { nowhereFinding, simulateDrains } from '../../../domain/placement/drains.js';
import { needsOf } from '../../../domain/placement/needs.js';
import { oneLine } from '../../../domain/primitives/text.js';
import { SECOND_MS } from '../../../domain/primitives/time.js';
import { zoneOf } from '../../../domain/replacement/choice.js';
import { groupRecordIn, isShort, oldGroupOf } from '../../../domain/replacement/group.js';
import { withGroup } from '../../../domain/replacement/replacement.js';
import { mayTryForZone, membersOfFullestZone, wouldUnbalance } from '../../../domain/replacement/zones.js';
import { holdOn } from '../../../domain/rollout/order.js';
import { findUnschedulablePods } from '../shared/placement.js';
import type { ReplacementScope, RolloutScope } from '../shared/scope.js';
import { protectMembers, readCurrent } from './borrow.js';
import { handOver, takersOf } from './hand-over.js';
import { noteOtherMembers } from './pairing.js';
import { request } from './take-back.js';

/**
 * Gives a new node in another zone to an old node there, where that helps. If some pod would have nowhere to go, which
 * `isStranded` says, it otherwise asks the group for one more, and resolves to true. In time the old node's zone has the
 * fewest members, and gets the launch.
 */
export async function correctZone(scope: ReplacementScope, old: Node, isStranded: boolean): Promise<boolean> {
  const { newNode, replacement, rollout } = scope;
  if (!newNode || replacement.group === undefined || zoneOf(newNode) === replacement.zone) return false;
  const group = await scope.services.groupCapacity.read(replacement.group, SECOND_MS);
  if (!group || replacement.hooks) return false;

  const isWrong =
    isStranded && (await findUnschedulablePods(scope, old, { withLikeNode: true })).findings.length === 0;
  const mayLaunch = isWrong && mayTryForZone(replacement, group);
  const isMove = oldGroupOf(rollout.status, replacement) !== group.name;
  // A canary was chosen for its services, so it keeps its place unless nothing else can help.
  const handsOver = replacement.isCanary
    ? isWrong && !mayLaunch
    : isWrong || isMove || wouldUnbalance(rollout.status, replacement, group);
  const taker = takersOf(scope).find((node) => zoneOf(node) === zoneOf(newNode));
  if (handsOver && taker) {
    if (old.rollout?.disabledScaleDown) await scope.mark(old, old.rollout);
    await handOver(scope, taker);
  }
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

/**
 * Once it is resumed, AZRebalance would end a member of an uneven group with no drain. So the rollout replaces that member
 * itself, if its pods can do without it. It resolves to whether it has taken one, or cannot tell yet.
 */
export async function takeNodeOfFullestZone(scope: RolloutScope): Promise<boolean> {
  const { cache, placement } = scope.services;
  for (const { name, suspendedRebalancing, rebalanced = 0 } of scope.rollout.status.groups) {
    const group = suspendedRebalancing ? await readCurrent(scope, name) : undefined;
    if (group === 'stale') return true;
    // The limit ends the attempts where a zone is sold out.
    if (!group || isShort(group) || rebalanced >= group.zones.length) continue;
    const nodes = membersOfFullestZone(group)
      .flatMap(({ id }) => cache.nodesOn(id))
      .filter((node) => scope.hasMarked(node) && isManaged(node) && !isLeaving(node) && !holdOn(node));
    if (nodes.length === 0) continue;

    const facts = await placement.facts(scope.signal);
    const isBound = (node: Node, pods = facts.pods): boolean =>
      needsOf(node, { ...facts, pods }).requirements.some(({ key }) => key === LABELS.zone);
    // The pods that are bound to the zone have to fit on its other nodes. The new node takes the rest.
    const strandsNone = (node: Node): boolean =>
      !simulateDrains({ ...facts, autoscaler: undefined }, [node], () => false).some(
        (move) => nowhereFinding(move) && isBound(node, [move.pod]),
      );
    const free = nodes.find((node) => !isBound(node)) ?? nodes.find(strandsNone);
    if (!free) continue;
    await scope.mark(free, { role: 'old', group: name });
    await scope.update((set) =>
      withGroup(set.status, name, { rebalanced: (groupRecordIn(set, name).rebalanced ?? 0) + 1 }),
    );
    scope.event(
      'Normal',
      'Rebalancing',
      `The zones of Auto Scaling group ${oneLine(name)} are uneven, so ${free.name} is replaced too.`,
    );
    return true;
  }
  return false;
}
