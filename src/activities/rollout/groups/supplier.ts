// New before old in an Auto Scaling group.
import { AwsError } from '../../../clients/aws/call.js';
import { deleteObject } from '../../../clients/kubernetes/karpenter.js';
import { NODES, readNode } from '../../../clients/kubernetes/nodes.js';
import { listPodsOn } from '../../../clients/kubernetes/pods.js';
import { isDying } from '../../../domain/aws/instance.js';
import type { Finding } from '../../../domain/blockers/blocker.js';
import { restartJoinClock, withLaunchAsked } from '../../../domain/judge/joining.js';
import { isFinished } from '../../../domain/kubernetes/objects.js';
import { isManaged } from '../../../domain/ownership/owner.js';
import { allFinished } from '../../../domain/primitives/all-finished.js';
import { oneLine } from '../../../domain/primitives/text.js';
import { SECOND_MS } from '../../../domain/primitives/time.js';
import {
  awaitsLaunch,
  choosePair,
  type Group,
  type GroupMember,
  groupRefusal,
  hasLostMember,
  isActive,
  isInStandby,
  isShort,
  memberOf,
  newcomersOf,
  versionOf,
} from '../../../domain/replacement/group.js';
import {
  awaitingNode,
  isGoingBack,
  type ReplacementSet,
  withGroup,
  withReplacement,
} from '../../../domain/replacement/replacement.js';
import { isTerminating } from '../../../domain/rollout/plan.js';
import { targetChanged } from '../../../domain/rollout/rollout.js';
import { changeGroup, groupRecordIn, type GroupRequest, settleOwnChange } from './changes.js';
import { DONE, notYet, type ReplacementScope, type StepState } from '../scope.js';
import { noteLoss, type Supplier } from '../supplier.js';

const LAUNCH_POLL_MS = SECOND_MS;
const LOSS_POLL_MS = 5 * SECOND_MS;

/** Auto Scaling's reads may lag behind a change for a moment. */
const CONSISTENT_AFTER_MS = 10 * SECOND_MS;

export function groupSupplier(name: string): Supplier {
  return {
    ask: (scope) => ask(scope, name),
    follow: (scope) => follow(scope, name),
    whyNotReady: (scope) => whyNotInService(scope, name),
    whyLate: ({ services, replacement }) =>
      services.groupCapacity.launchFailure(name, replacement.askedAtMs ?? 0),
    conclude: (scope) => conclude(scope, name),
    takeBack: (scope) => takeBack(scope, name),
  };
}

/** A member that waits for a launch hook may yet be abandoned, with no drain. */
async function whyNotInService(
  { services, replacement }: ReplacementScope,
  name: string,
): Promise<string | undefined> {
  const { newInstanceId = '', joinedAtMs } = replacement;
  const group =
    joinedAtMs === undefined ? await services.groupCapacity.read(name, LAUNCH_POLL_MS) : undefined;
  const { lifecycle = 'InService' } = (group && memberOf(group, newInstanceId)) ?? {};
  return lifecycle === 'InService'
    ? undefined
    : `Instance ${newInstanceId} is ${lifecycle} in its group, and not InService.`;
}

function request(scope: ReplacementScope, name: string, decide: GroupRequest['decide']): Promise<boolean> {
  return changeGroup(scope, name, { nodeUid: scope.replacement.uid, decide });
}

