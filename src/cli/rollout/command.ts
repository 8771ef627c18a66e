// The flags of `mortise rollout` and its subcommands. What they run is loaded late, since the clients take a while.
import type { Command, Option } from 'commander';
import type { RolloutSpec } from '../../domain/api/node-rollout.js';
import { UserError } from '../../domain/primitives/errors.js';
import { formatSelector } from '../../domain/primitives/label-selectors.js';
import { quoted } from '../../domain/primitives/text.js';
import { formatDuration, HOUR_MS, SECOND_MS } from '../../domain/primitives/time.js';
import { parseWindow } from '../../domain/replacement/window.js';
import {
  duration,
  flag,
  outputFlag,
  reasonFlag,
  selectorFlag,
  switchFlag,
  textMatching,
  uiUrlFlag,
  withGivenFlags,
} from '../shared/flags.js';
import type { RolloutFlags, StartFlags } from './flags.js';

const rolloutName = textMatching(
  /^(?=.{1,63}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?$/,
  'Write up to 63 lower-case letters, digits and "-", with a letter or a digit at each end.',
);

const NODE_GROUP_NAME = /^[A-Za-z0-9][\w-]{0,62}$/;
const nodeGroupName = textMatching(
  NODE_GROUP_NAME,
  'Write only the name of the node group: up to 63 letters, digits, "-" and "_".',
);

function countOrPercentage(text: string): number | string {
  if (/^[1-9]\d{0,5}$/.test(text)) return Number(text);
  if (/^([1-9]\d?|100)%$/.test(text)) return text;
  throw new UserError('Write a count of at least 1, or a percentage from 1% to 100%.');
}

/** The spec takes fewer spellings than a flag does. */
function specDuration(text: string): string {
  const durationMs = duration(text);
  if (durationMs > 365 * 24 * HOUR_MS) throw new UserError('Write a duration of at most a year.');
  return durationMs % SECOND_MS === 0
    ? formatDuration(durationMs)
    : `${(durationMs / SECOND_MS).toFixed(3)}s`;
}

function timeout(text: string): string {
  if (duration(text) < SECOND_MS) throw new UserError('Write a duration of at least 1s.');
  return specDuration(text);
}

function window(text: string): string {
  if (text.length > 200) throw new UserError('Keep it to 200 characters.');
  parseWindow(text);
  return text.trim();
}

function targetOf(
  command: Command,
  text: string | undefined,
  { selector, into, drainOnly }: StartFlags,
): RolloutSpec['target'] {
  if ((text === undefined) === (selector === undefined))
    command.error('Give asg/NAME, nodegroup/NAME or nodepool/NAME, or pass -l, and only one of those.');
  const [, kind = '', name = ''] = /^([\w.]+)\/(.+)$/s.exec(text ?? '') ?? [];
  const isNodeGroup = /^nodegroups?$/i.test(kind) && NODE_GROUP_NAME.test(name);
  if (into !== undefined && (!isNodeGroup || drainOnly))
    command.error('--into needs a target of nodegroup/NAME, and cannot be combined with --drain-only.');
  if (isNodeGroup && into === name)
    command.error('--into has to name another node group. To replace the nodes within this one, pass --all.');
  if (isNodeGroup) return { nodeGroup: name, into };
  if (selector?.length === 0)
    command.error('The selector is empty. To take every node, write -l kubernetes.io/os.');
  if (selector) return { nodeSelector: formatSelector(selector) };

  if (/^(asg|autoscalinggroup)s?$/i.test(kind) && name.length <= 255) return { autoScalingGroup: name };
  if (/^nodepools?(\.karpenter\.sh)?$/i.test(kind) && /^[a-z0-9.-]{1,63}$/.test(name))
    return { nodePool: name };
  return command.error(
    `${quoted(text ?? '')} is not a target; write asg/NAME, nodegroup/NAME or nodepool/NAME, or pass -l.`,
  );
}

const EDITS = {
  pause: 'launch, evict and terminate nothing more',
  resume: 'lift a pause, or plan a halted rollout again',
  abort: 'stop for good, and put back what is under way',
} as const;

export function addRolloutCommand(program: Command): void {
  const rollout = program
    .command('rollout')
    .description('replace the nodes of a group, new before old, and stop at the first harm');
  const subcommand = (syntax: string, description: string): Command =>
    withGivenFlags(
      rollout.command(syntax).description(description).addOption(outputFlag('text', 'wide')),
    ).addOption(uiUrlFlag());
  const changing = (syntax: string, description: string): Command =>
    subcommand(syntax, description)
      .addOption(reasonFlag())
      .option('-y, --yes', 'do not ask first')
      .addOption(switchFlag('--dry-run', 'show what it would do, and change nothing'));
  const timeoutFlag = (): Option =>
    flag('--timeout <duration>', 'how long to wait for its end (default: for ever)', { parse: duration });
  const waiting = (command: Command): Command =>
    command
      .addOption(switchFlag('--wait', 'follow it to its end, and exit with 1 unless that is as asked'))
      .addOption(timeoutFlag());

  const start = waiting(
    changing(
      'start [target]',
      'begin a rollout of asg/NAME, nodegroup/NAME or nodepool/NAME, or of the nodes of -l',
    ),
  )
    .addOption(selectorFlag('take these nodes, each through its owner'))
    .addOption(
      flag('--into <nodegroup>', 'move the nodes of nodegroup/NAME to this EKS managed node group', {
        parse: nodeGroupName,
      }),
    )
    .addOption(flag('--name <name>', 'default: from the target and the date', { parse: rolloutName }))
    .addOption(switchFlag('--all', 'take all nodes of the group or pool, and not only the outdated ones'))
    .addOption(
      flag('--older-than <duration>', 'also take the nodes of this age, such as 720h; with -l, only those', {
        parse: specDuration,
      }),
    )
    .addOption(
      flag('--max-surge <count|percentage>', 'how many new nodes may be ahead of their old ones', {
        parse: countOrPercentage,
        fallback: '1',
      }),
    )
    .addOption(
      flag('--parallel <count|percentage>', 'how many nodes may drain at a time', {
        parse: countOrPercentage,
        fallback: '1',
      }),
    )
    .addOption(
      flag('--soak <duration>', "how long the canary's workloads must stay healthy", {
        parse: specDuration,
        fallback: '10m',
      }),
    )
    .addOption(switchFlag('--pause-after-canary', 'wait for "rollout resume" once the canary has passed'))
    .addOption(
      flag('--join-timeout <duration>', 'how long a new node may take to be Ready', {
        parse: timeout,
        fallback: '15m',
      }),
    )
    .addOption(
      flag('--health-timeout <duration>', 'how long a pod that has moved may take to be Ready', {
        parse: timeout,
        fallback: '10m',
      }),
    )
    .addOption(
      flag(
        '--window <window>',
        'when a node may start, such as "Mon-Fri 22:00-05:00 Europe/Berlin" (default: always)',
        { parse: window },
      ),
    )
    .addOption(switchFlag('--drain-only', 'move the pods, and leave the nodes cordoned'));
  start.action(async (text: string | undefined, flags: StartFlags) => {
    const target = targetOf(start, text, flags);
    await (await import('./start.js')).start(target, flags);
  });

  subcommand('list', 'list the rollouts').action(async (flags: RolloutFlags) =>
    (await import('./status.js')).list(flags),
  );
  subcommand('status <rollout>', 'show its progress by node, the time left and what blocks it')
    .option('-w, --watch', 'follow it to its end, and exit with 1 unless it completes')
    .addOption(timeoutFlag())
    .action(async (name: string, flags: RolloutFlags) => (await import('./status.js')).status(name, flags));

  withGivenFlags(rollout.command('report <rollout>'))
    .description('list its old and new nodes, who did what, its halts, and how each workload fared')
    .addOption(outputFlag('text', 'markdown', 'csv'))
    .action(async (name: string, flags: RolloutFlags) => (await import('./report.js')).report(name, flags));

  for (const [edit, description] of Object.entries(EDITS) as [keyof typeof EDITS, string][]) {
    const command = changing(`${edit} <rollout>`, description);
    (edit === 'pause' ? command : waiting(command)).action(async (name: string, flags: RolloutFlags) =>
      (await import('./edit.js'))[edit](name, flags),
    );
  }
  waiting(
    changing('undo <rollout>', 'abort, and roll the new nodes back to the old version or node group'),
  ).action(async (name: string, flags: RolloutFlags) => (await import('./undo.js')).undo(name, flags));
}
