// The controllers that make pods.
import { adopt, bind, changed, deletePod, isActive, removePod } from './kubelet.js';
import { bindVolume, fits, isSchedulable } from './scheduler.js';
import { wholeSeconds } from './timeline.js';

export const SERVICE_KINDS = ['Deployment', 'StatefulSet', 'ArgoRollout', 'Operator'];
export const BATCH_KINDS = ['Job', 'ArgoWorkflow', 'Spark'];
export const PER_NODE_KINDS = ['DaemonSet', 'OpenKruise', 'Longhorn', 'RookCrashCollector'];

/** With `isRunning`, its pods are there already, each on the node that `on` gives by index. */
export function addWorkload(world, settings, { isRunning = false } = {}) {
  const workload = {
    kind: 'Deployment',
    replicas: settings.on?.length ?? 0,
    startS: 10,
    ...settings,
    pods: [],
    revision: 1,
    /** The zone of each ordinal's volume. */
    zones: [],
  };
  workload.isService = SERVICE_KINDS.includes(workload.kind);
  workload.isBatch = BATCH_KINDS.includes(workload.kind);
  workload.isPerNode = PER_NODE_KINDS.includes(workload.kind);
  world.workloads.push(workload);
  world.changedWorkloads.add(workload);
  world.touch();
  if (isRunning) populate(world, workload);
  return workload;
}

function populate(world, workload) {
  const machines = world.registered;
  if (workload.isPerNode) {
    for (const host of machines.filter((machine) => belongsOn(workload, machine)))
      adopt(world, createPod(world, workload, { host }), host);
    return;
  }
  for (const index of workload.on) {
    const pod = createPod(world, workload, { ordinal: workload.pods.length });
    const wanted = machines[index % machines.length];
    const machine = [wanted, ...machines].find((one) => fits(world, pod, one));
    if (!machine) {
      removePod(world, pod);
      continue;
    }
    bindVolume(world, pod, machine);
    adopt(world, pod, machine);
  }
  workload.replicas = workload.pods.length;
}

function createPod(world, workload, { ordinal = undefined, host = undefined, revision = workload.revision }) {
  const number = ++world.podCount;
  const hasOrdinal = workload.kind === 'StatefulSet' || workload.kind === 'Operator';
  const pod = {
    name: hasOrdinal ? `${workload.name}-${ordinal}` : `${workload.name}-p${number}`,
    uid: `pod-${number}`,
    workload,
    revision,
    ordinal: hasOrdinal ? ordinal : undefined,
    /** The one machine that it is made for. */
    host,
    machine: undefined,
    fault: undefined,
    phase: 'Pending',
    waiting: undefined,
    createdAtMs: wholeSeconds(world.nowMs),
    startedAtMs: undefined,
    deletedAtMs: undefined,
    readySinceMs: undefined,
    lastExit: undefined,
    isServing: false,
    isReady: false,
    isUnschedulable: false,
    isStuck: false,
    isGone: false,
    run: 0,
    starts: 0,
    restarts: 0,
    crashes: 0,
    transitions: 0,
  };
  workload.pods.push(pod);
  changed(world, pod);
  world.announce('create', pod);
  return pod;
}

export function reconcileWorkloads(world) {
  for (const workload of world.workloads) {
    if (workload.isPerNode) reconcilePerNode(world, workload);
    else if (workload.kind === 'Job') reconcileJob(world, workload);
    else if (workload.kind === 'StatefulSet' || workload.kind === 'Operator')
      reconcileOrdinals(world, workload);
    else if (workload.isService) reconcileReplicaSets(world, workload);
  }
}

/** A rolling deploy has `maxSurge: 1` and `maxUnavailable: 0`. */
function reconcileReplicaSets(world, workload) {
  const { replicas, revision, deploy } = workload;
  if (!deploy) return scaleReplicaSet(world, workload, revision, replicas);

  const ready = workload.pods.filter(
    (pod) => pod.revision === deploy.revision && isActive(pod) && pod.isReady,
  );
  deploy.done = Math.min(replicas, Math.max(deploy.done, ready.length));
  scaleReplicaSet(world, workload, deploy.revision, Math.min(replicas, deploy.done + 1));
  scaleReplicaSet(world, workload, revision, replicas - deploy.done);
  if (deploy.done === replicas) Object.assign(workload, { revision: deploy.revision, deploy: undefined });
}

/** As a ReplicaSet does, it first deletes the pods that are not Ready, and then the youngest. */
export function scaleReplicaSet(world, workload, revision, wanted) {
  const active = workload.pods.filter((pod) => pod.revision === revision && isActive(pod));
  if (active.length > wanted) {
    active.sort((a, b) => a.isReady - b.isReady || b.createdAtMs - a.createdAtMs);
    for (const pod of active.slice(0, active.length - wanted)) deletePod(world, pod);
  }
  if (workload.isNotAdmitted) return;
  for (let count = active.length; count < wanted; count++) createPod(world, workload, { revision });
}

/** A pod is made again only once the last one of its name has gone. */
function reconcileOrdinals(world, workload) {
  for (const pod of workload.pods)
    if (pod.ordinal >= workload.replicas || pod.phase === 'Failed') deletePod(world, pod);
  if (workload.isNotAdmitted) return;
  for (let ordinal = 0; ordinal < workload.replicas; ordinal++)
    if (!workload.pods.some((pod) => pod.ordinal === ordinal)) createPod(world, workload, { ordinal });
}

function reconcileJob(world, workload) {
  const count = workload.pods.filter((pod) => isActive(pod) || pod.phase === 'Succeeded').length;
  workload.isDone ||= workload.pods.some(({ phase }) => phase === 'Succeeded');
  if (count < workload.replicas && !workload.isDone) createPod(world, workload, {});
}

function belongsOn({ group }, machine) {
  return (group ?? machine.group.name) === machine.group.name;
}

function reconcilePerNode(world, workload) {
  for (const pod of workload.pods) if (!pod.host.node) removePod(world, pod);
  for (const host of world.machines) {
    if (!host.node || !host.isReady || !belongsOn(workload, host)) continue;
    if (workload.pods.some((pod) => pod.host === host && pod.deletedAtMs === undefined)) continue;
    const fault = workload.kind === 'DaemonSet' ? host.fault?.kind : undefined;
    if (fault === 'daemonAbsent') continue;
    // A crash collector is a Deployment that is pinned to its host, so its next pod waits for the scheduler.
    if (workload.kind === 'RookCrashCollector') createPod(world, workload, { host });
    else if (fault === 'daemonPending')
      Object.assign(createPod(world, workload, { host }), { isStuck: true, isUnschedulable: true });
    else if (workload.kind === 'DaemonSet' || isSchedulable(host))
      bind(world, createPod(world, workload, { host }), host);
  }
}
