// Brings a group back to its size, once a replacement has ended in one way or the other.
import { AwsError } from '../../../clients/aws/call.js';
import { deleteObject } from '../../../clients/kubernetes/karpenter.js';
import { NODES, readNode } from '../../../clients/kubernetes/nodes.js';
import { listPodsOn } from '../../../clients/kubernetes/pods.js';
import type { Replacement } from '../../../domain/api/node-rollout.js';
import { isDying } from '../../../domain/aws/instance.js';
import type { Finding } from '../../../domain/blockers/blocker.js';
import { isFinished } from '../../../domain/kubernetes/objects.js';
import { isManaged } from '../../../domain/ownership/owner.js';
import { oneLine } from '../../../domain/primitives/text.js';
import { SECOND_MS } from '../../../domain/primitives/time.js';
import { withRaiseWithdrawn } from '../../../domain/replacement/capacity.js';
import {
  awaitsLaunch,
  type Group,
  groupRecordIn,
  isActive,
  isInStandby,
  isPending,
  isShort,
  memberOf,
  oldGroupOf,
} from '../../../domain/replacement/group.js';
import {
  awaitingNode,
  isGoingBack,
  isStopping,
  withGroup,
  withReplacement,
} from '../../../domain/replacement/replacement.js';
import { isTerminating } from '../../../domain/rollout/plan.js';
import { DONE, notYet, type ReplacementScope, type StepState } from '../shared/scope.js';
import { lowerMinimum, protectMembers, readCurrent, unlessDenied } from './borrow.js';
import { canShrink, changeGroup, type GroupRequest, noteRevertedRaises, settleOwnChange } from './changes.js';
import { handOver, takersOf } from './hand-over.js';
import { isLost, newcomersIn, pair } from './pairing.js';

export function request(
  scope: ReplacementScope,
  name: string,
  decide: GroupRequest['decide'],
): Promise<boolean> {
  return changeGroup(scope, name, { nodeUid: scope.replacement.uid, decide });
}

/** The old node's termination has usually settled everything. This is for one that ended in some other way. */
export async function conclude(scope: ReplacementScope, name: string): Promise<StepState> {
  const { groups, instances } = scope.services;
  if (await settleOwnChange(scope, scope.replacement.uid)) return notYet();
  const { surge, instanceId, zone } = scope.replacement;
  if (!surge) return DONE;

  const group = await readCurrent(scope, oldGroupOf(scope.rollout.status, scope.replacement) ?? name);
  if (group === 'stale') return notYet();
  const member = group && memberOf(group, instanceId);
  if (!group || (surge === 'Standby' && !isInStandby(member))) return DONE;

  if (isInStandby(member) || isActive(member)) {
    const instance = await instances.read({ id: instanceId, zone });
    if (instance.state === 'unreadable') throw new AwsError(instance.failure);
    // The old Node has gone but its instance was spared, so the instance is a member like any other again.
    if (!isDying(instance)) return takeBack(scope, name);
    // A group checks the health of no member in Standby, so it would list a dead one for ever.
    if (surge === 'Standby') return (await groups.terminate(instanceId, () => true)) ? DONE : notYet();
    // The raise of a replacement that is going back is given back with its new node.
    return isGoingBack(scope.replacement) ? takeBack(scope, name) : shrink(scope, group, instanceId);
  }

  // The group has replaced the old node by itself, and so has one too many.
  if (isGoingBack(scope.replacement) || scope.replacement.newInstanceId === undefined)
    return takeBack(scope, name);
  if (group.name !== name) return passOnNewNode(scope, group);
  if (await mayLaunchInOldZone(scope, group)) return notYet(launchingFinding(group));
  await keepOneNewNode(scope, group);
  return notYet();
}

/** The old node's volumes may need the member that the group launches in its place. */
async function mayLaunchInOldZone(
  { services, replacement }: ReplacementScope,
  group: Group,
): Promise<boolean> {
  const { zone, newInstanceId, askedAtMs = 0 } = replacement;
  if (!isShort(group) || group.suspended.includes('Launch') || memberOf(group, newInstanceId)?.zone === zone)
    return false;
  return (await services.groupCapacity.launchFailure(group.name, askedAtMs)) === undefined;
}

function launchingFinding({ name }: Group): Finding {
  const message = `Auto Scaling group ${oneLine(name)} is launching a member, and may then have one too many.`;
  return { kind: 'GroupChanging', subject: `asg/${name}`, message, clearsByItself: true };
}

