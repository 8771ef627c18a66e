import type { Command } from 'commander';
import { pause } from '../../clients/retry.js';
import type { Explanation } from '../../domain/explain/explanation.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { oneLine } from '../../domain/primitives/text.js';
import { formatTimestamp, SECOND_MS } from '../../domain/primitives/time.js';
import { readingCommand, type ReadingFlags, selectorFlag } from '../shared/flags.js';
import { interruption } from '../shared/interrupt.js';
import { age, missingLines, print, printAs, table, warn } from '../shared/print.js';

const WATCH_GAP_MS = 2 * SECOND_MS;
const HEADER = ['NAME', 'OWNER', 'PHASE', 'AGE', 'BLOCKER'];

type Column = [title: string, cellOf: (item: Explanation) => string | undefined];

interface Status {
  items: Explanation[];
  missing: string[];
  warnings: string[];
}

export function addStatusCommand(program: Command): void {
  readingCommand(program, 'status', 'list everything that is terminating, launching, rolling or unhealthy')
    .addOption(selectorFlag('only these nodes'))
    .option('-w, --watch', 'print it again whenever it changes')
    .action(async (flags: ReadingFlags & { watch?: boolean }) => {
      const show = ({ warnings, ...status }: Status): void => {
        warnings.forEach(warn);
        printAs(flags.output, status, () => statusLines(status, flags.output === 'wide'));
      };
      if (flags.watch) await watch(flags, show);
      else show(await read(flags));
    });
}

async function read(flags: ReadingFlags): Promise<Status> {
  const { Snapshot } = await import('../../inspect/snapshot.js');
  const { explainAll } = await import('../../inspect/explain.js');
  const snapshot = await Snapshot.take(flags);
  try {
    const items = (await explainAll(snapshot, flags.selector)).map((item) => ({ ...item, pods: undefined }));
    return { items, missing: snapshot.missing, warnings: snapshot.disagreements };
  } finally {
    snapshot.api.close();
  }
}

async function watch(flags: ReadingFlags, show: (status: Status) => void): Promise<void> {
  const signal = interruption();
  process.stdout.on('error', () => process.exit());
  let shown: string | undefined;
  while (!signal.aborted) {
    const startedAtMs = Date.now();
    const status = await read(flags).catch((error: unknown) => {
      if (shown === undefined || !(error instanceof UserError)) throw error;
      return messageOf(error);
    });
    const gist =
      typeof status === 'string'
        ? status
        : JSON.stringify(
            status.items.map((item) => [
              rowOf({ ...item, sinceMs: undefined }),
              deadlineCellOf(item),
              reasonCellOf(item),
            ]),
          );
    if (gist !== shown && typeof status === 'string') warn(status);
    if (gist !== shown && typeof status !== 'string') {
      if (shown !== undefined && flags.output !== 'json') print([flags.output === 'yaml' ? '---' : '']);
      show(status);
    }
    shown = gist;
    // A large cluster is listed more rarely.
    await pause(Math.max(WATCH_GAP_MS, 3 * (Date.now() - startedAtMs)), signal);
  }
}

/** A dry run's deadline may be only what a grace period would come to. */
function deadlineCellOf({ deadlineMs, isDryRun, hasFixedDeadline }: Explanation): string | undefined {
  return deadlineMs !== undefined && (!isDryRun || hasFixedDeadline)
    ? formatTimestamp(deadlineMs)
    : undefined;
}

/** What is wrong with a node, or what an object that is otherwise at rest is waiting for. */
function reasonCellOf({
  unhealthy,
  scheduledEvents: [event] = [],
  blockers,
}: Explanation): string | undefined {
  const scheduled =
    event &&
    `${oneLine(event.code)}${event.notBeforeMs === undefined ? '' : ` from ${formatTimestamp(event.notBeforeMs)}`}`;
  return unhealthy?.reason ?? scheduled ?? blockers.find(({ kind }) => kind === 'ImageTooYoung')?.message;
}

function rowOf({ kind, name, owner, phase, sinceMs, blockers: [first, ...others] }: Explanation): string[] {
  const blocker = first
    ? `${first.kind} ${first.subject}${others.length > 0 ? ` (+${others.length})` : ''}`
    : '<none>';
  return [`${kind.toLowerCase()}/${name}`, owner, phase, age(sinceMs), blocker];
}

function statusLines({ items, missing }: Omit<Status, 'warnings'>, isWide: boolean): string[] {
  const deadline: Column = ['DEADLINE', deadlineCellOf];
  const wide: Column[] = [
    deadline,
    ['INSTANCE', (item) => item.instanceId],
    ['MESSAGE', (item) => item.blockers[0]?.message],
  ];
  const reason: Column[] = items.some(reasonCellOf) ? [['REASON', reasonCellOf]] : [];
  const columns = [...reason, ...(isWide ? wide : items.some(deadlineCellOf) ? [deadline] : [])];
  const rows = items.map((item) => [
    ...rowOf(item),
    ...columns.map(([, cellOf]) => cellOf(item) ?? '<none>'),
  ]);
  const lines =
    items.length > 0
      ? table([[...HEADER, ...columns.map(([title]) => title)], ...rows])
      : ['Nothing is terminating, launching or rolling.'];
  return [...lines, ...missingLines(missing)];
}
