import type { Command } from 'commander';
import { pause } from '../clients/retry.js';
import type { Explanation } from '../domain/explain/explanation.js';
import { messageOf, UserError } from '../domain/primitives/errors.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import { interruption } from './interrupt.js';
import { age, missingLines, print, printJson, table, warn } from './print.js';
import { readingCommand, type ReadingFlags } from './flags.js';

const WATCH_GAP_MS = 2 * SECOND_MS;
const HEADER = ['NAME', 'OWNER', 'PHASE', 'AGE', 'BLOCKER'];

interface Status {
  items: Explanation[];
  missing: string[];
}

export function addStatusCommand(program: Command): void {
  readingCommand(program, 'status', 'list everything that is terminating, launching or rolling')
    .option('-w, --watch', 'print it again whenever it changes')
    .action(async (flags: ReadingFlags & { watch?: boolean }) => {
      const show = (status: Status): void =>
        flags.output === 'json' ? printJson(status) : print(linesOf(status));
      if (flags.watch) await watch(flags, show);
      else show(await read(flags));
    });
}

async function read(flags: ReadingFlags): Promise<Status> {
  const { Snapshot } = await import('../inspect/snapshot.js');
  const { explainAll } = await import('../inspect/explain.js');
  const snapshot = await Snapshot.take(flags);
  try {
    const items = (await explainAll(snapshot)).map((item) => ({ ...item, pods: undefined }));
    return { items, missing: snapshot.missing };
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
        : JSON.stringify(status.items.map((item) => rowOf({ ...item, sinceMs: undefined })));
    if (gist !== shown && typeof status === 'string') warn(status);
    if (gist !== shown && typeof status !== 'string') {
      if (shown !== undefined && flags.output !== 'json') print(['']);
      show(status);
    }
    shown = gist;
    // A large cluster is listed more rarely.
    await pause(Math.max(WATCH_GAP_MS, 3 * (Date.now() - startedAtMs)), signal);
  }
}

function rowOf({ kind, name, owner, phase, sinceMs, blockers: [first, ...others] }: Explanation): string[] {
  const blocker = first
    ? `${first.kind} ${first.subject}${others.length > 0 ? ` (+${others.length})` : ''}`
    : '<none>';
  return [`${kind.toLowerCase()}/${name}`, owner, phase, age(sinceMs), blocker];
}

function linesOf({ items, missing }: Status): string[] {
  const lines =
    items.length > 0
      ? table([HEADER, ...items.map(rowOf)])
      : ['Nothing is terminating, launching or rolling.'];
  return [...lines, ...missingLines(missing)];
}
