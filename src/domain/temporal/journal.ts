// Where a run stands and how it got there, bounded in size.
import { type Blocker, blockerKey, sameBlockers } from '../blockers/blocker.js';
import { type Sample, sample } from '../primitives/text.js';

const MAX_TIMELINE_ENTRIES = 60;
/** When the timeline is full, its middle goes: how it began matters as much as where it stands. */
export const KEPT_FROM_THE_START = 10;

export interface Journal<Phase extends string = string> {
  phase: Phase;
  phaseSinceMs: number;
  blockers: Sample<Blocker>;
  timeline: { atMs: number; phase: Phase; blockedBy?: Sample<string> }[];
  omittedEntries: number;
}

export function openJournal<Phase extends string>(phase: Phase, nowMs: number): Journal<Phase> {
  const timeline = [{ atMs: nowMs, phase }];
  return { phase, phaseSinceMs: nowMs, blockers: sample([]), timeline, omittedEntries: 0 };
}

export function noted<J extends Journal>(
  journal: J,
  phase: J['phase'],
  nowMs: number,
  blockers: Sample<Blocker> = sample([]),
): J {
  const stays = phase === journal.phase;
  const next = { ...journal, phase, phaseSinceMs: stays ? journal.phaseSinceMs : nowMs, blockers };
  if (stays && sameBlockers(blockers.first, journal.blockers.first)) return next;

  const blockedBy =
    blockers.total > 0
      ? { first: blockers.first.slice(0, 3).map(blockerKey), total: blockers.total }
      : undefined;
  const timeline = [...journal.timeline, { atMs: nowMs, phase, blockedBy }];
  const omitted = timeline.splice(KEPT_FROM_THE_START, Math.max(0, timeline.length - MAX_TIMELINE_ENTRIES));
  return { ...next, timeline, omittedEntries: journal.omittedEntries + omitted.length };
}
