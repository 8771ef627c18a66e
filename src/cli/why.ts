import type { Command } from 'commander';
import type { Finding } from '../domain/lifecycle/blocker.js';
import { counted, listed, sample } from '../domain/primitives/text.js';
import { formatTimestamp } from '../domain/primitives/time.js';
import type { PodForecast } from '../domain/termination/forecast.js';
import type { Why } from '../inspect/explain.js';
import { indented, missingLines, moment, print, printJson, table, titled } from './print.js';
import { readingCommand, type ReadingFlags } from './flags.js';

const MAX_BLOCKERS = 10;

const FATES: Record<PodForecast['fate'], string> = {
  evict: 'evicted',
  delete: 'deleted for the deadline',
  exiting: 'exiting already',
  blocked: 'BLOCKS',
  stay: 'stays',
};

export function addWhyCommand(program: Command): void {
  readingCommand(
    program,
    'why <name>',
    'explain a Node, NodeClaim, NodePool or EC2NodeClass; on a healthy node, a dry run',
  ).action(async (name: string, flags: ReadingFlags) => {
    const { Snapshot } = await import('../inspect/snapshot.js');
    const { explainNamed } = await import('../inspect/explain.js');
    const snapshot = await Snapshot.take(flags);
    const items = await explainNamed(snapshot, name);
    const { missing } = snapshot;
    if (flags.output === 'json') printJson({ items, missing });
    else
      print([
        ...items.flatMap((item, index) => [...(index > 0 ? [''] : []), ...linesOf(item)]),
        ...missingLines(missing),
      ]);
  });
}

function linesOf(why: Why): string[] {
  const { kind, name, instanceId, phase, owner, isDryRun, sinceMs, deadlineMs } = why;
  const { blockers, queued, pods = [], notes, awaited, waitsFor } = why;
  const shown = blockers.slice(0, MAX_BLOCKERS).flatMap((blocker) => blockerLines(blocker, isDryRun));
  const more =
    blockers.length > MAX_BLOCKERS
      ? [`And ${blockers.length - MAX_BLOCKERS} more; -o json has them all.`]
      : [];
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
          : [['Deadline:', formatTimestamp(deadlineMs) + (isDryRun ? ', if it were deleted now' : '')]]),
        ...(why.workflowId
          ? [['Workflow:', why.workflowUrl ?? `${why.workflowId} (pass --temporal-ui-url for a link)`]]
          : []),
      ]),
    ),
    ...(notes.length > 0 ? ['', ...notes] : []),
    ...(isDrainForecast
      ? titled('Dry run of a drain', pods.length > 0 ? forecastLines(pods) : ['It has no pods.'])
      : []),
    ...titled(isDryRun ? 'Would be blocked by' : 'Blocked by', [...shown, ...more]),
    ...(blockers.length + awaited.length === 0
      ? ['', isDrainForecast ? 'Nothing would block it.' : 'Nothing blocks it.']
      : []),
    ...titled(
      `Only queued behind that, ${counted(queued.length, 'pod')}`,
      queued.length > 0 ? [listed(sample(queued))] : [],
    ),
    ...titled('Staying on the node', !isDrainForecast && stays.length > 0 ? [listed(sample(stays))] : []),
    ...titled(
      isDryRun ? 'Its Node' : `Waiting for ${counted(waitsFor.length, 'Node')}`,
      awaited.flatMap((other) => [...linesOf(other), '']).slice(0, -1),
    ),
  ];
}

function blockerLines(
  { kind, subject, owner, message, sinceMs, clearsByItself, fix }: Finding,
  isDryRun: boolean,
): string[] {
  const facts = [
    ...(owner ? [['Workload:', owner]] : []),
    ...(isDryRun ? [] : [['Since:', moment(sinceMs)]]),
    ['Clears by itself:', clearsByItself ? 'yes' : 'no'],
    ...(fix ? [['Fix:', fix]] : []),
  ];
  return [`${kind} ${subject}`, ...indented([message, ...table(facts)])];
}

function forecastLines(pods: readonly PodForecast[]): string[] {
  const rows = pods.map(({ tier, pod, owner = '<none>', fate, reason, finding }) => {
    const detail = reason ?? finding?.kind;
    return [tier?.toString() ?? '-', pod, owner, FATES[fate] + (detail ? ` (${detail})` : '')];
  });
  return table([['TIER', 'POD', 'WORKLOAD', 'FATE'], ...rows]);
}
