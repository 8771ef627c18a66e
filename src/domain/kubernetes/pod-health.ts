// How one pod is faring. The judge and the drain both read pods through these.
import { counted, oneLine, quoted } from '../primitives/text.js';
import { MINUTE_MS, SECOND_MS } from '../primitives/time.js';
import { isJobPod, isLive, type Node, type Pod, type PodWarning, qualifiedName } from './objects.js';

/** A pod that has restarted this often is Ready between its crashes, so its readiness alone says little. */
const MANY_RESTARTS = 3;
const SETTLES_MS = MINUTE_MS;

/** The kubelet's backoff spreads this many restarts over about five minutes, which is longer than a dependency takes to come up. */
// https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle/#container-restarts
const CRASH_LOOP_RESTARTS = 6;
const BACKOFF_RESETS_MS = 10 * MINUTE_MS;

const MAX_NAMED_PODS = 3;

/** Whether a controller starts the pod again on another node. */
export function isRecreated(pod: Pod): boolean {
  return pod.controller !== undefined && !pod.isDaemon && !pod.isStatic && !pod.endsWithNode && isLive(pod);
}

/** Whether the pod restarts always, and is meant to run again on another node. */
export function isService(pod: Pod): boolean {
  return isRecreated(pod) && !isBatch(pod);
}

export function isBatch(pod: Pod): boolean {
  return pod.isBatch === true || isJobPod(pod);
}

/** Whether the scheduler has neither given the pod a node nor said that it fits none. */
export function awaitsScheduler({ nodeName, unschedulable }: Pod): boolean {
  return nodeName === undefined && unschedulable === undefined;
}

/** When the pod's readiness last changed, or its containers last restarted. */
export function changedAtMs({ readySinceMs = 0, restarts, createdAtMs }: Pod): number {
  return Math.max(readySinceMs, restarts?.lastAtMs ?? 0, createdAtMs);
}

export function unreadySinceMs({ readySinceMs = 0, createdAtMs }: Pod): number {
  return Math.max(readySinceMs, createdAtMs);
}

/** The kubelet dates the Ready condition as it starts the pod, so a later date on a false one is a loss of readiness. */
export function hasLostReadiness({ ready, readySinceMs = 0, startedAtMs = Infinity }: Pod): boolean {
  return !ready && readySinceMs > startedAtMs + SECOND_MS;
}

/** A pod on a machine that has died goes on saying that it is Ready, so its Node is asked too. */
export function isAvailable(pod: Pod, node: Node | undefined, minReadyMs: number, nowMs: number): boolean {
  if (!pod.ready || !node?.ready || keepsRestarting(pod, nowMs - SETTLES_MS)) return false;
  return minReadyMs === 0 || nowMs >= unreadySinceMs(pod) + minReadyMs;
}

function keepsRestarting({ restarts }: Pod, sinceMs: number): boolean {
  return restarts !== undefined && restarts.count >= MANY_RESTARTS && restarts.lastAtMs >= sinceMs;
}

/** A pod that has gathered its restarts over weeks, or had them all long ago, is not in a loop. */
export function isCrashLooping(pod: Pod): boolean {
  const { ready, restarts, createdAtMs } = pod;
  if (ready || !restarts || restarts.count < CRASH_LOOP_RESTARTS) return false;
  const isRecent = restarts.lastAtMs > unreadySinceMs(pod) - BACKOFF_RESETS_MS;
  return isRecent && restarts.lastAtMs - createdAtMs < restarts.count * BACKOFF_RESETS_MS;
}

/** Whether a pod that is not Ready has had its time, and is not merely starting. */
export function isDown(pod: Pod, timeoutMs: number, nowMs: number): boolean {
  return isCrashLooping(pod) || (!pod.ready && nowMs >= unreadySinceMs(pod) + timeoutMs);
}

/** Whether, at `dueAtMs` or later, the kubelet still fails to start the pod for a cause that waiting will not mend. */
export function isStuckForGood(
  pod: Pod,
  warning: PodWarning | undefined,
  dueAtMs: number,
  nowMs: number,
): boolean {
  if (pod.ready || nowMs < dueAtMs) return false;
  // The warning need not repeat: a kubelet that cannot tear the failed sandbox down never tries another.
  const lacksSandbox =
    pod.phase === 'Pending' && warning?.reason === 'FailedCreatePodSandBox' && !warning.isOvercome;
  return lacksSandbox || pod.waiting?.isLasting === true;
}

export function describeWarning(pod: Pod, { reason, message }: PodWarning): string {
  return `The last warning for ${pod.name} was ${oneLine(reason, 100)}: ${quoted(message, 500)}.`;
}

/** With `nodeNamed`, a pod that still says that it is Ready is told apart from one whose node has died. */
export function describePods(pods: readonly Pod[], nodeNamed?: (name: string) => Node | undefined): string {
  const sentences = pods
    .slice(0, MAX_NAMED_PODS)
    .map((pod) =>
      pod.ready && pod.nodeName && nodeNamed && !nodeNamed(pod.nodeName)?.ready
        ? `Pod ${qualifiedName(pod)} is on ${pod.nodeName}, which is down or has gone.`
        : describePod(pod),
    );
  const more = pods.length - MAX_NAMED_PODS;
  return [...sentences, ...(more > 0 ? [`So do ${more} more.`] : [])].join(' ');
}

function describePod(pod: Pod): string {
  const { nodeName, ready, phase, restarts, unschedulable, containerState } = pod;
  if (unschedulable) return `Pod ${qualifiedName(pod)} cannot be scheduled (${quoted(unschedulable, 200)}).`;
  const readiness = ready ? 'has only just become Ready' : 'is not Ready';
  const running = restarts ? `has restarted ${counted(restarts.count, 'time')}` : readiness;
  const state = phase === 'Failed' ? 'has failed' : running;
  return `Pod ${qualifiedName(pod)}${nodeName ? ` on ${nodeName}` : ''} ${state}${containerState ? ` (${containerState})` : ''}.`;
}
