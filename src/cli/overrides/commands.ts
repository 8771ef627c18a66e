import type { Command, Option } from 'commander';
import type { Node } from '../../domain/kubernetes/objects.js';
import {
  duration,
  flag,
  outputFlag,
  reasonFlag,
  selectorFlag,
  switchFlag,
  withGivenFlags,
} from '../shared/flags.js';
import type { OverrideFlags, Session } from './session.js';

type Run = (session: Session, nodes: Node[]) => Promise<void>;

interface OverrideCommand {
  name: string;
  description: string;
  /** What `--all` means, if it takes that. */
  all?: string;
  /** The command takes `--wait`, since the node may go as a result. */
  waits?: boolean;
  options?: Option[];
  /** Each is loaded late: the Kubernetes client takes a while, which --help should not wait for. */
  load: (isAll: boolean) => Promise<Run>;
}

const commands = (): OverrideCommand[] => [
  {
    name: 'hold',
    description: 'evict and terminate nothing more on nodes until they are resumed',
    all: 'every node that is under way',
    load: async (isAll) => (await import('./hold.js'))[isAll ? 'holdAll' : 'hold'],
  },
  {
    name: 'resume',
    description: 'lift a hold',
    all: 'every node that "hold --all" stopped',
    waits: true,
    load: async (isAll) => (await import('./hold.js'))[isAll ? 'resumeAll' : 'resume'],
  },
  {
    name: 'force',
    description: "set or move a node's deadline, which overrides PDBs and do-not-disrupt",
    waits: true,
    options: [
      flag('--in <duration>', "from now (default: its pods' longest grace period)", { parse: duration }),
    ],
    load: async () => (await import('./force.js')).force,
  },
  {
    name: 'retire',
    description: 'drain nodes first and delete them last, so that it can be cancelled',
    waits: true,
    load: async () => (await import('./retire.js')).retire,
  },
  {
    name: 'cancel',
    description: 'undo a retirement, and remove a deadline',
    load: async () => (await import('./retire.js')).cancel,
  },
  {
    name: 'release',
    description: "take Mortise's finalizers, taints and labels off, and terminate nothing",
    all: 'everything that Mortise manages',
    load: async (isAll) => (await import('./release.js'))[isAll ? 'releaseAll' : 'release'],
  },
];

function changingCommand(program: Command, syntax: string, description: string): Command {
  return withGivenFlags(program.command(syntax).description(description))
    .addOption(reasonFlag())
    .option('-y, --yes', 'do not ask first')
    .addOption(switchFlag('--dry-run', 'show what it would do, and change nothing'))
    .addOption(outputFlag('text', 'wide'));
}

export function addOverrideCommands(program: Command): void {
  for (const { name, description, all, waits, options = [], load } of commands()) {
    const command: Command = changingCommand(program, `${name} [node...]`, description).addOption(
      selectorFlag('the nodes that match'),
    );
    if (all) command.option('--all', all);
    if (waits) {
      command.addOption(switchFlag('--wait', 'return once the nodes have gone, and with 1 if one stays'));
      command.addOption(
        flag('--timeout <duration>', 'how long --wait waits (default: for ever)', { parse: duration }),
      );
    }
    for (const option of options) command.addOption(option);

    command.action(async (names: string[], flags: OverrideFlags) => {
      if ([names.length > 0, flags.selector, flags.all].filter(Boolean).length !== 1)
        command.error(
          all
            ? 'Name the nodes or pass -l or --all, and only one of those.'
            : 'Name the nodes or pass -l, and not both.',
        );
      if (command.getOptionValueSource('timeout') === 'cli' && !flags.wait)
        command.error('--timeout needs --wait.');
      const [{ Session }, run] = await Promise.all([import('./session.js'), load(flags.all === true)]);
      await Session.run(name, flags, (session) => run(session, flags.all ? [] : session.nodes(names)));
    });
  }

  const description = 'once Mortise is stopped: release everything, and erase every trace from the cluster';
  changingCommand(program, 'uninstall', description).action(async (flags: OverrideFlags) => {
    const [{ Session }, { uninstall }] = await Promise.all([
      import('./session.js'),
      import('./uninstall.js'),
    ]);
    await Session.run('uninstall', flags, uninstall);
  });
}
