// A pod on its node: its container's starts, crashes and back-off, its readiness, and its deletion.
import { faultOfPod } from './images.js';
import { wholeSeconds } from './timeline.js';

export const GRACE_S = 30;
const EXIT_S = 5;
const [FIRST_BACK_OFF_S, MAX_BACK_OFF_S] = [10, 300];

export function changed(world, pod) {
  world.changedPods.add(pod);
  world.changedWorkloads.add(pod.workload);
  world.touch();
}

/** Whether it counts for its controller. */
export function isActive({ isGone, deletedAtMs, phase }) {
  return !isGone && deletedAtMs === undefined && (phase === 'Pending' || phase === 'Running');
}

/** What was planned for an earlier run of the container is dropped. */
function later(world, pod, seconds, action) {
  const { run } = pod;
  world.after(seconds, () => pod.run === run && pod.machine.isAlive && action());
}

export function bind(world, pod, machine) {
  pod.machine = machine;
  pod.fault = faultOfPod(pod.workload, machine);
  pod.isUnschedulable = false;
  pod.startedAtMs = pod.readySinceMs = wholeSeconds(world.nowMs);
  machine.pods.add(pod);
  changed(world, pod);
  if (!pod.workload.isPerNode) world.tell(`${pod.name} lands on ${machine.name}.`);
  if (pod.fault?.kind === 'neverStarts') pod.waiting = 'ImagePullBackOff';
  else startContainer(world, pod);
}

/** For the pods that are there from the start. */
export function adopt(world, pod, machine) {
  const { isBroken, hasRestarted } = pod.workload;
  const sinceMs = world.nowMs - 3600_000;
  Object.assign(pod, { machine, phase: 'Running', createdAtMs: sinceMs, startedAtMs: sinceMs });
  Object.assign(pod, { isServing: !isBroken, isReady: !isBroken, readySinceMs: sinceMs, starts: 9 });
  machine.pods.add(pod);
  if (hasRestarted) {
    const atMs = world.nowMs - 300_000;
    Object.assign(pod, { restarts: 1, lastExit: { code: 1, atMs }, readySinceMs: atMs + 20_000 });
  }
  if (isBroken) {
    Object.assign(pod, { restarts: 15, crashes: 15 });
    exitContainer(world, pod, 1);
  }
  if (pod.workload.runS) later(world, pod, pod.workload.runS, () => finish(world, pod, 'Succeeded'));
}

function startContainer(world, pod) {
  const { workload, fault } = pod;
  pod.phase = 'Running';
  pod.waiting = undefined;
  changed(world, pod);
  const failsAtOnce =
    pod.starts++ < (workload.bootCrashes ?? 0) ||
    workload.isBroken ||
    workload.outage === 'crashes' ||
    pod.revision === workload.brokenRevision ||
    (fault?.kind === 'crashes' && !fault.afterS);
  if (failsAtOnce) return later(world, pod, EXIT_S, () => exitContainer(world, pod, 1));
  if (fault?.kind === 'neverReady') return;

  later(world, pod, workload.startS, () => {
    serve(world, pod, true);
    if (workload.runS) later(world, pod, workload.runS, () => finish(world, pod, 'Succeeded'));
    if (fault?.kind === 'crashes') later(world, pod, fault.afterS, () => exitContainer(world, pod, 1));
    if (fault?.kind === 'flaps') later(world, pod, fault.afterS || fault.upS, () => flap(world, pod));
  });
}

function flap(world, pod) {
  serve(world, pod, !pod.isServing);
  later(world, pod, pod.isServing ? pod.fault.upS : pod.fault.downS, () => flap(world, pod));
}

/** The first restart is immediate, and each further one waits twice as long as the last. */
// https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle/#restart-policy
export function exitContainer(world, pod, code) {
  if (pod.workload.isBatch) return finish(world, pod, code === 0 ? 'Succeeded' : 'Failed');
  pod.run++;
  pod.lastExit = { code, atMs: wholeSeconds(world.nowMs) };
  if (pod.crashes < 4) world.tell(`${pod.name} on ${pod.machine.name} exits with ${code}.`);
  serve(world, pod, false);
  const restart = () => {
    pod.restarts++;
    startContainer(world, pod);
  };
  if (pod.crashes++ === 0) return restart();
  pod.waiting = 'CrashLoopBackOff';
  changed(world, pod);
  later(world, pod, Math.min(FIRST_BACK_OFF_S * 2 ** (pod.crashes - 2), MAX_BACK_OFF_S), restart);
}

export function serve(world, pod, isServing) {
  pod.isServing = isServing;
  syncReadiness(world, pod);
}

export function syncReadiness(world, pod) {
  const isReady = pod.isServing && !pod.workload.outage && !pod.machine.isUnreachable;
  if (isReady === pod.isReady) return;
  world.announce('readiness', pod, isReady);
  pod.isReady = isReady;
  pod.readySinceMs = wholeSeconds(world.nowMs);
  changed(world, pod);
  if (isActive(pod) && !pod.workload.isPerNode && pod.transitions++ < 6)
    world.tell(`${pod.name} on ${pod.machine.name} is ${isReady ? 'Ready' : 'not Ready'}.`);
}

function finish(world, pod, phase) {
  pod.run++;
  pod.phase = phase;
  pod.waiting = undefined;
  serve(world, pod, false);
  changed(world, pod);
}

/** The kubelet evicts it under pressure, which leaves the object behind. */
export function failPod(world, pod) {
  if (!isActive(pod)) return;
  world.announce('kubeletEviction', pod);
  finish(world, pod, 'Failed');
}

/** The object stays until its kubelet confirms, which a dead one never does. */
export function deletePod(world, pod) {
  if (pod.deletedAtMs !== undefined) return;
  if (!pod.machine || !isActive(pod)) return removePod(world, pod);
  pod.run++;
  pod.deletedAtMs = wholeSeconds(world.nowMs);
  changed(world, pod);
  later(world, pod, EXIT_S, () => removePod(world, pod));
}

export function removePod(world, pod) {
  if (pod.isGone) return;
  if (pod.machine && pod.isReady) world.announce('readiness', pod, false);
  pod.run++;
  pod.isGone = true;
  pod.machine?.pods.delete(pod);
  pod.workload.pods = pod.workload.pods.filter((other) => other !== pod);
  changed(world, pod);
}
