// New before old in an Auto Scaling group, which may be that of an EKS managed node group.
import type { Finding } from '../../../domain/blockers/blocker.js';
import { joiningSinceMs, restartJoinClock, withLaunchAsked } from '../../../domain/judge/joining.js';
import type { Node } from '../../../domain/kubernetes/objects.js';
import { allFinished } from '../../../domain/primitives/all-finished.js';
import { oneLine } from '../../../domain/primitives/text.js';
import { SECOND_MS } from '../../../domain/primitives/time.js';
import {
  CONSISTENT_AFTER_MS,
  isStale,
  raisesIn,
  revertedRaisesIn,
  withRaiseWithdrawn,
} from '../../../domain/replacement/capacity.js';
import {
  awaitsLaunch,
  describeLaunch,
  type Group,
  type GroupMember,
  groupRecordIn,
  groupRefusal,
  isActive,
  isShort,
  memberOf,
  oldGroupOf,
  surplusOf,
  versionOf,
} from '../../../domain/replacement/group.js';
import { isUpdating, updatingFinding } from '../../../domain/replacement/node-group.js';
import { isTerminating } from '../../../domain/rollout/plan.js';
import { targetChanged, updatedByEks } from '../../../domain/rollout/rollout.js';
import { DONE, notYet, type ReplacementScope, type StepState, type STOPPED } from '../shared/scope.js';
import { noteLoss, type Supplier } from '../shared/supplier.js';
import { lowerMinimum, protectMembers, suspendRebalancing, unlessDenied } from './borrow.js';
import { noteRevertedRaises, settleOwnChange } from './changes.js';
import { isLost, newcomersIn, noteOtherMembers, pair } from './pairing.js';
import { surplusFinding, unprotect } from './restore.js';
import { conclude, leaveStandby, request, takeBack, thenRemoveMisplaced } from './take-back.js';

const LAUNCH_POLL_MS = SECOND_MS;
const LOSS_POLL_MS = 5 * SECOND_MS;

export function groupSupplier(name: string): Supplier {
  return {
    ask: (scope, old) => ask(scope, name, old),
    isBusy: ({ services }) => services.groupsBeingAsked.has(name),
    follow: (scope) => follow(scope, name),
    whyNotReady: (scope) => whyNotInService(scope, name),
    whyLate: ({ services, replacement }) =>
      services.groupCapacity.launchFailure(name, replacement.askedAtMs ?? 0),
    conclude: async (scope) => thenRemoveMisplaced(scope, await conclude(scope, name)),
    takeBack: async (scope) => thenRemoveMisplaced(scope, await takeBack(scope, name)),
  };
}

