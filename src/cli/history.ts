import type { Command } from 'commander';
import { listed } from '../domain/primitives/text.js';
import { formatDuration, formatTimestamp } from '../domain/primitives/time.js';
import { describeOverride } from '../domain/termination/step.js';
import type { Story } from '../inspect/history.js';
import { readingCommand, type ReadingFlags } from './flags.js';
import { indented, print, printJson, table, titled } from './print.js';

const POD_LISTS = {
  evicted: 'Evicted',
  deleted: 'Deleted for the deadline',
  unknown: 'Not removed by this run, as far as is known',
  stayed: 'Stayed on the node',
} as const;

export function addHistoryCommand(program: Command): void {
  readingCommand(program, 'history <name-or-instance>', 'tell how a node ended, after it is gone').action(
    async (name: string, flags: ReadingFlags) => {
      const { Snapshot } = await import('../inspect/snapshot.js');
      const { reachTemporal } = await import('../inspect/temporal.js');
      const { storiesOf } = await import('../inspect/history.js');
      // Kubernetes only supplies defaults, and the cluster itself may be what has gone.
      const snapshot = await Snapshot.connect(flags).catch(() => undefined);
      const { client } = await reachTemporal(snapshot?.installation);
      const items = await storiesOf(
        client,
        flags.clusterName ?? snapshot?.clusterName,
        name.replace(/^node(claim)?s?\//, ''),
      );
      if (flags.output === 'json') printJson({ items });
      else print(items.flatMap((story, index) => [...(index > 0 ? [''] : []), ...linesOf(story)]));
    },
  );
}

function linesOf(story: Story): string[] {
  const { kind, name, instanceId, outcome, message, trigger, startedAtMs, endedAtMs } = story;
  const { timeline, omittedEntries, pods, overrides } = story;
  const rows = timeline.map(({ atMs, phase, blockedBy }, index) => {
    const untilMs = timeline[index + 1]?.atMs ?? endedAtMs ?? Date.now();
    const tookMs = untilMs - atMs;
    return [
      formatTimestamp(atMs),
      phase,
      tookMs < 10_000 ? `${(tookMs / 1000).toFixed(1)}s` : formatDuration(tookMs),
      blockedBy ? `blocked by ${listed(blockedBy)}` : '',
    ];
  });
  return [
    `${kind} ${name} (instance ${instanceId ?? 'unknown'})`,
    ...indented(
      table([
        ['Outcome:', [outcome, message].filter(Boolean).join('. ')],
        ...(kind === 'Node' || trigger !== 'unknown' || endedAtMs ? [['Trigger:', trigger]] : []),
        ['Began:', formatTimestamp(startedAtMs)],
        ...(endedAtMs === undefined
          ? []
          : [['Ended:', `${formatTimestamp(endedAtMs)}, after ${formatDuration(endedAtMs - startedAtMs)}`]]),
      ]),
    ),
    ...titled(
      omittedEntries > 0 ? `Timeline, less ${omittedEntries} entries after the tenth` : 'Timeline',
      table(rows),
    ),
    ...Object.entries(POD_LISTS).flatMap(([list, title]) =>
      titled(title, pods?.[list as keyof typeof POD_LISTS] ?? []),
    ),
    ...titled('Overrides', overrides.map(describeOverride)),
  ];
}
