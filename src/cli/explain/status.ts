import type { Command } from 'commander';
import { pause } from '../../clients/retry.js';
import type { Explanation } from '../../domain/explain/explanation.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { oneLine } from '../../domain/primitives/text.js';
import { formatTimestamp, SECOND_MS } from '../../domain/primitives/time.js';
import { flag, namespaceName, readingCommand, type ReadingFlags, selectorFlag } from '../shared/flags.js';
import { interruption } from '../shared/interrupt.js';
import { age, isLog, missingLines, print, printAs, printLog, table, warn } from '../shared/print.js';

const WATCH_GAP_MS = 2 * SECOND_MS;
const HEADER = ['NAME', 'OWNER', 'PHASE', 'AGE', 'BLOCKER'];

type Column = [title: string, cellOf: (item: Explanation) => string | undefined];

/** One reading of the cluster. */
interface Status {
  /** What `-o json` prints. */
  value: object;
  lines: string[];
  /** By object, a line that leaves out whatever changes only with the time. */
  gists: Map<string, string>;
  warnings: string[];
}

export function addStatusCommand(program: Command): void {
  readingCommand(program, 'status', 'list everything that is terminating, launching, rolling or unhealthy')
    .addOption(selectorFlag('only these nodes'))
    .addOption(
      flag('-n, --namespace <name>', "tell when this namespace's pods will move", {
        parse: namespaceName,
      }).conflicts('selector'),
    )
    .option('-w, --watch', 'print it again whenever it changes')
    .action(async (flags: ReadingFlags & { watch?: boolean }) => {
      if (flags.watch) await watch(flags);
      else show(flags, await read(flags));
    });
}

function show({ output }: ReadingFlags, { value, lines, warnings }: Status): void {
  warnings.forEach(warn);
  printAs(output, value, () => lines);
}

async function read(flags: ReadingFlags): Promise<Status> {
  if (flags.namespace) {
    const { namespaceStatusLines, readNamespaceStatus } = await import('./namespace.js');
    const value = await readNamespaceStatus(flags, flags.namespace);
    const gists = new Map(
      value.items.map(({ pod, node, by, when }) => [`pod/${pod}`, `on ${node}, moved by ${by} ${when}`]),
    );
    return { value, lines: namespaceStatusLines(value), gists, warnings: [] };
  }
  const { Snapshot } = await import('../../inspect/snapshot.js');
  const { explainAll } = await import('../../inspect/explain.js');
  const snapshot = await Snapshot.take(flags);
  try {
    const items = (await explainAll(snapshot, flags.selector)).map((item) => ({ ...item, pods: undefined }));
    const value = { items, missing: snapshot.missing };
    const lines = statusLines(value, flags.output === 'wide');
    return { value, lines, gists: new Map(items.map(gistOf)), warnings: snapshot.disagreements };
  } finally {
    snapshot.api.close();
  }
}

function gistOf(item: Explanation): [string, string] {
  const [name = '', , phase, , blocker] = rowOf(item);
  const deadline = deadlineCellOf(item);
  const parts = [
    phase,
    item.blockers.length > 0 && `blocked by ${blocker ?? ''}`,
    reasonCellOf(item),
    deadline && `deadline ${deadline}`,
  ];
  return [name, parts.filter(Boolean).join(', ')];
}

async function watch(flags: ReadingFlags): Promise<void> {
  const signal = interruption();
  process.stdout.on('error', () => process.exit());
  let shown: Status['gists'] | undefined;
  for (let problem = ''; !signal.aborted;) {
    const startedAtMs = Date.now();
    try {
      const status = await read(flags);
      const changes = shown && changesBetween(shown, status.gists);
      if (changes && isLog(flags.output)) printLog(changes);
      else if (changes?.length !== 0) {
        if (shown && flags.output !== 'json') print([flags.output === 'yaml' ? '---' : '']);
        show(flags, status);
      }
      [shown, problem] = [status.gists, ''];
    } catch (error) {
      if (!shown || !(error instanceof UserError)) throw error;
      if (problem !== messageOf(error)) warn((problem = messageOf(error)));
    }
    // A large cluster is listed more rarely.
    await pause(Math.max(WATCH_GAP_MS, 3 * (Date.now() - startedAtMs)), signal);
  }
}

function changesBetween(before: Status['gists'], after: Status['gists']): string[] {
  return [...new Set([...before.keys(), ...after.keys()])]
    .filter((name) => before.get(name) !== after.get(name))
    .map((name) => `${name}: ${after.get(name) ?? 'no longer listed'}`);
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

function statusLines(
  { items, missing }: { items: Explanation[]; missing: string[] },
  isWide: boolean,
): string[] {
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
