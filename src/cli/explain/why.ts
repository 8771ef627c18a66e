import type { Command } from 'commander';
import type { Printable } from '../../domain/blockers/blocker.js';
import type { PodView } from '../../domain/explain/explanation.js';
import { counted, listed, sample } from '../../domain/primitives/text.js';
import { formatTimestamp } from '../../domain/primitives/time.js';
import type { Why } from '../../inspect/explain.js';
import { readingCommand, type ReadingFlags, selectorFlag } from '../shared/flags.js';
import { indented, missingLines, moment, printAs, table, titled } from '../shared/print.js';
import { withProgress } from '../shared/progress.js';

const MAX_BLOCKERS = 10;

const FATES: Record<PodView['fate'], string> = {
  evict: 'evicted',
  delete: 'deleted for the deadline',
  exiting: 'exiting already',
  blocked: 'BLOCKS',
  stay: 'stays',
};

export function addWhyCommand(program: Command): void {
  const description =
    'explain a Node, NodeClaim, NodePool, EC2NodeClass, rollout or policy; on a healthy node, a dry run';
  const command: Command = readingCommand(program, 'why [name...]', description).addOption(
    selectorFlag('these nodes'),
  );
  command.action(async (names: string[], flags: ReadingFlags) => {
    if (names.length > 0 === Boolean(flags.selector)) command.error('Give names or pass -l, and not both.');
    const { Snapshot } = await import('../../inspect/snapshot.js');
    const { explainEach } = await import('../../inspect/explain.js');
    const snapshot = await Snapshot.take(flags);
    const wanted = flags.selector
      ? snapshot.nodesMatching(flags.selector).map(({ name }) => `node/${name}`)
      : names;
    const items = await withProgress(snapshot, () => explainEach(snapshot, wanted));
    const missing = [...new Set(snapshot.missing)];
    const view = {
      isPartial: missing.length > 0,
      isWide: flags.output === 'wide',
    };
    printAs(flags.output, { items, missing }, () => [
      ...items.flatMap((item, index) => [...(index > 0 ? [''] : []), ...whyLines(item, view)]),
      ...missingLines(missing),
    ]);
  });
}

function whyLines(why: Why, view: { isPartial: boolean; isWide: boolean }): string[] {
  const { isPartial, isWide } = view;
  const maxBlockers = isWide ? Infinity : MAX_BLOCKERS;
  const { kind, name, instanceId, phase, owner, isDryRun, sinceMs, deadlineMs } = why;
  const { blockers, queued, pods = [], notes, unchecked, awaited, waitsFor } = why;
  const nothing = isPartial || unchecked.length > 0 ? 'Nothing that could be checked' : 'Nothing';
  const shown = blockers.slice(0, maxBlockers).flatMap((blocker) => blockerLines(blocker, isDryRun));
  const more =
    blockers.length > maxBlockers ? [`And ${blockers.length - maxBlockers} more; -o wide has them all.`] : [];
  const isDrainForecast = isDryRun && kind === 'Node';
  const stays = pods
    .filter(({ fate, reason }) => fate === 'stay' && reason !== 'finished')
    .map(({ pod, reason = '' }) => `${pod} (${reason})`);
  return [
    `${kind} ${name}${instanceId ? ` (${instanceId})` : ''}`,
    ...indented(
      table([
        ['Phase:', phase],
        ['Owner:', owner],
        ...(isDryRun && sinceMs === undefined ? [] : [['Since:', moment(sinceMs)]]),
        ...(deadlineMs === undefined
          ? []
          : [
              [
                'Deadline:',
                formatTimestamp(deadlineMs) +
                  (isDryRun && !why.hasFixedDeadline ? ', if it were deleted now' : ''),
              ],
            ]),
        ...(isWide ? workflowRows(why) : []),
      ]),
    ),
    ...(notes.length > 0 ? ['', ...notes] : []),
    ...(isDrainForecast
      ? titled('Dry run of a drain', pods.length > 0 ? forecastLines(pods) : ['It has no pods.'])
      : []),
    ...titled(isDryRun ? 'Would be blocked by' : 'Blocked by', [...shown, ...more]),
    ...(blockers.length + awaited.length === 0
      ? ['', `${nothing} ${isDrainForecast ? 'would block' : 'blocks'} it.`]
      : []),
    ...titled('Could not check', unchecked),
    ...titled(
      `Only queued behind that, ${counted(queued.length, 'pod')}`,
      queued.length > 0 ? [listed(sample(queued))] : [],
    ),
    ...titled('Staying on the node', !isDrainForecast && stays.length > 0 ? [listed(sample(stays))] : []),
    ...titled(
      isDryRun ? 'Its Node' : `Waiting for ${counted(waitsFor.length, 'Node')}`,
      awaited.flatMap((other) => [...whyLines(other, view), '']).slice(0, -1),
    ),
  ];
}

export function workflowRows({
  workflowId,
  workflowUrl,
}: Pick<Why, 'workflowId' | 'workflowUrl'>): string[][] {
  return workflowId
    ? [['Workflow:', workflowUrl ?? `${workflowId} (pass --temporal-ui-url for a link)`]]
    : [];
}

export function blockerLines(
  { kind, subject, owner, message, sinceMs, clearsByItself, fix, undo }: Printable,
  isDryRun: boolean,
): string[] {
  const facts = [
    ...(owner ? [['Workload:', owner]] : []),
    ...(isDryRun ? [] : [['Since:', moment(sinceMs)]]),
    ['Clears by itself:', clearsByItself ? 'yes' : 'no'],
    ...(fix ? [['Fix:', fix]] : []),
    ...(undo ? [['Undo:', undo]] : []),
  ];
  return [`${kind} ${subject}`, ...indented([message, ...table(facts)])];
}

function forecastLines(pods: readonly PodView[]): string[] {
  const rows = pods.map(({ tier, pod, owner = '<none>', fate, reason, finding }) => {
    const detail = reason ?? finding?.kind;
    return [tier?.toString() ?? '-', pod, owner, FATES[fate] + (detail ? ` (${detail})` : '')];
  });
  return table([['TIER', 'POD', 'WORKLOAD', 'FATE'], ...rows]);
}