/** A member that waits for a launch hook may yet be abandoned, with no drain. */
export async function whyNotInService(
  { services, replacement }: Pick<ReplacementScope, 'services' | 'replacement'>,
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

/** The group that launches, and then in a move the one that is emptied. It is empty if either has gone. */
async function readGroups(scope: ReplacementScope, name: string, maxAgeMs: number): Promise<Group[]> {
  const names = [...new Set([name, oldGroupOf(scope.rollout.status, scope.replacement) ?? name])];
  const groups = await allFinished(names.map((one) => scope.services.groupCapacity.read(one, maxAgeMs)));
  return groups.every((group) => group !== undefined) ? groups : [];
}

async function ask(scope: ReplacementScope, name: string, old: Node): Promise<StepState> {
  if (await settleOwnChange(scope, scope.replacement.uid)) return notYet();
  if (scope.replacement.surge) return DONE;
  // Another node's request is open. This only settles it if it has expired.
  if (groupRecordIn(scope.rollout, name).change)
    return request(scope, name, () => undefined).then(() => notYet());

  // Only one replacement's request can be recorded, so the others' reads would only use up the account's rate limit.
  const { groupsBeingAsked } = scope.services;
  if (groupsBeingAsked.has(name)) return notYet();
  groupsBeingAsked.add(name);
  return requestLaunch(scope, name, old).finally(() => groupsBeingAsked.delete(name));
}

async function requestLaunch(scope: ReplacementScope, name: string, old: Node): Promise<StepState> {
  const groups = await readGroups(scope, name, LAUNCH_POLL_MS);
  const [group, oldGroup = group] = groups;
  if (groups.some((one) => isStale(one, groupRecordIn(scope.rollout, one.name), scope.nowMs)))
    return notYet();
  const member = oldGroup && memberOf(oldGroup, scope.replacement.instanceId);
  if (!group || !oldGroup || !isActive(member)) return withoutNewNode(scope, member);

  const state = (await haltIfUpdated(scope, groups)) ?? (await checkCanLaunch(scope, group, old));
  if (state.status !== 'done') return state;

  const action = (await mayUseStandby(scope, group)) ? 'EnterStandby' : 'Raise';
  for (const one of groups) {
    await suspendRebalancing(scope, one);
    if (action === 'Raise') await protectMembers(scope, one);
    await noteOtherMembers(scope, one);
  }
  if (oldGroup !== group && oldGroup.min > 0) await lowerMinimum(scope, oldGroup);
  // A request that is made again must not restart the join timeout, or an autoscaler could put that off for ever.
  if (scope.replacement.askedAtMs === undefined)
    await scope.update(({ status }) => withLaunchAsked(status, name, scope.nowMs));
  const isAsked = await request(scope, name, (_group, { instanceId, surge }) =>
    surge ? undefined : { action, instanceId },
  );
  return isAsked ? DONE : notYet();
}

async function checkCanLaunch(scope: ReplacementScope, group: Group, old: Node): Promise<StepState> {
  const { groupCapacity, nodeGroups } = scope.services;
  const { name, nodeGroup } = group;
  const [launches, isRefreshing] = await allFinished([
    groupCapacity.launchesOf(group),
    groupCapacity.isRefreshing(name),
  ]);
  // A repair has planned for no version, so it takes whatever the group gives it, from a warm pool too.
  const record = groupRecordIn(scope.rollout, name);
  const { version } = record;
  const obstacle = groupRefusal(version ? group : { ...group, hasWarmPool: false }, isRefreshing);
  if (obstacle) return { ...notYet(obstacle), sleepMs: 10 * SECOND_MS };
  if (version && versionOf(launches) !== version)
    return scope.halt(targetChanged(`Auto Scaling group ${oneLine(name)}`, version, versionOf(launches)));
  if (nodeGroup && isUpdating(await nodeGroups.read(nodeGroup)))
    return { ...notYet(updatingFinding(nodeGroup)), gapMs: LAUNCH_POLL_MS };

  // Its owner has scaled the group in. The nodes under way may be waiting for a dead one, so that is not held up.
  const raises = raisesIn(scope.rollout.status, name);
  if (surplusOf(group) <= raises || (raises > 0 && !old.ready)) return DONE;
  if (raises === 0) await unprotect(scope, record, group);
  return { ...notYet(surplusFinding(name)), gapMs: LAUNCH_POLL_MS };
}

/**
 * Standby changes no size that Terraform or an autoscaler owns. But it takes a member out of the group's load balancers
 * at once, leaving it runs the launch hooks again, and EKS does not say that it tolerates it.
 */
async function mayUseStandby({ services }: ReplacementScope, group: Group): Promise<boolean> {
  if (group.nodeGroup !== undefined || group.loadBalancers.length > 0 || surplusOf(group) > 0) return false;
  return !(await services.groupCapacity.hasLaunchHooks(group.name));
}

/** EKS begins its own update by pointing the Auto Scaling group at a new version of its launch template. */
async function haltIfUpdated(
  scope: ReplacementScope,
  groups: readonly Group[],
): Promise<typeof STOPPED | undefined> {
  for (const { name, source } of groups) {
    const { nodeGroup, version } = groupRecordIn(scope.rollout, name);
    if (nodeGroup && !version.split(/, | with /).includes(describeLaunch(source)))
      return scope.halt(updatedByEks(nodeGroup));
  }
  return undefined;
}

/** A group that is ending the old node by itself also replaces it. One that has let go of it will not. */
async function withoutNewNode(scope: ReplacementScope, member: GroupMember | undefined): Promise<StepState> {
  const { name, misplaced } = scope.replacement;
  if (member?.lifecycle.startsWith('Terminat'))
    return notYet({
      kind: 'GroupTerminating',
      subject: `node/${name}`,
      message: `Its Auto Scaling group is terminating ${name} by itself.`,
      clearsByItself: true,
    });
  if (!misplaced) await scope.record({ group: undefined });
  return DONE;
}

async function follow(scope: ReplacementScope, name: string): Promise<StepState> {
  if (
    groupRecordIn(scope.rollout, name).change?.action === 'Raise' &&
    (await settleOwnChange(scope, scope.replacement.uid))
  )
    return notYet();
  const { newInstanceId } = scope.replacement;
  const groups = await readGroups(scope, name, newInstanceId ? LOSS_POLL_MS : LAUNCH_POLL_MS);
  const halted = await haltIfUpdated(scope, groups);
  if (halted) return halted;
  for (const one of groups) await guard(scope, one);

  const [group] = groups;
  if (newInstanceId)
    return (await isLost(scope, group, newInstanceId)) ? noteLoss(scope, { newInstanceId: undefined }) : DONE;
  if (!group || !awaitsLaunch(scope.replacement)) return DONE;
  await pair(scope, group);
  if (scope.replacement.newInstanceId) return DONE;
  return isWithdrawn(scope, group) ? askAgain(scope, group) : notYet(launchFinding(name));
}

/** Others go on writing to the group: Terraform resumes AZRebalance and puts the sizes back, and so may an autoscaler. */
async function guard(scope: ReplacementScope, group: Group): Promise<void> {
  const { name } = group;
  const seen = groupRecordIn(scope.rollout, name);
  if (seen.change || isStale(group, seen, scope.nowMs)) return;
  await suspendRebalancing(scope, group);
  const raises = raisesIn(scope.rollout.status, name);
  if (raises === 0) return;
  await unlessDenied(protectMembers(scope, group));

  const reverted = await noteRevertedRaises(scope, group);
  // A size that is lower than the one Mortise found is the owner's scale-in, and stays, unless it would empty a group that is moved into.
  if (reverted > 0 && (surplusOf(group) <= raises || seen.from !== undefined))
    await request(scope, name, (latest, { instanceId, surge }) =>
      surge === 'Raised' && revertedRaisesIn(scope.rollout.status, latest) > 0
        ? { action: 'Raise', instanceId, onlyRestores: true }
        : undefined,
    );
}

/** Whether someone has taken the added capacity away, as an autoscaler does when a launch fails. */
function isWithdrawn(scope: ReplacementScope, group: Group): boolean {
  const record = groupRecordIn(scope.rollout, group.name);
  const isSettled =
    scope.nowMs >= (scope.replacement.askedAtMs ?? 0) + CONSISTENT_AFTER_MS &&
    !record.change &&
    !isStale(group, record, scope.nowMs);
  return isSettled && !isShort(group) && newcomersIn(scope, group).length === 0;
}

/** Room on other old nodes is no substitute for a new one, so Mortise asks until the join timeout runs out. */
async function askAgain(scope: ReplacementScope, group: Group): Promise<StepState> {
  const { name } = group;
  const { uid, surge } = scope.replacement;
  if (surge === 'Raised') await scope.update(({ status }) => withRaiseWithdrawn(status, name, uid));
  const old = await scope.oldNode();
  if (!old || isTerminating(old)) return DONE;

  // If no worker ran until the timeout had passed, this request is the first that has a chance.
  if (scope.nowMs >= joiningSinceMs(scope.replacement) + scope.rollout.settings.joinTimeoutMs)
    await scope.record({ joinClock: restartJoinClock(scope.replacement, scope.nowMs) });
  if (surge === 'Standby') await leaveStandby(scope, group);
  const asked = surge === 'Standby' ? undefined : await ask(scope, name, old);
  if (asked?.status === 'stopped') return asked;
  const message = `Someone has taken away the capacity that was added to Auto Scaling group ${oneLine(name)}.`;
  return notYet(...(asked?.status === 'not-yet' ? asked.findings : []), { ...launchFinding(name), message });
}

function launchFinding(name: string): Finding {
  return {
    kind: 'NodeNotJoined',
    subject: `asg/${name}`,
    message: `Auto Scaling group ${oneLine(name)} has yet to launch an instance.`,
    clearsByItself: true,
  };
}
