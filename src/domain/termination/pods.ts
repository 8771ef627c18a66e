import {
  isFinished,
  isJobPod,
  type Node,
  type Pdb,
  type Pod,
  selects,
  tolerates,
  workloadKeyOf,
} from '../kubernetes/objects.js';
import { DISRUPTED_TAINT } from '../names/names.js';
import { isKeptByRollout } from '../ownership/owner.js';
import { earliest, MINUTE_MS, parseDuration, SECOND_MS } from '../primitives/time.js';

/** As in Karpenter's `IsStuckTerminating`, a pod that is this long past its grace period no longer holds up a drain. */
const STUCK_MARGIN_MS = MINUTE_MS;
/** A kubelet does not cut short a termination that is under way, so a pod can outlast the grace that it was cut to. */
// https://github.com/kubernetes/kubernetes/issues/83916
const DEADLINE_MARGIN_MS = 5 * SECOND_MS;
/** The scheduler may place a pod or two before it sees the cordon. A workload that keeps coming back is bypassing it. */
const MAX_LATE_REMOVALS = 3;
/** After an API server restart, the scheduler's watch of Nodes can be down for about this long. */
const SCHEDULER_LAG_MS = MINUTE_MS;

export const LAST_TIER = 4;

type StayReason =
  | 'finished'
  | 'tolerates the taint'
  | 'static'
  | 'stuck terminating'
  | 'pinned to the node'
  | 'came back after its eviction'
  | 'the instance is stopped'
  | "a DaemonSet's"
  | 'owns a pre-terminate hook';

export type Verdict =
  | { action: 'stay'; reason: StayReason }
  | { action: 'delete'; graceSeconds: number }
  | { action: 'evict'; changesAtMs?: number }
  | { action: 'wait'; reason: 'exiting' | 'do-not-disrupt' | 'recreated' | 'rollout'; changesAtMs?: number };

export interface DrainContext {
  nowMs: number;
  deadlineMs?: number;
  node: Node;
  pdbs?: readonly Pdb[];
  leavesDaemons?: boolean;
  /** Karpenter does the draining, and we only explain it. */
  isKarpenters?: boolean;
  /** The instance is stopped, so none of its pods is running. */
  isStopped?: boolean;
  keptForHooks?: { pods: readonly Pod[]; untilMs?: number };
}

// Which pods stay, and when one is stuck, follows Karpenter's `IsDrainable`, but for those that tolerate every taint.
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/utils/pod/scheduling.go
export function decidePod(pod: Pod, context: DrainContext): Verdict {
  const { nowMs, deadlineMs, node } = context;
  const reason = reasonToStay(pod, context);
  if (reason) return { action: 'stay', reason };
  if (pod.deletion) return decideTerminating(pod.deletion, deadlineMs);

  const dueAtMs = deadlineMs === undefined ? undefined : deadlineMs - pod.graceMs;
  // A user's deadline outranks a rollout once the pod is due. The rollout's own is renewed whenever it lets more pods go.
  const outrankedAtMs = node.deadline?.text === node.rollout?.deadline ? undefined : dueAtMs;
  if (awaitsRollout(pod, context) && nowMs < (outrankedAtMs ?? Infinity))
    return { action: 'wait', reason: 'rollout', changesAtMs: outrankedAtMs };

  const removals = isLate(pod, node) ? (node.lateRemovals[workloadKeyOf(pod) ?? ''] ?? 0) : 0;
  if (removals > 0 && goesLast(pod, context))
    return { action: 'stay', reason: 'came back after its eviction' };
  if (removals >= MAX_LATE_REMOVALS) {
    const changesAtMs = earliest(dueAtMs, lateEvictionAtMs(pod, node));
    if (nowMs < (changesAtMs ?? Infinity)) return { action: 'wait', reason: 'recreated', changesAtMs };
    // At the deadline one more pod is deleted gracefully. Its successor goes down with the machine.
    if (removals > MAX_LATE_REMOVALS && nowMs >= (dueAtMs ?? Infinity))
      return { action: 'stay', reason: 'pinned to the node' };
  }

  // This comes before any protection, because waiting longer would eat into the pod's own grace period.
  // https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/node/termination/terminator/terminator.go
  if (deadlineMs !== undefined && nowMs >= deadlineMs - pod.graceMs) {
    return { action: 'delete', graceSeconds: gracefulSeconds(Math.ceil((deadlineMs - nowMs) / SECOND_MS)) };
  }

  const protection = protectionOf(pod);
  if (protection.kind === 'indefinite' || waitsForSafeToEvict(pod, node))
    return { action: 'wait', reason: 'do-not-disrupt', changesAtMs: dueAtMs };
  if (protection.kind === 'timed' && nowMs < protection.untilMs) {
    return { action: 'wait', reason: 'do-not-disrupt', changesAtMs: earliest(dueAtMs, protection.untilMs) };
  }
  return { action: 'evict', changesAtMs: dueAtMs };
}

