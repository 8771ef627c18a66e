// The others that write to a group: cluster-autoscaler, Terraform and EKS.
import { activeIn, membersOf, setDesired, terminateMember } from './groups.js';

const CACHE_MS = 60_000;
const UNREGISTERED_S = 15 * 60;
const EKS_UPDATE_S = 20;

/** It withdraws a launch that has failed, and one whose node has not registered in 15 minutes. */
// https://github.com/kubernetes/autoscaler/blob/cluster-autoscaler-1.35.2/cluster-autoscaler/cloudprovider/aws/auto_scaling_groups.go
export function runAutoscaler(world) {
  const lower = (group, desired) => {
    // The capacity that it withdraws may be that which the group wanted for a member it had lost.
    if (group.hasLostMember) group.slack.down += group.desired - desired;
    setDesired(world, group, desired);
  };
  world.listeners.push((what, subject) => {
    if (what === 'launchFailure')
      world.after(20, () => {
        const count = Math.max(subject.min, membersOf(world, subject).length);
        if (!subject.failure || subject.desired <= count) return;
        world.tell(`The autoscaler withdraws the failed launch, and sets ${subject.name} to ${count}.`);
        lower(subject, count);
      });
    if (what === 'launch' && !subject.group.isPool)
      world.after(UNREGISTERED_S, () => {
        const { group, node, lifecycle, name } = subject;
        if (node || lifecycle !== 'InService' || group.desired <= group.min) return;
        world.tell(`The autoscaler ends ${name}, which has not registered.`);
        lower(group, group.desired - 1);
        terminateMember(world, subject);
      });
  });
}

/** The autoscaler writes the size that it read a minute ago, plus what it wants to add. */
export function writeStaleSize(world, group, by) {
  const { desired: cached } = group.earlier?.find(({ untilMs }) => untilMs > world.nowMs - CACHE_MS) ?? group;
  const desired = cached + by;
  if (desired > group.max || desired < group.min) return undefined;
  group.slack.up += Math.max(by, desired - group.desired, group.from ? 0 : desired - group.found.desired);
  setDesired(world, group, desired);
  return `The autoscaler, whose cache says ${cached}, sets ${group.name} to ${desired}.`;
}

/** As terraform-aws-eks does, it leaves the desired capacity alone unless `withDesired`. */
export function applyTerraform(world, group, withDesired) {
  const { min, max, desired } = group.found;
  if (desired > max) return undefined;
  // EKS refuses limits that leave out the desired size, and knows nothing of suspended processes.
  if (group.isManaged)
    return group.desired >= min && group.desired <= max && updateNodeGroup(world, group, { min, max })
      ? `Terraform writes the limits of ${group.name} back.`
      : undefined;
  // A size below the one that an autoscaler has set would be a scale-in of the owner's own.
  if (group.slack.up > 0) return undefined;
  Object.assign(group, { min, max, suspended: [] });
  setDesired(world, group, withDesired ? desired : Math.min(max, group.desired));
  return `Terraform writes the settings of ${group.name} back, which leaves its desired capacity at ${group.desired}.`;
}

/** Returns false while another update runs. A new limit drags the desired capacity along. */
export function updateNodeGroup(world, group, { min = group.min, max = group.max }) {
  if (group.isUpdating) return false;
  group.isUpdating = true;
  world.touch();
  world.after(EKS_UPDATE_S, () => {
    world.tell(`EKS has set the limits of ${group.name} to ${min} and ${max}.`);
    Object.assign(group, { min, max, isUpdating: false });
    if (group.desired < min) group.slack.up += min - group.desired;
    setDesired(world, group, Math.min(max, Math.max(min, group.desired)));
  });
  return true;
}

/**
 * Only the first step of a version update is played, which points the group at a new version of its template. The world
 * cannot launch that version, so an update that comes before the rollout's plan is one that leaves the version alone.
 */
export function beginUpdate(world, group, isOfVersion) {
  if (!group.isManaged || group.isUpdating) return undefined;
  Object.assign(group, { isUpdating: true, isRepointed: group.isRepointed || isOfVersion });
  world.touch();
  world.after(600, () => {
    group.isUpdating = false;
    world.touch();
  });
  return `EKS begins its own update of ${group.name}.`;
}

/** The owner brings back a member that was in Standby before the rollout. */
export function returnFromStandby(world, group) {
  const machine = membersOf(world, group).find(({ isParked, isAlive }) => isParked && isAlive);
  if (!machine) return undefined;
  Object.assign(machine, { lifecycle: 'InService', isParked: false });
  if (group.desired === group.max) group.found.max = ++group.max;
  group.found.desired++;
  group.earlier = [];
  group.hasGainedMember = true;
  group.desired++;
  world.touch();
  return `Its owner brings ${machine.name} back from Standby, and ${group.name} has ${activeIn(world, group).length} members.`;
}
