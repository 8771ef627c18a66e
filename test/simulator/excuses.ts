// The true reasons for which a rollout may wait for good. Like the checker, this shares no code with src.
import { mayEvict } from './world/evictions.js';
import { OLD_VERSION } from './world/images.js';
import { isActive } from './world/kubelet.js';
import { fits, loadOf } from './world/scheduler.js';

const isOld = (machine) => machine.version === OLD_VERSION;

/** Whether some pod has no node, or would have none if its own were drained. */
export function lacksRoom(world, { underWay }, isAborted) {
  const { registered } = world;
  const pods = world.workloads.flatMap(({ pods, isPerNode }) => (isPerNode ? [] : pods.filter(isActive)));
  const isStranded = (pod) => !registered.some((other) => other !== pod.machine && fits(world, pod, other));
  const isSpare = ({ id }) => underWay.some((one) => one.step === 'RollingBack' && one.newInstanceId === id);
  const isLeaving = (machine) => !machine || isSpare(machine) || isOld(machine) !== isAborted;
  return (
    pods.some((pod) => isLeaving(pod.machine) && isStranded(pod)) ||
    registered.filter(isLeaving).some((machine) => lacksSlots(world, machine))
  );
}

/** Whether some service's pod is down, or is on the new version, and no eviction could bring it up on the old one. */
export function cannotHeal(world) {
  const { registered, workloads } = world;
  if (world.staleNodes || workloads.some(({ isNotAdmitted }) => isNotAdmitted)) return true;
  const hasNoWayBack = (pod) =>
    !registered.some((other) => isOld(other) && other.isAlive && fits(world, pod, other));
  const isStuck = (pod) => {
    const { machine, workload, revision } = pod;
    if (!machine?.isAlive) return machine !== undefined || hasNoWayBack(pod);
    // A container that has only just been restarted is no more helped by an eviction than one that still waits.
    const isInBackOff = isOld(machine) && (pod.waiting || pod.crashes > 0);
    if (
      !pod.isReady &&
      (workload.isBroken || workload.outage || isInBackOff || revision === workload.brokenRevision)
    )
      return true;
    return !isOld(machine) && (hasNoWayBack(pod) || !mayEvict(pod));
  };
  const isOverfull = (machine) => !isOld(machine) && lacksSlots(world, machine, isOld);
  const pods = workloads.flatMap(({ pods, isService }) => (isService ? pods : []));
  return (
    pods.some((pod) => (isActive(pod) || !pod.machine?.isAlive) && isStuck(pod)) ||
    registered.some(isOverfull)
  );
}

/** Whether the scheduler could fill the hosts with the machine's other pods, before one that can go only there. */
function lacksSlots(world, machine, isHost: (machine) => boolean = () => true) {
  const own = [...machine.pods].filter((pod) => !pod.workload.isPerNode && isActive(pod));
  const hostsOf = (pod) =>
    world.registered.filter((other) => other !== machine && isHost(other) && fits(world, pod, other));
  const overfills = (hosts) =>
    own.filter((pod) => hostsOf(pod).some((host) => hosts.includes(host))).length >
    hosts.reduce((free, host) => free + world.scenario.room - loadOf(host), 0);
  return [...own.map(hostsOf), [...new Set(own.flatMap(hostsOf))]].some(overfills);
}
