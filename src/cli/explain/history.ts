import type { Command } from 'commander';
import { describeRun } from '../../domain/annotations/hook-run.js';
import { listed } from '../../domain/primitives/text.js';
import { formatDuration, formatTimestamp } from '../../domain/primitives/time.js';
import { describeOverride } from '../../domain/termination/step.js';
import type { Story } from '../../inspect/history.js';
import { flag, namespaceName, readingCommand, type ReadingFlags } from '../shared/flags.js';
import { indented, printAs, table, titled, warn } from '../shared/print.js';

const LISTED = 50;

const POD_LISTS = {
  evicted: 'Evicted',
  deleted: 'Deleted for the deadline',
  unknown: 'Not removed by this run, as far as is known',
  stayed: 'Stayed on the node',
} as const;

export function addHistoryCommand(program: Command): void {
  const description = 'tell how nodes and rollouts ended, after they are gone; with no name, list the latest';
  const command: Command = readingCommand(program, 'history [name-or-instance...]', description).addOption(
    flag('-n, --namespace <name>', "tell what has happened to this namespace's pods", {
      parse: namespaceName,
    }),
  );
  command.action(async (names: string[], flags: ReadingFlags) => {
    if (flags.namespace && names.length > 0) command.error('Give names or pass -n, and not both.');
    if (flags.namespace)
      return (await import('./namespace.js')).printNamespaceHistory(flags, flags.namespace);
    const { Snapshot } = await import('../../inspect/snapshot.js');
    const { NEEDED_TIMEOUT_MS, reachTemporal } = await import('../../inspect/temporal.js');
    const { latestStories, storiesOf } = await import('../../inspect/history.js');
    // Kubernetes only supplies defaults, and the cluster itself may be what has gone. But a wrong --context is a typo.
    const isChosen = (flags.context ?? flags.kubeconfig) !== undefined && flags.clusterName === undefined;
    const snapshot = await (isChosen
      ? Snapshot.connect(flags)
      : Snapshot.connect(flags).catch(() => undefined));
    const { client } = await reachTemporal(snapshot?.installation, NEEDED_TIMEOUT_MS);
    const cluster = flags.clusterName ?? snapshot?.clusterName;

    if (names.length === 0) {
      const { stories, isCut } = await latestStories(client, cluster, LISTED);
      printAs(flags.output, { items: stories }, () => listLines(stories, flags.output === 'wide'));
      if (isCut) warn(`These are the latest ${LISTED}. Name a node to see an earlier one.`);
      return;
    }
    const items = (
      await Promise.all(
        names.map((name) =>
          storiesOf(client, cluster, name.replace(/^(node(claim|rollout)?|rollout)s?\//, '')),
        ),
      )
    ).flat();
    printAs(flags.output, { items }, () =>
      items.flatMap((story, index) => [...(index > 0 ? [''] : []), ...linesOf(story)]),
    );
  });
}

function listLines(stories: readonly Story[], isWide: boolean): string[] {
  if (stories.length === 0) return ["No termination is in Temporal's records."];
  const rows = stories.map(({ name, instanceId = 'unknown', outcome, startedAtMs, endedAtMs, trigger }) => [
    name,
    instanceId,
    outcome,
    formatTimestamp(startedAtMs),
    formatDuration((endedAtMs ?? Date.now()) - startedAtMs),
    ...(isWide ? [trigger] : []),
  ]);
  return table([['NODE', 'INSTANCE', 'OUTCOME', 'BEGAN', 'TOOK', ...(isWide ? ['TRIGGER'] : [])], ...rows]);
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
    kind === 'NodeRollout' ? `${kind} ${name}` : `${kind} ${name} (instance ${instanceId ?? 'unknown'})`,
    ...indented(
      table([
        ['Outcome:', [outcome, message].filter(Boolean).join('. ')],
        ...(kind === 'Node' || trigger !== 'unknown' || (endedAtMs && kind === 'NodeClaim')
          ? [['Trigger:', trigger]]
          : []),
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
    ...titled('Hooks', story.hooks.map(describeRun)),
    ...titled('Overrides', overrides.map(describeOverride)),
  ];
}
