// The kube-scheduler, as far as the simulated pods need it. Each pod that is not a node's own asks for one CPU.
import { bind, changed, isActive } from './kubelet.js';

const LAG_S = 15;

export function loadOf(machine) {
  let load = 0;
  for (const { workload, phase } of machine.pods)
    if (!workload.isPerNode && (phase === 'Pending' || phase === 'Running')) load++;
  return load;
}

export function isSchedulable({ node }) {
  return !node.spec.unschedulable && node.spec.taints.every(({ effect }) => effect === 'PreferNoSchedule');
}

function siblingsOn(machine, pod) {
  return pod.workload.pods.filter((other) => other !== pod && other.machine === machine && isActive(other))
    .length;
}

export function fits(world, pod, machine) {
  const { workload } = pod;
  const isSelected = ({ group }) => (workload.group ?? group.name) === group.name;
  const node = world.staleNodes && !workload.isPerNode ? world.staleNodes.get(machine) : machine.node;
  if (!node || !isSchedulable({ node })) return false;
  if (!isSelected(machine) || (pod.host ?? machine) !== machine) return false;
  if (workload.isPerNode) return true;
  if ((workload.zones[pod.ordinal] ?? machine.zone) !== machine.zone) return false;
  if (loadOf(machine) >= world.scenario.room) return false;
  if (workload.spread === 'antiAffinity') return siblingsOn(machine, pod) === 0;
  if (workload.spread !== 'hostname') return true;
  // A cordoned Node still counts as a host, since `nodeTaintsPolicy` is Ignore by default.
  const counts = world.registered.filter(isSelected).map((other) => siblingsOn(other, pod));
  return siblingsOn(machine, pod) <= Math.min(...counts);
}

/** A volume is provisioned in the zone where its pod first lands. */
export function bindVolume(world, { workload, ordinal }, { zone }) {
  if (!workload.hasVolumes || workload.zones[ordinal]) return;
  workload.zones[ordinal] = zone;
  world.changedWorkloads.add(workload);
}

export function schedulePods(world) {
  for (const workload of world.workloads)
    for (const pod of workload.pods)
      if (!pod.machine && !pod.isStuck && !isDelayed(world, pod)) schedule(world, pod);
}

/** A scheduler whose watches are behind hears of a pod only after the drain that caused it has ended. */
function isDelayed(world, pod) {
  if (!world.staleNodes) return false;
  if (pod.heardOfAtMs === undefined) world.after(LAG_S, () => world.touch());
  pod.heardOfAtMs ??= world.nowMs + LAG_S * 1000;
  return world.nowMs < pod.heardOfAtMs;
}

function schedule(world, pod) {
  const feasible = world.registered.filter((machine) => fits(world, pod, machine));
  if (feasible.length === 0) {
    if (pod.isUnschedulable) return;
    if (!pod.workload.isPerNode) world.tell(`${pod.name} fits on no node.`);
    pod.isUnschedulable = true;
    return changed(world, pod);
  }
  const costs = feasible.map((machine) => 1000 * machine.node.spec.taints.length + loadOf(machine));
  const machine = world.random.pick(feasible.filter((_, index) => costs[index] === Math.min(...costs)));
  bindVolume(world, pod, machine);
  bind(world, pod, machine);
}
