import { defineQuery } from '@temporalio/workflow';
import { blockerKey, sameBlockers, type Blocker } from '../../domain/blocker.js';
import type { Phase, Target } from '../../domain/termination/facts.js';
import type { Ending } from '../../domain/termination/shutdown.js';
import type { DrainReport, StepResult } from '../../domain/termination/step.js';
import { sample, type Sample } from '../../domain/text.js';

const MAX_TIMELINE_ENTRIES = 60;
/** When the timeline is full, its middle goes: how it began matters as much as where it stands. */
const KEPT_FROM_THE_START = 10;

export interface TimelineEntry {
  atMs: number;
  phase: Phase;
  blockedBy?: Sample<string>;
}

export interface TerminationState {
  phase: Phase;
  phaseSinceMs: number;
  blockers: Sample<Blocker>;
  drain?: DrainReport;
  timeline: TimelineEntry[];
  omittedEntries: number;
  ending?: Ending;
}

export interface TerminateNodeInput {
  target: Target;
  /** Set when a run continues as new. */
  carried?: TerminationState;
}

export type TerminationResult = Ending & Pick<TerminationState, 'timeline' | 'drain'>;

export const statusQuery = defineQuery<TerminationState>('status');

export function initialState(nowMs: number): TerminationState {
  const phase = 'Cordoning';
  return {
    phase,
    phaseSinceMs: nowMs,
    blockers: sample([]),
    timeline: [{ atMs: nowMs, phase }],
    omittedEntries: 0,
  };
}

export function advance(state: TerminationState, result: StepResult, nowMs: number): TerminationState {
  if (result.status === 'ended') return { ...state, blockers: sample([]), ending: result.ending };

  const phase = result.status === 'moved' ? result.phase : state.phase;
  const blockers = result.status === 'blocked' ? result.blockers : sample<Blocker>([]);
  const next = {
    ...state,
    phase,
    phaseSinceMs: phase === state.phase ? state.phaseSinceMs : nowMs,
    blockers,
    // From here on the pods are being collected, and who stayed is part of the record.
    drain:
      state.phase === 'AwaitingTermination' ? (state.drain ?? result.drain) : (result.drain ?? state.drain),
  };
  if (phase === state.phase && sameBlockers(blockers.first, state.blockers.first)) return next;

  const blockedBy =
    blockers.total > 0
      ? { first: blockers.first.slice(0, 3).map(blockerKey), total: blockers.total }
      : undefined;
  const timeline = [...state.timeline, { atMs: nowMs, phase, blockedBy }];
  const omitted = timeline.splice(KEPT_FROM_THE_START, Math.max(0, timeline.length - MAX_TIMELINE_ENTRIES));
  return { ...next, timeline, omittedEntries: state.omittedEntries + omitted.length };
}
