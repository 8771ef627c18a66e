import type { Target } from '../../domain/termination/facts.js';
import { describeOverride } from '../../domain/termination/record.js';
import { PHASE_SUMMARIES } from '../../domain/termination/step.js';
import {
  listed,
  markdownCode,
  markdownText,
  oneLine,
  type Sample,
  sample,
  shell,
} from '../../domain/text.js';
import { formatTimestamp } from '../../domain/time.js';
import { blockersSection, report, section, timelineSection } from '../journal.js';
import type { TerminationState } from './state.js';

/** What the Temporal UI shows of a termination. */
export function detailsOf({ node, instance }: Target, state: TerminationState): string {
  const { phase, phaseSinceMs, drain, record = {}, ending } = state;
  return report(
    `### ${ending?.outcome ?? phase}: node ${markdownCode(node.name)}, instance ${markdownCode(instance.id)}`,
    markdownText(ending?.message ?? `${PHASE_SUMMARIES[phase]}, since ${formatTimestamp(phaseSinceMs)}.`),
    record.trigger && `**Trigger:** ${markdownText(record.trigger)}`,
    drain?.deadlineMs !== undefined && `**Deadline:** ${formatTimestamp(drain.deadlineMs)}`,
    ...(ending ? [] : (state.interruption?.notes ?? []).map(markdownText)),
    blockersSection(state),
    podList('Queued behind an earlier tier', drain?.queued),
    podList('Not drained', drain?.notDrained),
    podList('Evicted', sample(record.evicted ?? [], 20)),
    podList('Deleted for the deadline', sample(record.deleted ?? [], 20)),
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
