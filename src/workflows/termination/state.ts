import type { Phase, Target } from '../../domain/termination/facts.js';
import { merged, type TerminationRecord } from '../../domain/termination/record.js';
import type { Ending } from '../../domain/termination/shutdown.js';
import type { DrainReport, Interruption, StepResult } from '../../domain/termination/step.js';
import { type Journal, noted } from '../journal.js';

export interface TerminationState extends Journal<Phase> {
  drain?: DrainReport;
  record?: TerminationRecord;
  interruption?: Interruption;
  ending?: Ending;
}

export interface TerminateNodeInput {
  target: Target;
  /** Set when a run continues as new. */
  carried?: TerminationState;
}

export type TerminationResult = Ending &
  Pick<TerminationState, 'timeline' | 'omittedEntries' | 'drain' | 'record'>;

export function advance(before: TerminationState, result: StepResult, nowMs: number): TerminationState {
  // A step that could not read the Node knows nothing new of it.
  const isBlind = result.status === 'blocked' && !result.interruption;
  const interruption = isBlind ? before.interruption : result.interruption;
  const state = { ...before, record: merged(before.record, result.record), interruption };
  if (result.status === 'ended')
    return { ...state, blockers: { first: [], total: 0 }, ending: result.ending };

  // Once the instance is going its pods get collected, but who stayed is part of the record.
  const drain =
    state.phase === 'AwaitingTermination' ? (state.drain ?? result.drain) : (result.drain ?? state.drain);
  return result.status === 'moved'
    ? noted({ ...state, drain }, result.phase, nowMs)
    : noted({ ...state, drain }, state.phase, nowMs, result.blockers);
}
