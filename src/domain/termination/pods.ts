import { DISRUPTED_TAINT } from '../kubernetes/names.js';
import { isFinished, type Node, type Pod, type Toleration } from '../kubernetes/objects.js';
import { earliest, MINUTE_MS, parseDuration, SECOND_MS } from '../primitives/time.js';

/** As in Karpenter's `IsStuckTerminating`, a pod that is this long past its grace period no longer holds up a drain. */
const STUCK_MARGIN_MS = MINUTE_MS;
/** The scheduler may place a pod or two before it sees the cordon. A workload that keeps coming back is bypassing it. */
const MAX_LATE_REMOVALS = 3;

export type StayReason =
  | 'finished'
  | 'tolerates the taint'
  | 'static'
  | 'stuck terminating'
  | 'pinned to the node'
  | "a DaemonSet's";

export type Verdict =
  | { action: 'leave'; reason: StayReason }
  | { action: 'delete'; graceSeconds: number }
  | { action: 'evict'; changesAtMs?: number }
  | { action: 'wait'; reason: 'exiting' | 'do-not-disrupt' | 'recreated'; changesAtMs?: number };

export interface DrainClock {
  nowMs: number;
  deadlineMs?: number;
  node: Node;
  leavesDaemons?: boolean;
}

// Which pods stay, and when one is stuck, follows Karpenter's `IsDrainable`.
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/utils/pod/scheduling.go
export function decidePod(pod: Pod, { nowMs, deadlineMs, node, leavesDaemons }: DrainClock): Verdict {
  if (isFinished(pod)) return { action: 'leave', reason: 'finished' };
  if (pod.tolerations.some(toleratesDisruption)) return { action: 'leave', reason: 'tolerates the taint' };
  // The API server cannot remove a static pod: https://kubernetes.io/docs/concepts/workloads/pods/static-pods/
  if (pod.isStatic) return { action: 'leave', reason: 'static' };
  if (pod.isDaemon && leavesDaemons) return { action: 'leave', reason: "a DaemonSet's" };
  if (nowMs >= stuckAtMs(pod)) return { action: 'leave', reason: 'stuck terminating' };
  if (pod.deletion) return decideTerminating(pod.deletion, deadlineMs);

  const dueAtMs = deadlineMs === undefined ? undefined : deadlineMs - pod.graceMs;
  const removals = node.lateRemovals[lateWorkloadOf(pod, node) ?? ''] ?? 0;
  if (removals >= MAX_LATE_REMOVALS) {
    if (nowMs < (dueAtMs ?? Infinity)) return { action: 'wait', reason: 'recreated', changesAtMs: dueAtMs };
    // At the deadline one more pod is deleted gracefully. Its successor goes down with the machine.
    if (removals > MAX_LATE_REMOVALS) return { action: 'leave', reason: 'pinned to the node' };
  }

  // This comes before any protection, because waiting longer would eat into the pod's own grace period.
  // https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/node/termination/terminator/terminator.go
  if (deadlineMs !== undefined && nowMs >= deadlineMs - pod.graceMs) {
    return { action: 'delete', graceSeconds: gracefulSeconds(Math.ceil((deadlineMs - nowMs) / SECOND_MS)) };
  }

  const protection = protectionOf(pod);
  if (protection.kind === 'indefinite')
    return { action: 'wait', reason: 'do-not-disrupt', changesAtMs: dueAtMs };
  if (protection.kind === 'timed' && nowMs < protection.untilMs) {
    return { action: 'wait', reason: 'do-not-disrupt', changesAtMs: earliest(dueAtMs, protection.untilMs) };
  }
  return { action: 'evict', changesAtMs: dueAtMs };
}

/** The workload that created this pod after the cordon, if one did. */
export function lateWorkloadOf({ controller, namespace, createdAtMs }: Pod, node: Node): string | undefined {
  const isLate = createdAtMs > Math.max(node.progress.cordonedAtMs ?? Infinity, node.deletedAtMs ?? 0);
  return controller && isLate ? `${namespace}/${controller.kind}/${controller.name}` : undefined;
}

export function stuckAtMs({ deletion }: Pod): number {
  return (deletion?.dueAtMs ?? Infinity) + STUCK_MARGIN_MS;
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

// https://kubernetes.io/docs/reference/kubernetes-api/definitions/toleration-v1/
function toleratesDisruption({ key, operator, value, effect }: Toleration): boolean {
  if (effect && effect !== DISRUPTED_TAINT.effect) return false;
  if (key && key !== DISRUPTED_TAINT.key) return false;
  return operator === 'Exists' || ((!operator || operator === 'Equal') && !value);
}

export type Protection = { kind: 'none' | 'invalid' | 'indefinite' } | { kind: 'timed'; untilMs: number };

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
export function tierOf({ isCritical, isDaemon }: Pod): number {
  return (isCritical ? 2 : 0) + (isDaemon ? 1 : 0);
}