async function ask(scope: ReplacementScope, name: string): Promise<StepState> {
  const { groupCapacity } = scope.services;
  if (await settleOwnChange(scope, name, scope.replacement.uid)) return notYet();
  if (scope.replacement.surge) return DONE;
  if (groupRecordIn(scope.rollout, name).change) return takeTurn(scope, name);

  const group = await groupCapacity.read(name, LAUNCH_POLL_MS);
  const member = group && memberOf(group, scope.replacement.instanceId);
  if (!group || !isActive(member)) return withoutNewNode(scope, member);

  const [launches, isRefreshing] = await allFinished([
    groupCapacity.launchesOf(group),
    groupCapacity.isRefreshing(name),
  ]);
  // A repair has planned for no version, so it takes whatever the group gives it, from a warm pool too.
  const { version } = groupRecordIn(scope.rollout, name);
  const obstacle = groupRefusal(version ? group : { ...group, hasWarmPool: false }, isRefreshing);
  if (obstacle) return { ...notYet(obstacle), sleepMs: 10 * SECOND_MS };
  if (version && versionOf(launches) !== version)
    return scope.halt(targetChanged(`Auto Scaling group ${oneLine(name)}`, version, versionOf(launches)));

  await suspendRebalancing(scope, group);
  await noteOtherMembers(scope, group);
  // Standby changes no size that Terraform or an autoscaler owns. But it takes a member out of the group's load
  // balancers at once, and leaving it runs the launch hooks again, which a machine that booted long ago may not complete.
  const action =
    group.hasLoadBalancers || (await groupCapacity.hasLaunchHooks(name)) ? 'Raise' : 'EnterStandby';
  await scope.update(({ status }) => withLaunchAsked(status, name, scope.nowMs));
  const isAsked = await request(scope, name, (_group, { instanceId, surge }) =>
    surge ? undefined : { action, instanceId },
  );
  return isAsked ? DONE : notYet();
}

/** Another node's request is open. This only settles it if it has expired. */
async function takeTurn(scope: ReplacementScope, name: string): Promise<StepState> {
  await request(scope, name, () => undefined);
  return notYet();
}

/** A group that is ending the old node by itself also replaces it. One that has let go of it will not. */
async function withoutNewNode(scope: ReplacementScope, member: GroupMember | undefined): Promise<StepState> {
  const { name, group = '' } = scope.replacement;
  if (member?.lifecycle.startsWith('Terminat'))
    return notYet({
      kind: 'GroupTerminating',
      subject: `node/${name}`,
      message: `Auto Scaling group ${oneLine(group)} is terminating ${name} by itself.`,
      clearsByItself: true,
    });
  await scope.record({ group: undefined });
  return DONE;
}

/** While a group is uneven, AZRebalance ends members of its own choice, with no drain. */
async function suspendRebalancing(scope: ReplacementScope, { name, zones, suspended }: Group): Promise<void> {
  if (zones.length < 2 || suspended.includes('AZRebalance')) return;
  await scope.update(({ status }) => withGroup(status, name, { suspendedRebalancing: true }));
  await scope.services.groupCapacity.suspendRebalancing(name);
}

/** Records the members that Mortise did not launch: all that appear while none of its launches is awaited. */
async function noteOtherMembers(scope: ReplacementScope, group: Group): Promise<void> {
  const seen = scope.rollout;
  const isAwaiting = (rollout: ReplacementSet): boolean =>
    groupRecordIn(rollout, group.name).change !== undefined ||
    rollout.status.underWay.some(
      (one) => one.group === group.name && (awaitsLaunch(one) || hasLostMember(one, group)),
    );
  if (isAwaiting(seen)) return;

  const record = { ...groupRecordIn(seen, group.name), bystanders: [] };
  const bystanders = newcomersOf(group, record, seen.status.underWay, isMarkedIn(scope)).map(({ id }) => id);
  await scope.update((rollout) =>
    isAwaiting(rollout) ? rollout.status : withGroup(rollout.status, group.name, { bystanders }),
  );
}

function isMarkedIn(scope: ReplacementScope): (instanceId: string) => boolean {
  return (instanceId) =>
    scope.services.cache
      .nodesOn(instanceId)
      .some((node) => scope.hasMarked(node) && node.rollout.role !== 'suspect');
}

/** Takes a newcomer for this replacement, if there is one. Pairing is by identity, since counts add up by accident. */
async function pair(scope: ReplacementScope, group: Group): Promise<void> {
  await scope.update((rollout) => {
    const { status } = rollout;
    const own = scope.replacementIn(rollout);
    const newcomers = newcomersOf(
      group,
      groupRecordIn(rollout, group.name),
      status.underWay,
      isMarkedIn(scope),
    );
    const member = own.newInstanceId === undefined ? choosePair(own, newcomers, status.underWay) : undefined;
    const joinClock = restartJoinClock(own, scope.nowMs);
    return member ? withReplacement(status, own.uid, { newInstanceId: member.id, joinClock }) : status;
  });
}

