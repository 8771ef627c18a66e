// What the Temporal UI shows of a termination.
import type { Blocker } from '../../domain/blocker.js';
import type { Target } from '../../domain/termination/facts.js';
import { PHASE_SUMMARIES } from '../../domain/termination/step.js';
import { listed, markdownCode, markdownText, oneLine, type Sample } from '../../domain/text.js';
import { formatTimestamp } from '../../domain/time.js';
import type { TerminationState, TimelineEntry } from './state.js';

export function summaryOf({ phase, blockers }: TerminationState): string {
  const [first] = blockers.first;
  if (!first) return PHASE_SUMMARIES[phase];
  const others = blockers.total > 1 ? ` and ${blockers.total - 1} more` : '';
  return markdownText(oneLine(`Blocked: ${first.kind} on ${first.subject}`, 150)) + others;
}

export function detailsOf({ node, instance }: Target, state: TerminationState): string {
  const { phase, phaseSinceMs, blockers, drain, ending, timeline, omittedEntries } = state;
  const unlisted = blockers.total - blockers.first.length;
  const paragraphs = [
    `### ${ending?.outcome ?? phase}: node ${markdownCode(node.name)}, instance ${markdownCode(instance.id)}`,
    markdownText(ending?.message ?? `${PHASE_SUMMARIES[phase]}, since ${formatTimestamp(phaseSinceMs)}.`),
    drain?.deadlineMs !== undefined && `**Deadline:** ${formatTimestamp(drain.deadlineMs)}`,
    blockers.total > 0 && `#### Blocked by\n${blockers.first.map(blockerItem).join('\n')}`,
    unlisted > 0 && `And ${unlisted} more.`,
    podList('Queued behind an earlier tier', drain?.queued),
    podList('Not drained', drain?.notDrained),
    `#### Timeline\n${timeline.map(timelineItem).join('\n')}`,
    omittedEntries > 0 && `${omittedEntries} entries from the middle are left out.`,
  ];
  return paragraphs.filter(Boolean).join('\n\n');
}

function blockerItem({ kind, message, sinceMs, clearsByItself, fix }: Blocker): string {
  const outlook = clearsByItself ? 'It can clear by itself.' : 'It cannot clear by itself.';
  const item = `- **${kind}** since ${formatTimestamp(sinceMs)}: ${markdownText(message)} ${outlook}`;
  return fix ? `${item}\n  - Fix: ${markdownCode(fix)}` : item;
}

function podList(title: string, pods: Sample<string> | undefined): string {
  return pods?.total ? `**${title}:** ${markdownText(listed(pods))}` : '';
}

function timelineItem({ atMs, phase, blockedBy }: TimelineEntry): string {
  return `- ${formatTimestamp(atMs)} ${phase}${blockedBy ? `, blocked by ${markdownText(listed(blockedBy))}` : ''}`;
}
