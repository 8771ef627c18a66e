// The Markdown that the Temporal UI shows of a run.
import { workflowInfo } from '@temporalio/workflow';
import { listed, markdownCode, markdownText, oneLine } from '../../domain/primitives/text.js';
import { formatTimestamp } from '../../domain/primitives/time.js';
import { type Journal, KEPT_FROM_THE_START } from '../../domain/temporal/journal.js';
import { workflowUrl } from '../../domain/temporal/names.js';

/** The line that the Temporal UI shows on an activity or a timer. */
export function summaryOf({ phase, blockers }: Journal, phases: Readonly<Record<string, string>>): string {
  const [first] = blockers.first;
  if (!first) return phases[phase] ?? phase;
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

/** The usual layout. `more` has the paragraphs that go between the blockers and the timeline. */
export function detailsOf(
  journal: Journal,
  title: string,
  summary: string | undefined,
  ...more: (string | false | undefined)[]
): string {
  return report(
    `### ${journal.phase}: ${title}`,
    summary && markdownText(summary),
    blockersSection(journal),
    ...more,
    timelineSection(journal),
  );
}

/** A link within the Temporal UI, wherever that is served. */
export function workflowLink(text: string, workflowId: string): string {
  return `[${markdownText(text)}](${workflowUrl('', workflowInfo().namespace, workflowId)})`;
}
