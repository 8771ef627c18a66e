// The contract between `terminateNode` and its activities, and the record that they gather. Histories store both,
// so they stay small.
import type { HookRun } from '../annotations/hook-run.js';
import type { Override } from '../annotations/override-log.js';
import type { Sample } from '../primitives/text.js';
import { formatTimestamp } from '../primitives/time.js';
import type { StepRequest, StepResult } from '../temporal/step.js';
import type { Target } from './facts.js';

export type TerminationRequest = StepRequest<Target> & TerminationContext;

export interface TerminationContext {
  /** The phases of the steps that the workflow has put before this one. */
  earlier: string[];
  phaseSinceMs: number;
  /** No step has reported the trigger yet. */
  isFirstStep?: boolean;
  /** The workflow knows of a lifecycle hook, and is keeping it alive. */
  keepsHook?: boolean;
}

/** The drain as a step last saw it. */
export interface DrainReport {
  deadlineMs?: number;
  queued: Sample<string>;
  notDrained: Sample<string>;
}

export interface Ending {
  // `HandedOver` means that the node was drained and left for Karpenter to terminate.
  outcome: 'Terminated' | 'Released' | 'Cancelled' | 'HandedOver';
  message: string;
}

export type TerminationStepResult = StepResult & TerminationReport;

/** What a step says besides its status. */
export interface TerminationReport {
  /** Set once the Node no longer asks for termination. */
  ending?: Ending;
  drain?: DrainReport;
  /** What the step has to add to the termination's record. */
  record?: TerminationRecord;
  /** Absent if AWS has sent no notice. */
  interruption?: Interruption;
  /** Set if EC2 has said that the ended instance left no interface of the VPC CNI's. */
  leftNoInterfaces?: boolean;
}

export interface Interruption {
  isSpot: boolean;
  hasOpenHook: boolean;
  notes: string[];
}

export interface HookBeat {
  againInMs: number;
  interruption?: Interruption;
}

export const MAX_RECORDED_PODS = 250;
const MAX_OVERRIDES = 40;

export interface TerminationRecord {
  trigger?: string;
  /** The pods that had to leave, as of the first reconcile. */
  found?: string[];
  evicted?: string[];
  deleted?: string[];
  overrides?: Override[];
  hooks?: HookRun[];
}

export function merged(before: TerminationRecord = {}, added: TerminationRecord = {}): TerminationRecord {
  const union = (list: 'evicted' | 'deleted'): string[] =>
    [...new Set([...(before[list] ?? []), ...(added[list] ?? [])])].slice(0, MAX_RECORDED_PODS);
  const overrides = new Map(
    [...(before.overrides ?? []), ...(added.overrides ?? [])].map((override) => [
      JSON.stringify(override),
      override,
    ]),
  );
  return {
    trigger: before.trigger ?? added.trigger,
    found: before.found ?? added.found,
    evicted: union('evicted'),
    deleted: union('deleted'),
    overrides: [...overrides.values()].slice(-MAX_OVERRIDES),
    hooks: added.hooks?.length ? added.hooks : before.hooks,
  };
}

/** Pods that we neither evicted nor deleted as far as we know: they left by themselves, or a crash lost our note. */
export function unaccounted({ found = [], evicted = [], deleted = [] }: TerminationRecord): string[] {
  return found.filter((pod) => !evicted.includes(pod) && !deleted.includes(pod));
}

export function describeOverride({ action, atMs, by, reason, deadline }: Override): string {
  const what = deadline ? `deadline set to ${deadline}` : action;
  const why = reason ? `: ${reason}` : ', no reason given';
  // Only the commands log an author and a time. A rollout, for one, retires its node with the annotation alone.
  if (atMs === undefined && by === undefined) return `${what}, from an annotation or a setting${why}`;
  const when = atMs === undefined ? 'time unknown' : formatTimestamp(atMs);
  return `${when}: ${what}, by ${by ?? 'unknown'}${why}`;
}
