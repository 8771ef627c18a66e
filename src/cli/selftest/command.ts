import type { Command } from 'commander';
import { quoted } from '../../domain/primitives/text.js';
import { duration, flag, outputFlag, switchFlag, withGivenFlags } from '../shared/flags.js';
import type { SelftestFlags } from './flags.js';

export function addSelftestCommand(program: Command): void {
  const command: Command = withGivenFlags(program.command('selftest <asg/NAME>'))
    .summary('rehearse a good and a bad rollout on a group that you have set aside')
    .description(
      'Rehearse a good and a bad rollout on an Auto Scaling group that you have set aside, through the installed worker. It launches and terminates instances. This command has itself only met an emulator of AWS.',
    )
    .option('-y, --yes', 'do not ask first')
    .addOption(switchFlag('--dry-run', 'show what it would do, and change nothing'))
    .addOption(switchFlag('--clean-up', 'only remove what a run that was killed has left'))
    .addOption(flag('--soak <duration>', 'the soak of both rollouts', { parse: duration, fallback: '1m' }))
    .addOption(
      flag('--timeout <duration>', 'how long each step may take', { parse: duration, fallback: '45m' }),
    )
    .addOption(outputFlag('text'));
  command.action(async (target: string, flags: SelftestFlags) => {
    const group = /^asg\/(.{1,255})$/s.exec(target)?.[1];
    if (group === undefined) command.error(`${quoted(target)} is not a target; write asg/NAME.`);
    await (await import('./run.js')).selftest(group, flags);
  });
}
