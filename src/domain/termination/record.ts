// What a termination's history keeps of it, and how that reads. It is gathered in the workflow, so it stays small.
import type { Override } from '../overrides/log.js';
import { formatTimestamp } from '../primitives/time.js';

export const MAX_RECORDED_PODS = 250;
const MAX_OVERRIDES = 40;

export interface TerminationRecord {
  trigger?: string;
  /** The pods that had to leave, as of the first look. */
  found?: string[];
  evicted?: string[];
  deleted?: string[];
  overrides?: Override[];
}

export function merged(before: TerminationRecord = {}, news: TerminationRecord = {}): TerminationRecord {
  const union = (list: 'evicted' | 'deleted'): string[] =>
    [...new Set([...(before[list] ?? []), ...(news[list] ?? [])])].slice(0, MAX_RECORDED_PODS);
  const overrides = new Map(
    [...(before.overrides ?? []), ...(news.overrides ?? [])].map((override) => [
      JSON.stringify(override),
      override,
    ]),
  );
  return {
    trigger: before.trigger ?? news.trigger,
    found: before.found ?? news.found,
    evicted: union('evicted'),
    deleted: union('deleted'),
    overrides: [...overrides.values()].slice(-MAX_OVERRIDES),
  };
}

/** Pods that we neither evicted nor deleted as far as we know: they left by themselves, or a crash lost our note. */
export function unaccounted({ found = [], evicted = [], deleted = [] }: TerminationRecord): string[] {
  return found.filter((pod) => !evicted.includes(pod) && !deleted.includes(pod));
}

export function describeOverride({ action, atMs, by, reason, deadline }: Override): string {
  const what = deadline ? `deadline set to ${deadline}` : action;
  const when = atMs === undefined ? 'time unknown' : formatTimestamp(atMs);
  return `${when}: ${what}, by ${by ?? 'unknown'}${reason ? `: ${reason}` : ', no reason given'}`;
}
