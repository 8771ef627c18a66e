// When a stage has to start, for its window to replace each node before `maxNodeAge`.
import type { RolloutSpec, RolloutStatus } from '../api/node-rollout.js';
import type { Finding } from '../blockers/blocker.js';
import { counted } from '../primitives/text.js';
import { formatDuration, formatRoughly, MINUTE_MS } from '../primitives/time.js';
import { windowAt } from '../replacement/window.js';
import { settingsOf } from '../rollout/rollout.js';
import { timeLeftMs } from '../rollout/status.js';

const GUESSED_PACE = { bootMs: 3 * MINUTE_MS, moveMs: 2 * MINUTE_MS, measured: 0 };
/** Few groups need more soaks than this to prove every service. */
const GUESSED_SOAKS = 3;
/** A rollout may meet a PDB or a slow launch, so it is given this many times its estimate. */
const CAUTION = 2;

/** The share of `maxNodeAge` that is kept in hand, and the share by which younger nodes are taken along. */
const MARGIN = 0.05;
const BATCH = 0.1;

/** How long it takes to replace this many nodes, while the window is open. */
export function workMsOf(
  spec: RolloutSpec,
  nodes: number,
  pace: RolloutStatus['pace'] = GUESSED_PACE,
): number {
  const soaks = Math.min(nodes, GUESSED_SOAKS);
  const counts = { total: nodes, remaining: nodes, soaks: { left: soaks, rounds: soaks } };
  return timeLeftMs(settingsOf(spec), { ...counts, pace, underWay: [], blockers: [] }, 0) ?? 0;
}

/** When work that begins at `fromMs` ends. It looks no further than `untilMs`. */
function finishAtMs(window: string | undefined, workMs: number, fromMs: number, untilMs: number): number {
  let [atMs, leftMs] = [fromMs, workMs];
  while (window !== undefined && leftMs > 0 && atMs < untilMs) {
    const { opensAtMs, closesAtMs = atMs } = windowAt(window, atMs);
    if (opensAtMs === undefined && closesAtMs - atMs >= leftMs) break;
    leftMs -= closesAtMs - atMs;
    atMs = opensAtMs ?? closesAtMs;
  }
  return atMs + leftMs;
}

export interface Ageing {
  maxAgeMs: number;
  minImageAgeMs: number;
  window?: string;
  /** Of this stage and those before it, which go first. */
  workMs: number;
  refreshMs: number;
  nowMs: number;
}

/**
 * A node that has reached `dueAtAgeMs` cannot wait for the next reconcile. Its rollout takes those of `olderThanMs` too,
 * so that nodes of much the same age share their soaks. Neither is under half of the limit, or the policy would never rest.
 */
export function ageLimitsOf(ageing: Ageing): { dueAtAgeMs: number; olderThanMs: number } {
  const { maxAgeMs, minImageAgeMs, window, workMs, refreshMs, nowMs } = ageing;
  // A group launches only its newest version, so an image that comes at the last moment holds up every replacement.
  const slackMs = refreshMs + maxAgeMs * MARGIN + Math.min(minImageAgeMs, maxAgeMs / 4);
  const leadMs = finishAtMs(window, CAUTION * workMs, nowMs + slackMs, nowMs + maxAgeMs) - nowMs;
  const atLeastHalf = (ageMs: number): number => Math.max(maxAgeMs / 2, ageMs);
  return {
    dueAtAgeMs: atLeastHalf(maxAgeMs - leadMs),
    olderThanMs: atLeastHalf(maxAgeMs * (1 - BATCH) - leadMs),
  };
}

/** A Monday. The answer must not change with the day on which it is asked, or the status would be rewritten. */
const ANY_WEEK_MS = Date.UTC(2024, 0, 1);
const WEEK_MS = 7 * 24 * 60 * MINUTE_MS;

/** Whether the work may not fit, from the worst moment of the week, into the half of its life in which a node can be replaced. */
export function tightWindowFinding(
  { maxAgeMs, window, workMs }: Ageing,
  nodes: number,
  subject: string,
): Finding | undefined {
  const startsMs = [ANY_WEEK_MS];
  for (let atMs = ANY_WEEK_MS; window !== undefined && atMs < ANY_WEEK_MS + WEEK_MS;) {
    const { opensAtMs, closesAtMs = atMs } = windowAt(window, atMs);
    startsMs.push((atMs = opensAtMs ?? closesAtMs));
  }
  const fits = (fromMs: number): boolean =>
    finishAtMs(window, workMs, fromMs, fromMs + maxAgeMs) <= fromMs + maxAgeMs / 2;
  if (nodes === 0 || startsMs.every(fits)) return undefined;
  const limit = `to keep them under ${formatDuration(maxAgeMs)}`;
  const verdict =
    window === undefined
      ? `which is too long ${limit}. Raise`
      : `and the window ${window} is too small ${limit}. Widen it, or raise`;
  const message = `Replacing its ${counted(nodes, 'node')}, and those of the stages before it, takes about ${formatRoughly(workMs)}, ${verdict} maxSurge, parallel or maxNodeAge.`;
  return { kind: 'WindowTooSmall', subject, message, clearsByItself: false };
}