function hasNewcomers(scope: ReplacementScope, group: Group): boolean {
  const { rollout } = scope;
  return (
    newcomersOf(group, groupRecordIn(rollout, group.name), rollout.status.underWay, isMarkedIn(scope))
      .length > 0
  );
}

/** A shared read may be older than the pairing, so a member is taken for lost only on a read of its own. */
async function isLost(
  { services }: ReplacementScope,
  group: Group | undefined,
  instanceId: string,
): Promise<boolean> {
  if (!group) return true;
  if (isActive(memberOf(group, instanceId))) return false;
  const now = await services.groupCapacity.read(group.name);
  return !now || !isActive(memberOf(now, instanceId));
}

async function follow(scope: ReplacementScope, name: string): Promise<StepState> {
  const { newInstanceId, askedAtMs = 0, surge } = scope.replacement;
  const group = await scope.services.groupCapacity.read(name, newInstanceId ? LOSS_POLL_MS : LAUNCH_POLL_MS);
  if (newInstanceId) {
    return (await isLost(scope, group, newInstanceId)) ? noteLoss(scope, { newInstanceId: undefined }) : DONE;
  }
  if (!group || !awaitsLaunch(scope.replacement)) return DONE;

  await pair(scope, group);
  if (scope.replacement.newInstanceId) return DONE;
  const isScaledIn =
    !isShort(group) && !hasNewcomers(scope, group) && scope.nowMs >= askedAtMs + CONSISTENT_AFTER_MS;
  if (!isScaledIn) return notYet(launchFinding(name));

  // Someone has taken the added capacity away, as an autoscaler does when a launch fails. Room on other old nodes is no substitute.
  if (surge === 'Raised') await scope.record({ surge: undefined });
  const old = await scope.oldNode();
  const message = `Someone has taken away the capacity that was added to Auto Scaling group ${oneLine(name)}.`;
  return old && !isTerminating(old) ? notYet({ ...launchFinding(name), message }) : DONE;
}

function launchFinding(name: string): Finding {
  return {
    kind: 'NodeNotJoined',
    subject: `asg/${name}`,
    message: `Auto Scaling group ${oneLine(name)} has yet to launch an instance.`,
    clearsByItself: true,
  };
}

/** The old node's termination has usually settled everything. This is for one that ended in some other way. */
async function conclude(scope: ReplacementScope, name: string): Promise<StepState> {
  const { groups, groupCapacity, instances } = scope.services;
  if (await settleOwnChange(scope, name, scope.replacement.uid)) return notYet();
  const { surge, instanceId, zone } = scope.replacement;
  if (!surge) return DONE;

  const group = await groupCapacity.read(name);
  const member = group && memberOf(group, instanceId);
  if (!group || (surge === 'Standby' && !isInStandby(member))) return DONE;

  if (isInStandby(member) || isActive(member)) {
    const instance = await instances.read({ id: instanceId, zone });
    if (instance.state === 'unreadable') throw new AwsError(instance.failure);
    // The old Node has gone but its instance was spared, so the instance is a member like any other again.
    if (!isDying(instance)) return takeBack(scope, name);
    // A group checks the health of no member in Standby, so it would list a dead one for ever.
    if (surge === 'Standby') return (await groups.terminate(instanceId, () => true)) ? DONE : notYet();
    return shrink(scope, group, instanceId);
  }

  // The group has replaced the old node by itself, and so has one too many.
  if (isGoingBack(scope.replacement) || scope.replacement.newInstanceId === undefined)
    return takeBack(scope, name);
  await keepOneNewNode(scope, group);
  return notYet();
}

