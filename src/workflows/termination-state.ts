// What a run of `terminateNode` remembers, tells its steps, and shows in the Temporal UI.
import { describeRun } from '../domain/annotations/hook-run.js';
import {
  listed,
  markdownCode,
  markdownText,
  oneLine,
  type Sample,
  sample,
  shell,
} from '../domain/primitives/text.js';
import { formatTimestamp } from '../domain/primitives/time.js';
import { type Journal, openJournal } from '../domain/temporal/journal.js';
import type { Target } from '../domain/termination/facts.js';
import { type Phase, TERMINATION_PHASES } from '../domain/termination/stages/index.js';
import {
  describeOverride,
  type DrainReport,
  type Ending,
  type Interruption,
  merged,
  type TerminationContext,
  type TerminationRecord,
  type TerminationReport,
} from '../domain/termination/step.js';
import { blockersSection, report, section, timelineSection } from './engine/details.js';
import type { Definition } from './engine/run.js';

export interface TerminationState extends Journal {
  drain?: DrainReport;
  record?: TerminationRecord;
  interruption?: Interruption;
  ending?: Ending;
}

export const termination: Definition<Target, TerminationState, TerminationContext, TerminationReport> = {
  phases: TERMINATION_PHASES,
  // Most nodes wait for no turn. The cordon reports it if this one has to.
  firstState: (nowMs) => openJournal('Cordoning', nowMs),
  resumes: true,
  requestOf: ({ phaseSinceMs, record, interruption }, earlier) => ({
    earlier,
    phaseSinceMs,
    isFirstStep: record?.trigger === undefined,
    keepsHook: interruption?.hasOpenHook,
  }),
  isUrgent: ({ interruption }) => interruption?.isSpot === true,
  display: (target, state) => ({ details: markdownOf(target, state), phase: state.ending?.outcome }),

  withReport(before, { status, ending, drain, record, interruption }) {
    // Once the instance is going its pods are garbage-collected, but which of them stayed is part of the record.
    const isSettled = ['AwaitingTermination', 'Releasing'].includes(before.phase) || ending !== undefined;
    return {
      ...before,
      record: merged(before.record, record),
      // A step that could not read the Node knows nothing new of it.
      interruption: interruption ?? (status === 'waiting' ? before.interruption : undefined),
      drain: isSettled ? (before.drain ?? drain) : (drain ?? before.drain),
    };
  },
};

function markdownOf({ node, instance }: Target, state: TerminationState): string {
  const { phase, phaseSinceMs, drain, record = {}, ending } = state;
  return report(
    `### ${ending?.outcome ?? phase}: node ${markdownCode(node.name)}, instance ${markdownCode(instance.id)}`,
    markdownText(
      ending?.message ?? `${TERMINATION_PHASES[phase as Phase]}, since ${formatTimestamp(phaseSinceMs)}.`,
    ),
    record.trigger && `**Trigger:** ${markdownText(record.trigger)}`,
    drain?.deadlineMs !== undefined && `**Deadline:** ${formatTimestamp(drain.deadlineMs)}`,
    ...(ending ? [] : (state.interruption?.notes ?? []).map(markdownText)),
    blockersSection(state),
    podList('Queued behind an earlier tier', drain?.queued),
    podList('Not drained', drain?.notDrained),
    podList('Evicted', sample(record.evicted ?? [], 20)),
    podList('Deleted for the deadline', sample(record.deleted ?? [], 20)),
    section(
      'Hooks',
      (record.hooks ?? []).map((hook) => `- ${markdownText(describeRun(hook))}`),
    ),
    section(
      'Overrides',
      (record.overrides ?? [])
        .slice(-10)
        .map((override) => `- ${markdownText(oneLine(describeOverride(override)))}`),
    ),
    timelineSection(state),
    !ending &&
      `Cancelling or terminating this run only restarts it. To stop the termination, run ${markdownCode(shell`mortise hold ${node.name}`)}.`,
  );
}

function podList(title: string, pods: Sample<string> | undefined): string {
  return pods?.total ? `**${title}:** ${markdownText(listed(pods))}` : '';
}
