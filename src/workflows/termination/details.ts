import type { Target } from '../../domain/termination/facts.js';
import { PHASE_SUMMARIES } from '../../domain/termination/step.js';
import { listed, markdownCode, markdownText, type Sample } from '../../domain/text.js';
import { formatTimestamp } from '../../domain/time.js';
import { blockersSection, timelineSection } from '../journal.js';
import type { TerminationState } from './state.js';

/** What the Temporal UI shows of a termination. */
export function detailsOf({ node, instance }: Target, state: TerminationState): string {
  const { phase, phaseSinceMs, drain, ending } = state;
  const paragraphs = [
    `### ${ending?.outcome ?? phase}: node ${markdownCode(node.name)}, instance ${markdownCode(instance.id)}`,
    markdownText(ending?.message ?? `${PHASE_SUMMARIES[phase]}, since ${formatTimestamp(phaseSinceMs)}.`),
    drain?.deadlineMs !== undefined && `**Deadline:** ${formatTimestamp(drain.deadlineMs)}`,
    blockersSection(state),
    podList('Queued behind an earlier tier', drain?.queued),
    podList('Not drained', drain?.notDrained),
    timelineSection(state),
  ];
  return paragraphs.filter(Boolean).join('\n\n');
}

function podList(title: string, pods: Sample<string> | undefined): string {
  return pods?.total ? `**${title}:** ${markdownText(listed(pods))}` : '';
}