/** In a move, the old group launches its own successor on the old version. That node, or any other, then needs no new one. */
async function passOnNewNode(scope: ReplacementScope, oldGroup: Group): Promise<StepState> {
  const { rollout, replacement } = scope;
  const [taker] = takersOf(scope);
  const sinceMs = replacement.provenAtMs ?? replacement.askedAtMs ?? 0;
  const isComing = isShort(oldGroup) || newcomersIn(scope, oldGroup).length > 0;
  if (
    isStopping(rollout) ||
    (!taker && !(isComing && scope.nowMs < sinceMs + rollout.settings.joinTimeoutMs))
  )
    return scope.record(removalOf(replacement.newInstanceId)).then(() => notYet());
  if (taker) await handOver(scope, taker);
  const message = `Auto Scaling group ${oneLine(oldGroup.name)} is replacing ${replacement.name} by itself.`;
  return notYet({ kind: 'GroupChanging', subject: `asg/${oldGroup.name}`, message, clearsByItself: true });
}

/** What turns a replacement to the removal of another instance than its new node. With none, it takes a newcomer. */
function removalOf(newInstanceId: string | undefined): Partial<Replacement> {
  return {
    step: 'RollingBack',
    surge: 'Raised',
    workloads: [],
    newInstanceId,
    newDrainBeganAtMs: undefined,
    newDrainedAtMs: undefined,
  };
}

/** The end of a replacement tidies only the new node that its record names by then. */
async function releaseNewNode(scope: ReplacementScope): Promise<void> {
  const { newNode } = scope;
  if (scope.hasMarked(newNode) && newNode.rollout.role === 'new' && !isTerminating(newNode))
    await scope.mark(newNode, scope.isPlanned ? newNode.rollout : undefined);
}

/** Our own new node stays, unless only the group's is in the old node's zone, where its volumes are. */
async function keepOneNewNode(scope: ReplacementScope, group: Group): Promise<void> {
  await releaseNewNode(scope);
  await scope.update((set) => {
    const { uid, step, zone, newInstanceId } = scope.replacementIn(set);
    if (step === 'RollingBack' || newInstanceId === undefined) return set.status;
    const isOnlyOneDue = !set.status.underWay.some((one) => one.group === group.name && awaitsLaunch(one));
    const better =
      isOnlyOneDue && memberOf(group, newInstanceId)?.zone !== zone
        ? newcomersIn(scope, group, set).find((member) => member.zone === zone)
        : undefined;
    const bystanders = [...groupRecordIn(set, group.name).bystanders, better?.id ?? newInstanceId];
    return withReplacement(
      withGroup(set.status, group.name, { bystanders }),
      uid,
      removalOf(better && newInstanceId),
    );
  });
}

/** Once all else is settled, each instance that came in the wrong zone is drained and removed, as a new node is in a rollback. */
export async function thenRemoveMisplaced(scope: ReplacementScope, state: StepState): Promise<StepState> {
  const { uid, group = '', newInstanceId, misplaced: [next, ...rest] = [] } = scope.replacement;
  if (state.status !== 'done' || next === undefined) return state;
  await releaseNewNode(scope);
  await scope.update((set) => {
    const bystanders = [...groupRecordIn(set, group).bystanders, newInstanceId ?? []].flat();
    const change = { ...removalOf(next), misplaced: rest.length > 0 ? rest : undefined };
    return withReplacement(withGroup(set.status, group, { bystanders }), uid, change);
  });
  return notYet();
}

export async function takeBack(scope: ReplacementScope, name: string): Promise<StepState> {
  if (scope.replacement.step !== 'RollingBack') await scope.record({ step: 'RollingBack' });
  if (await settleOwnChange(scope, scope.replacement.uid)) return notYet();
  const { uid, surge, instanceId, newInstanceId } = scope.replacement;
  const group = surge && (await scope.services.groupCapacity.read(name, SECOND_MS));
  if (!group) return keepIfMember(scope, name);
  if (surge === 'Raised' && newInstanceId && !(await isLost(scope, group, newInstanceId)))
    return removeSpare(scope, group, newInstanceId);

  const now = (await readCurrent(scope, name)) ?? group;
  if (now === 'stale') return notYet();
  if (surge === 'Standby') return leaveStandby(scope, now).then(() => notYet());

  if (newInstanceId) await scope.record({ newInstanceId: undefined });
  await pair(scope, now);
  if (scope.replacement.newInstanceId) return notYet();
  // A launch that has begun is not called off. The group would end that member later, with no drain.
  if (isShort(now) && (await scope.services.groupCapacity.launchesUnderWay(name)) > 0)
    return { ...notYet(launchingFinding(now)), gapMs: SECOND_MS };
  // While the group is short, a lower desired capacity only calls off a launch. Otherwise it would end a member of its own choice.
  if (isShort(now) && now.desired > now.min && !groupRecordIn(scope.rollout, name).revertedRaises)
    await request(scope, name, (latest) => (isShort(latest) ? { action: 'Lower', instanceId } : undefined));
  else if (newcomersIn(scope, now).length === 0)
    await scope.update(({ status }) => withRaiseWithdrawn(status, name, uid));
  return notYet();
}

