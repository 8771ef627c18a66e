import type { Command } from 'commander';
import { UserError } from '../../domain/primitives/errors.js';
import { duration, flag, withGivenFlags } from '../flags.js';
import type { OverrideFlags } from './session.js';

function reason(text: string): string {
  if (text.length > 500) throw new UserError('Keep it to 500 characters.');
  return text;
}

// Each is loaded late: the Kubernetes client takes a while, which --help should not wait for.
export function addOverrideCommands(program: Command): void {
  const add = (syntax: string, description: string): Command =>
    withGivenFlags(
      program
        .command(syntax)
        .description(description)
        .helpGroup('Override:')
        .addOption(flag('--reason <text>', 'recorded with it', { parse: reason })),
    );
  const asking = (syntax: string, description: string): Command =>
    add(syntax, description).option('-y, --yes', 'do not ask first');

  add('hold <node>', 'evict and terminate nothing more on a node until it is resumed').action(
    async (name: string, flags: OverrideFlags) => (await import('./node-commands.js')).hold(name, flags),
  );
  add('resume <node>', 'lift a hold').action(async (name: string, flags: OverrideFlags) =>
    (await import('./node-commands.js')).resume(name, flags),
  );
  asking('force <node>', "set or move a node's deadline, which overrides PDBs and do-not-disrupt")
    .addOption(
      flag('--in <duration>', "from now (default: its pods' longest grace period)", { parse: duration }),
    )
    .action(async (name: string, flags: OverrideFlags & { in?: number }) =>
      (await import('./node-commands.js')).force(name, flags),
    );
  asking('retire <node...>', 'drain nodes first and delete them last, so that it can be cancelled').action(
    async (names: string[], flags: OverrideFlags) =>
      (await import('./node-commands.js')).retire(names, flags),
  );
  add('cancel <node...>', 'undo a retirement').action(async (names: string[], flags: OverrideFlags) =>
    (await import('./node-commands.js')).cancel(names, flags),
  );

  const release: Command = asking(
    'release [node...]',
    "take Mortise's finalizers, taints and labels off, and terminate nothing",
  ).option('--all', 'everything that Mortise manages');
  release.action(async (names: string[], flags: OverrideFlags & { all?: boolean }) => {
    if (names.length > 0 === Boolean(flags.all)) release.error('Name the nodes or pass --all, and not both.');
    await (await import('./release.js')).release(flags.all ? 'all' : names, flags);
  });
  asking(
    'uninstall',
    'once Mortise is stopped: release everything, and erase every trace from the cluster',
  ).action(async (flags: OverrideFlags) => (await import('./uninstall.js')).uninstall(flags));
}