function reasonToStay(pod: Pod, context: DrainContext): StayReason | undefined {
  const { nowMs, deadlineMs, node, leavesDaemons, isKarpenters, isStopped } = context;
  const isStuck = nowMs >= stuckAtMs(pod, deadlineMs);
  // The kubelet sets the final phase first, and deletes the object once it has cleaned up. A StatefulSet waits for that.
  const awaitsKubelet = pod.deletion && node.ready && pod.finalizers.length === 0 && !isStuck;
  if (isFinished(pod) && !awaitsKubelet) return 'finished';
  if (isStopped) return 'the instance is stopped';

  const tolerance = toleranceOf(pod);
  // Tolerating everything says where a pod may run, and not that it may be killed.
  if (tolerance === 'by-name' || (tolerance === 'everything' && (pod.isDaemon || isKarpenters)))
    return 'tolerates the taint';
  // The API server cannot remove a static pod: https://kubernetes.io/docs/concepts/workloads/pods/static-pods/
  if (pod.isStatic) return 'static';
  if (pod.isDaemon && leavesDaemons) return "a DaemonSet's";
  if (context.keptForHooks?.pods.includes(pod)) return 'owns a pre-terminate hook';
  return isStuck ? 'stuck terminating' : undefined;
}

/** A rollout moves a node's pods a few at a time. A notice from AWS outranks that. */
function awaitsRollout({ uid }: Pod, { node, nowMs }: DrainContext): boolean {
  const { evictable, evictsUntilMs = Infinity } = node.rollout ?? {};
  if (!isKeptByRollout(node) || node.notices.cause !== undefined) return false;
  return nowMs >= evictsUntilMs || evictable?.includes(uid) === false;
}

/** Whether the pod was created after the cordon. Creation times are whole seconds, so a pod that tolerates every taint gets a second's margin. */
function isLate(pod: Pod, { progress, deletedAtMs = 0 }: Node): boolean {
  const { cordonedAtMs = Infinity } = progress;
  return (
    pod.createdAtMs >
    (toleranceOf(pod) === 'everything' ? cordonedAtMs - SECOND_MS : Math.max(cordonedAtMs, deletedAtMs))
  );
}

/**
 * A pod that does not tolerate the cordon may have come from a scheduler that had yet to see it, so its eviction is
 * tried again. The wait doubles each time, which spares a pod that its template really pins to the node. A Job's
 * pod is left to finish, because each eviction counts against the Job's `backoffLimit`.
 */
export function lateEvictionAtMs(pod: Pod, { progress: { cordonedAtMs } }: Node): number | undefined {
  if (toleranceOf(pod) !== 'none' || isJobPod(pod) || cordonedAtMs === undefined) return undefined;
  return pod.createdAtMs + Math.max(SCHEDULER_LAG_MS, pod.createdAtMs - cordonedAtMs);
}

