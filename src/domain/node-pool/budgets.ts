// A pool's disruption budgets: how many nodes may be replaced at once, just now.
import { CronExpressionParser } from 'cron-parser';
import { earliest, HOUR_MS, parseDuration } from '../primitives/time.js';
import type { NodePoolSpec } from './node-pool.js';

type Budget = NodePoolSpec['disruption']['budgets'][number];

type Allowance =
  /** `isTimed` if a budget with a schedule is what sets it. */
  { nodes: number; isTimed: boolean; changesAtMs?: number } | { unparsable: string };

const MACROS: Partial<Record<string, string>> = { '@annually': '@yearly', '@midnight': '@daily' };

/** The first firing after this moment, in UTC. Returns undefined if it is no five-field cron expression, or never fires. */
export function nextFiringMs(schedule: string, afterMs: number): number | undefined {
  const text = schedule.trim();
  // The library would read a sixth field as seconds, and give H a random value on each call.
  if (!text.startsWith('@') && (text.split(/\s+/).length !== 5 || /\bH\b/.test(text))) return undefined;
  try {
    return CronExpressionParser.parse(MACROS[text] ?? text, { currentDate: afterMs, tz: 'UTC' })
      .next()
      .getTime();
  } catch {
    return undefined;
  }
}

/** Percentages are of `baseNodes`, rounded up. Expiry follows the budgets for `Drifted`. */
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/apis/v1/nodepool.go
export function allowanceOf(budgets: readonly Budget[], baseNodes: number, nowMs: number): Allowance {
  const allowance = { nodes: Infinity, isTimed: false, changesAtMs: undefined as number | undefined };
  for (const { nodes, reasons = [], schedule, duration = '' } of budgets) {
    const durationMs = parseDuration(duration) ?? HOUR_MS;
    const opensAtMs = schedule === undefined ? -Infinity : nextFiringMs(schedule, nowMs - durationMs);
    if (opensAtMs === undefined) return { unparsable: schedule ?? '' };
    if (reasons.length > 0 && !reasons.includes('Drifted')) continue;

    const isTimed = schedule !== undefined;
    const isActive = opensAtMs <= nowMs;
    if (isTimed)
      allowance.changesAtMs = earliest(allowance.changesAtMs, isActive ? opensAtMs + durationMs : opensAtMs);
    const count = nodes.endsWith('%') ? Math.ceil((baseNodes * parseInt(nodes)) / 100) : Number(nodes);
    if (isActive && (count < allowance.nodes || (count === allowance.nodes && !isTimed)))
      Object.assign(allowance, { nodes: count, isTimed });
  }
  return allowance;
}