/** Our own new node stays, unless only the group's is in the old node's zone, where its volumes are. */
async function keepOneNewNode(scope: ReplacementScope, group: Group): Promise<void> {
  await scope.update((rollout) => {
    const { uid, step, zone, newInstanceId } = scope.replacementIn(rollout);
    if (step === 'RollingBack' || newInstanceId === undefined) return rollout.status;
    const record = groupRecordIn(rollout, group.name);
    const { underWay } = rollout.status;
    const isOnlyOneDue = !underWay.some((one) => one.group === group.name && awaitsLaunch(one));
    const better =
      isOnlyOneDue && memberOf(group, newInstanceId)?.zone !== zone
        ? newcomersOf(group, record, underWay, isMarkedIn(scope)).find((member) => member.zone === zone)
        : undefined;
    const status = withGroup(rollout.status, group.name, {
      bystanders: [...record.bystanders, better?.id ?? newInstanceId],
    });
    return withReplacement(status, uid, {
      step: 'RollingBack',
      workloads: [],
      newInstanceId: better && newInstanceId,
    });
  });
}

async function takeBack(scope: ReplacementScope, name: string): Promise<StepState> {
  if (scope.replacement.step !== 'RollingBack') await scope.record({ step: 'RollingBack' });
  if (await settleOwnChange(scope, name, scope.replacement.uid)) return notYet();
  const { surge, instanceId, newInstanceId } = scope.replacement;
  const group = surge && (await scope.services.groupCapacity.read(name, LAUNCH_POLL_MS));
  if (!group) return keepIfMember(scope, name);

  if (surge === 'Standby') {
    const now = await scope.services.groupCapacity.read(name);
    const old = now && memberOf(now, instanceId);
    // If someone else has brought it back, that has raised the desired capacity just as our request would have.
    if (!isInStandby(old)) await scope.record({ surge: isActive(old) ? 'Raised' : undefined });
    else if (old?.lifecycle === 'Standby')
      await request(scope, name, () => ({ action: 'ExitStandby', instanceId }));
    return notYet();
  }

  if (newInstanceId && !(await isLost(scope, group, newInstanceId)))
    return removeSpare(scope, group, newInstanceId);
  if (newInstanceId) await scope.record({ newInstanceId: undefined });

  const now = (await scope.services.groupCapacity.read(name)) ?? group;
  await pair(scope, now);
  if (scope.replacement.newInstanceId) return notYet();
  // While the group is short, a lower desired capacity only calls off a launch. Otherwise it would end a member of its own choice.
  if (isShort(now) && now.desired > now.min)
    await request(scope, name, (latest) => (isShort(latest) ? { action: 'Lower', instanceId } : undefined));
  else if (!hasNewcomers(scope, now)) await scope.record({ surge: undefined });
  return notYet();
}

/** With no surge left to take back, a new node that is still a member is one that the group needs, as when the old one has gone. */
async function keepIfMember(scope: ReplacementScope, name: string): Promise<StepState> {
  const { newNode, replacement, services } = scope;
  if (!scope.hasMarked(newNode) || isTerminating(newNode)) return DONE;
  const group = await services.groupCapacity.read(name);
  if (group && isActive(memberOf(group, replacement.newInstanceId)))
    await scope.mark(newNode, { role: 'new' }, { taint: null });
  return DONE;
}

/** A spare that has joined is drained like any node, and its termination lowers the desired capacity. */
async function removeSpare(scope: ReplacementScope, group: Group, instanceId: string): Promise<StepState> {
  const { api } = scope.services;
  const seen = scope.newNode;
  if (seen?.ready && seen.deletedAtMs !== undefined && seen.rollout?.role === 'spare')
    return notYet(...awaitingNode(seen));

  const isNeeded = ({ desired, min }: Group): boolean => desired <= min;
  const isAtMinimum =
    isNeeded(group) && isNeeded((await scope.services.groupCapacity.read(group.name)) ?? group);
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
  const { desired = 0, min = 0 } = (await scope.services.groupCapacity.read(name)) ?? {};
  if (desired <= min) await scope.record({ surge: undefined });
  else
    await request(scope, name, (group, { surge }) =>
      surge === 'Raised' && isActive(memberOf(group, instanceId))
        ? { action: 'Shrink', instanceId }
        : undefined,
    );
  return notYet();
}
