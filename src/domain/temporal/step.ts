// The contract between every workflow and its steps. Histories store all of it, so it stays small.
import type { HookWorkflow } from '../annotations/hook-run.js';
import type { Blocker } from '../blockers/blocker.js';
import type { Sample } from '../primitives/text.js';

export interface StepRequest<Target> {
  target: Target;
  /** The blockers that the workflow already shows. A step that only finds them again has nothing to report. */
  shown: readonly Blocker[];
  /** The phase that the workflow shows while the step runs. */
  phase?: string;
  /** The id of the hook's workflow that is running beside the step. */
  hookWorkflowId?: string;
}

/** A step does its own work and never names the next. Only the workflow knows the order. */
export type StepResult<Value = object> = (Done & Value) | Undone | Stopped | Waiting;

interface AnyResult {
  /** The hook's workflow that should be running now. Any other is cancelled, unless this is `unknown`. */
  hookWorkflow?: HookWorkflow | 'unknown';
}

export interface Done extends AnyResult {
  status: 'done';
  /** The phases that have nothing to do just now. The workflow passes over their steps, which saves an activity each. */
  skips?: string[];
}

/** The work of an earlier step no longer holds, as when a pod lands on a drained node. The steps start over. */
export interface Undone extends AnyResult {
  status: 'undone';
  skips?: string[];
}

/** No later step is to run, as when the object has gone or its rollout has halted. */
export interface Stopped extends AnyResult {
  status: 'stopped';
}

/** The workflow shows the blockers, and then runs the step again. */
export interface Waiting extends AnyResult {
  status: 'waiting';
  blockers: Sample<Blocker>;
  /** The workflow first sleeps for this long, or until a signal. */
  sleepMs?: number;
  /** The sleep ends at this time at the latest, however late the result arrives. */
  wakeAtMs?: number;
  /** What the Temporal UI says of the sleep, where the phase and the blockers do not explain it. */
  sleepSummary?: string;
  /** No watch shows the blockers clear, so the next activity polls by being retried. */
  isPolled?: boolean;
  /** The phase to show from now on, for a step that has several. */
  phase?: string;
}

/** A sleep that only a signal or `wakeAtMs` ends. JSON has no infinity. */
export const FOREVER_MS = Number.MAX_SAFE_INTEGER;

/** The decisions behind one step. */
export interface Stage<Phase extends string = string> {
  /** What users see while the step runs. */
  phase: Phase;
  /** One line for the Temporal UI and the object's condition. */
  summary: string;
}

export function summariesOf<Phase extends string>(stages: readonly Stage<Phase>[]): Record<Phase, string> {
  return Object.fromEntries(stages.map(({ phase, summary }) => [phase, summary])) as Record<Phase, string>;
}
