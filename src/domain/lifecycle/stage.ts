// What the four lifecycles have in common. Each is a list of stages, which one workflow loop follows.
import type { Blocker } from './blocker.js';

export interface Stage<Phase extends string = string> {
  /** What users see while an object is in this stage. */
  phase: Phase;
  /** The activity type that shows the stage in a history. Once released, it never changes. */
  activity: string;
  /** One line for the Temporal UI and the object's condition. */
  summary: string;
  /** More phases that the same activity serves, with their summaries. */
  otherPhases?: Readonly<Record<string, string>>;
}

/** A change that a plan calls for. Planning is pure: only an activity calls `perform`, and it supplies the I/O. */
export interface Action<Operations, Result = void> {
  type: string;
  perform: (operations: Operations) => Promise<Result>;
}

/** What the activity of every stage is given. Histories store it, so the field names never change. */
export interface StepInput<Target> {
  target: Target;
  /** The blockers that the workflow already shows. An activity that only finds them again has nothing to report. */
  shown: Blocker[];
}

/** Throws for a phase that a later release added, which fails the run so that it starts again from its object. */
export function stageOf<S extends Stage>(stages: readonly S[], phase: string): S {
  const stage = stages.find((one) => one.phase === phase || Object.hasOwn(one.otherPhases ?? {}, phase));
  if (!stage) throw new Error(`This worker does not know the phase ${phase}.`);
  return stage;
}

export function summaryOfPhase(stages: readonly Stage[], phase: string): string {
  const { summary, otherPhases } = stageOf(stages, phase);
  return otherPhases?.[phase] ?? summary;
}