/** If someone else has brought the old member back, that has raised the desired capacity just as our request would have. */
export async function leaveStandby(scope: ReplacementScope, group: Group): Promise<void> {
  const { instanceId } = scope.replacement;
  const old = memberOf(group, instanceId);
  if (!isInStandby(old)) return scope.record({ surge: isActive(old) ? 'Raised' : undefined });
  if (old?.lifecycle !== 'Standby') return;
  await unlessDenied(protectMembers(scope, group));
  await request(scope, group.name, () => ({ action: 'ExitStandby', instanceId }));
}

/** With no surge left to take back, a new node that is still a member is one that the group needs, as when the old one has gone. */
async function keepIfMember(scope: ReplacementScope, name: string): Promise<StepState> {
  const { newNode, replacement } = scope;
  if (!scope.hasMarked(newNode) || isTerminating(newNode)) return DONE;
  const group = await readCurrent(scope, name);
  if (group === 'stale') return notYet();
  if (group && isActive(memberOf(group, replacement.newInstanceId)))
    await scope.mark(newNode, { role: 'new' }, { taint: null });
  return DONE;
}

/** A spare that has joined is drained like any node, and its termination lowers the desired capacity. */
async function removeSpare(scope: ReplacementScope, group: Group, instanceId: string): Promise<StepState> {
  const { api } = scope.services;
  const seen = scope.newNode;
  const member = memberOf(group, instanceId);
  if (member && isPending(member)) {
    await noteRevertedRaises(scope, group);
    const message = `Instance ${instanceId} is ${member.lifecycle}, and its group ends no member before it is in service.`;
    return notYet({
      kind: 'GroupChanging',
      subject: `instance/${instanceId}`,
      message,
      clearsByItself: true,
    });
  }
  if (seen?.ready && seen.deletedAtMs !== undefined && seen.rollout?.role === 'spare')
    return notYet(...awaitingNode(seen));

  const now = canShrink(scope.rollout, group) ? group : await readCurrent(scope, group.name);
  if (now === 'stale') return notYet();
  const isAtMinimum = !canShrink(scope.rollout, now ?? group);
  const node = seen && (await readNode(api, seen.name, scope.signal));

  // The spare node stays if someone has released it, or has raised the group's minimum size.
  if (isAtMinimum || node?.released) {
    if (scope.hasMarked(node) && node.deletedAtMs === undefined)
      await scope.mark(node, { role: 'new' }, { taint: null });
    await scope.record({ surge: undefined });
    return DONE;
  }
  if (node && node.rollout?.role !== 'spare') {
    await scope.mark(node, { role: 'spare' });
    return notYet();
  }

  // A kubelet that is not Ready would never confirm that its DaemonSet pods have gone.
  const pods = node ? await listPodsOn(api, node.name, scope.signal) : [];
  const isUnused =
    !node?.ready &&
    node?.hold === undefined &&
    pods.every((pod) => pod.isDaemon || pod.isStatic || isFinished(pod));
  if (!node || isUnused) return shrink(scope, group, instanceId);

  if (node.deletedAtMs === undefined && isManaged(node)) await deleteObject(api, NODES, node, scope.signal);
  return notYet(...awaitingNode(node));
}

/** If the minimum size has been raised meanwhile, the group needs the instance after all. */
async function shrink(scope: ReplacementScope, { name }: Group, instanceId: string): Promise<StepState> {
  const group = await readCurrent(scope, name);
  if (group === 'stale') return notYet();
  if (group && canShrink(scope.rollout, group))
    await request(scope, name, (latest, { surge }) =>
      surge === 'Raised' && isActive(memberOf(latest, instanceId))
        ? { action: 'Shrink', instanceId }
        : undefined,
    );
  else if (group && groupRecordIn(scope.rollout, name).into) await lowerMinimum(scope, group);
  else await scope.record({ surge: undefined });
  return notYet();
}
