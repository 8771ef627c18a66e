import { DISRUPTED_TAINT } from '../names.js';
import type { Pod, Toleration } from '../objects.js';
import { earliest, MINUTE_MS, parseDuration, SECOND_MS } from '../time.js';

/** How long past its grace a pod may stay Terminating before we conclude that no kubelet will finish it. */
const STUCK_MARGIN_MS = MINUTE_MS;
/** No scheduler is this late in seeing a cordon, so a later pod was put on the node by name. */
const SCHEDULER_LAG_MS = 30 * SECOND_MS;

export type StayReason =
  'finished' | 'tolerates the taint' | 'static' | 'stuck terminating' | 'pinned to the node';

export type Verdict =
  | { action: 'leave'; reason: StayReason }
  | { action: 'delete'; graceSeconds: number }
  | { action: 'evict'; changesAtMs?: number }
  | { action: 'wait'; reason: 'exiting' | 'do-not-disrupt' | 'recreated'; changesAtMs?: number };

export interface DrainClock {
  nowMs: number;
  deadlineMs?: number;
  cordonedAtMs?: number;
}

export function decidePod(pod: Pod, { nowMs, deadlineMs, cordonedAtMs }: DrainClock): Verdict {
  if (pod.phase === 'Succeeded' || pod.phase === 'Failed') return { action: 'leave', reason: 'finished' };
  if (pod.tolerations.some(toleratesDisruption)) return { action: 'leave', reason: 'tolerates the taint' };
  if (pod.isStatic) return { action: 'leave', reason: 'static' };
  if (nowMs >= stuckAtMs(pod)) return { action: 'leave', reason: 'stuck terminating' };
  if (pod.deletion) return decideTerminating(pod.deletion, deadlineMs);

  // Removing it would only bring another, for ever.
  if (pod.controller && pod.createdAtMs > (cordonedAtMs ?? Infinity) + SCHEDULER_LAG_MS) {
    if (nowMs >= (deadlineMs ?? Infinity)) return { action: 'leave', reason: 'pinned to the node' };
    return { action: 'wait', reason: 'recreated', changesAtMs: deadlineMs };
  }

  // Checked before any protection: waiting longer would eat into the pod's own grace.
  if (deadlineMs !== undefined && nowMs >= deadlineMs - pod.graceMs) {
    return { action: 'delete', graceSeconds: gracefulSeconds(Math.ceil((deadlineMs - nowMs) / SECOND_MS)) };
  }

  const dueAtMs = deadlineMs === undefined ? undefined : deadlineMs - pod.graceMs;
  const protection = protectionOf(pod);
  if (protection.kind === 'indefinite')
    return { action: 'wait', reason: 'do-not-disrupt', changesAtMs: dueAtMs };
  if (protection.kind === 'timed' && nowMs < protection.untilMs) {
    return { action: 'wait', reason: 'do-not-disrupt', changesAtMs: earliest(dueAtMs, protection.untilMs) };
  }
  return { action: 'evict', changesAtMs: dueAtMs };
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

/** With no grace the object would vanish while its containers run, and a StatefulSet would start a twin. */
function gracefulSeconds(seconds: number): number {
  return Math.max(1, seconds);
}

function toleratesDisruption({ key, operator, value, effect }: Toleration): boolean {
  if (effect && effect !== DISRUPTED_TAINT.effect) return false;
  if (key && key !== DISRUPTED_TAINT.key) return false;
  return operator === 'Exists' || ((!operator || operator === 'Equal') && !value);
}

export type Protection = { kind: 'none' | 'invalid' | 'indefinite' } | { kind: 'timed'; untilMs: number };

export function protectionOf({ doNotDisrupt, startedAtMs }: Pod): Protection {
  if (doNotDisrupt === undefined) return { kind: 'none' };
  if (doNotDisrupt === 'true') return { kind: 'indefinite' };
  const durationMs = parseDuration(doNotDisrupt) ?? 0;
  if (durationMs <= 0) return { kind: 'invalid' };
  return startedAtMs === undefined
    ? { kind: 'indefinite' }
    : { kind: 'timed', untilMs: startedAtMs + durationMs };
}

/** Lower tiers leave first, so that agents outlive the applications that they serve. */
export function tierOf({ isCritical, isDaemon }: Pod): number {
  return (isCritical ? 2 : 0) + (isDaemon ? 1 : 0);
}