/** The workload to count this pod's removal against, if it has put a pod back on the cordoned node or can do so. */
export function lateWorkloadOf(pod: Pod, node: Node, removal: 'evict' | 'delete'): string | undefined {
  const workload = isLate(pod, node) || toleranceOf(pod) === 'everything' ? workloadKeyOf(pod) : undefined;
  // A count past the limit means that a deadline has had its one deletion, so further evictions must not add to it.
  const isAtLimit = (node.lateRemovals[workload ?? ''] ?? 0) >= MAX_LATE_REMOVALS;
  return removal === 'evict' && isAtLimit ? undefined : workload;
}

/** An unprotected pod that tolerates every taint can come straight back, so it is evicted once, after all the others. */
function goesLast(pod: Pod, { node, pdbs = [] }: DrainContext): boolean {
  const isProtected =
    pod.doNotDisrupt !== undefined || waitsForSafeToEvict(pod, node) || pdbs.some((pdb) => selects(pdb, pod));
  return toleranceOf(pod) === 'everything' && !isProtected;
}

/** cluster-autoscaler's annotation is about voluntary work, so it holds up a retirement or a rollout and no deletion. */
// https://github.com/kubernetes/autoscaler/blob/master/cluster-autoscaler/FAQ.md#what-types-of-pods-can-prevent-ca-from-removing-a-node
export function waitsForSafeToEvict(
  { isUnsafeToEvict = false, isDaemon }: Pod,
  { deletedAtMs }: Node,
): boolean {
  return isUnsafeToEvict && !isDaemon && deletedAtMs === undefined;
}

export function stuckAtMs({ deletion }: Pod, deadlineMs = Infinity): number {
  const { dueAtMs = Infinity } = deletion ?? {};
  return Math.min(dueAtMs + STUCK_MARGIN_MS, Math.max(dueAtMs, deadlineMs) + DEADLINE_MARGIN_MS);
}

function decideTerminating(deletion: NonNullable<Pod['deletion']>, deadlineMs = Infinity): Verdict {
  // The API server measures a shortened grace from the first delete, not from ours.
  const deletedAtMs = deletion.dueAtMs - deletion.graceMs;
  const graceSeconds = gracefulSeconds(Math.ceil((deadlineMs - deletedAtMs) / SECOND_MS));
  if (graceSeconds * SECOND_MS < deletion.graceMs) return { action: 'delete', graceSeconds };
  return { action: 'wait', reason: 'exiting' };
}

/** With no grace the object would vanish while its containers run, and a StatefulSet would start a duplicate. */
function gracefulSeconds(seconds: number): number {
  return Math.max(1, seconds);
}

function toleranceOf({ tolerations }: Pod): 'none' | 'by-name' | 'everything' {
  const matching = tolerations.filter((toleration) => tolerates(toleration, DISRUPTED_TAINT));
  if (matching.length === 0) return 'none';
  return matching.some(({ key }) => key) ? 'by-name' : 'everything';
}

type Protection = { kind: 'none' | 'invalid' | 'indefinite' } | { kind: 'timed'; untilMs: number };

// https://karpenter.sh/docs/concepts/disruption/#pod-level-controls
export function protectionOf({ doNotDisrupt, startedAtMs }: Pod): Protection {
  if (doNotDisrupt === undefined) return { kind: 'none' };
  if (doNotDisrupt === 'true') return { kind: 'indefinite' };
  const durationMs = parseDuration(doNotDisrupt) ?? 0;
  if (durationMs <= 0) return { kind: 'invalid' };
  return startedAtMs === undefined
    ? { kind: 'indefinite' }
    : { kind: 'timed', untilMs: startedAtMs + durationMs };
}

/** Lower tiers leave first, as in Karpenter, so that agents outlive the applications that they serve. */
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/node/termination/terminator/terminator.go
export function tierOf(pod: Pod, context: DrainContext): number {
  return goesLast(pod, context) ? LAST_TIER : (pod.isCritical ? 2 : 0) + (pod.isDaemon ? 1 : 0);
}

export function holdsAt(protection: Protection, nowMs: number): boolean {
  return protection.kind === 'indefinite' || (protection.kind === 'timed' && nowMs < protection.untilMs);
}
