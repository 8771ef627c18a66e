// Where a workflow stands and how it got there, bounded in size, and the Markdown that the UI shows of it.
import { type Blocker, blockerKey, sameBlockers } from '../../domain/lifecycle/blocker.js';
import { type Stage, summaryOfPhase } from '../../domain/lifecycle/stage.js';
import {
  listed,
  markdownCode,
  markdownText,
  oneLine,
  type Sample,
  sample,
} from '../../domain/primitives/text.js';
import { formatTimestamp } from '../../domain/primitives/time.js';

const MAX_TIMELINE_ENTRIES = 60;
/** When the timeline is full, its middle goes: how it began matters as much as where it stands. */
const KEPT_FROM_THE_START = 10;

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

/** The line that the Temporal UI shows on an activity or a timer. */
export function summaryOf({ phase, blockers }: Journal, stages: readonly Stage[]): string {
  const [first] = blockers.first;
  if (!first) return summaryOfPhase(stages, phase);
  const others = blockers.total > 1 ? ` and ${blockers.total - 1} more` : '';
  return markdownText(oneLine(`Blocked: ${first.kind} on ${first.subject}`, 150)) + others;
}

export function blockersSection({ blockers: { first, total } }: Journal): string {
  const items = first.map(({ kind, message, sinceMs, clearsByItself, fix, undo }) => {
    const outlook = clearsByItself ? 'It can clear by itself.' : 'It cannot clear by itself.';
    const item = `- **${kind}** since ${formatTimestamp(sinceMs)}: ${markdownText(message)} ${outlook}`;
    return [item, fix && `Fix: ${markdownCode(fix)}`, undo && `Undo: ${markdownCode(undo)}`]
      .filter(Boolean)
      .join(' ');
  });
  return section(
    'Blocked by',
    total > first.length ? [...items, `- And ${total - first.length} more.`] : items,
  );
}

export function timelineSection({ timeline, omittedEntries }: Journal): string {
  const items = timeline.map(
    ({ atMs, phase, blockedBy }) =>
      `- ${formatTimestamp(atMs)} ${phase}${blockedBy ? `, blocked by ${markdownText(listed(blockedBy))}` : ''}`,
  );
  if (omittedEntries > 0) items.splice(KEPT_FROM_THE_START, 0, `- (${omittedEntries} entries left out)`);
  return section('Timeline', items);
}

/** Leaves out the paragraphs that have nothing to say. */
export function report(...paragraphs: (string | false | undefined)[]): string {
  return paragraphs.filter(Boolean).join('\n\n');
}

export function section(title: string, items: string[]): string {
  return items.length > 0 ? `#### ${title}\n${items.join('\n')}` : '';
}
