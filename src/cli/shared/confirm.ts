import { createInterface } from 'node:readline';
import { UserError } from '../../domain/primitives/errors.js';
import type { Snapshot } from '../../inspect/snapshot.js';
import { print, warn } from './print.js';

/** Shows the cluster and what a command would do, and asks. It resolves to false for a dry run, and throws on a no. */
export async function confirm(
  { workerClusterName, api, missing }: Snapshot,
  { dryRun, yes }: { dryRun?: boolean; yes?: boolean },
  preview: readonly string[],
): Promise<boolean> {
  print([`Cluster: ${workerClusterName ? `${workerClusterName} at ` : ''}${api.server}`, ...preview]);
  for (const gap of missing) warn(`This may be incomplete. ${gap}`);
  if (dryRun) print(['Dry run: nothing was changed.']);
  if (dryRun ?? yes) return !dryRun;

  await expectAnswer('Go ahead? [y/N]', (answer) => /^y(es)?$/i.test(answer));
  return true;
}

/** For what cannot be undone, a `y` is too easily typed. */
export function confirmByName(cluster: string): Promise<void> {
  return expectAnswer(
    "This cannot be undone. Type the cluster's name to go ahead:",
    (answer) => answer === cluster,
  );
}

async function expectAnswer(question: string, agrees: (answer: string) => boolean): Promise<void> {
  process.stderr.write(`${question}${process.stdin.isTTY ? ' ' : '\n'}`);
  const lines = createInterface({ input: process.stdin });
  const { value } = (await lines[Symbol.asyncIterator]().next()) as { value?: string };
  lines.close();
  if (agrees(value?.trim() ?? '')) return;
  throw new UserError(
    `Nothing was changed.${value === undefined ? ' Pass --yes where nobody can answer.' : ''}`,
  );
}
