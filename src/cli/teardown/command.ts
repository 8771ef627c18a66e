import type { Command } from 'commander';
import { duration, flag, folder, interval, outputFlag, switchFlag, withGivenFlags } from '../shared/flags.js';
import type { TeardownFlags } from './flags.js';

export function addTeardownCommand(program: Command): void {
  withGivenFlags(program.command('teardown'))
    .summary("delete a cluster's nodes and what they leave in AWS, even if the cluster is gone")
    .description(
      'Terminates the instances that Karpenter or Mortise launched for a cluster, and deletes their launch templates, instance profiles and detached network interfaces. This cannot be undone. It has been tested only against an emulator of AWS, so read the list of --dry-run first.',
    )
    .addOption(switchFlag('--cluster-gone', 'work from AWS alone; instances are terminated with no drain'))
    .addOption(switchFlag('--dry-run', 'only show the list'))
    .addOption(switchFlag('-y, --yes', "do not ask for the cluster's name"))
    .addOption(
      flag('--timeout <duration>', 'exit with 1 after this long (default: wait for as long as it takes)', {
        parse: duration,
      }),
    )
    .addOption(
      flag('--pass-interval <duration>', 'the pause between two reads of the account', {
        parse: interval,
        fallback: '10s',
      }),
    )
    .addOption(
      flag(
        '--data-dir <folder>',
        "the embedded Temporal's database goes in its teardown folder (default: ~/.local/state/mortise/<cluster>)",
        { parse: folder },
      ),
    )
    .addOption(outputFlag('text'))
    .action(async (flags: TeardownFlags) => {
      const { tearDown } = await import('./teardown.js');
      await tearDown(flags);
    });
}
