import type { Command } from 'commander';
import { addCompletionCommand } from './completion.js';
import { addAuditCommand, addDoctorCommand } from './explain/diagnose.js';
import { addHistoryCommand } from './explain/history.js';
import { addStatusCommand } from './explain/status.js';
import { addWhyCommand } from './explain/why.js';
import { addIamPolicyCommand } from './iam-policy.js';
import { addClusterFlags } from './kubectl-habits.js';
import { addCheckCommand, addCrdsCommand } from './manifests.js';
import { addOverrideCommands } from './overrides/commands.js';
import { addPreflightCommand } from './preflight/command.js';
import { addRolloutCommand } from './rollout/command.js';
import { addRunCommands } from './run/command.js';
import { addDemoCommand, addSandboxCommand } from './sandbox.js';
import { addSelftestCommand } from './selftest/command.js';
import { addTeardownCommand } from './teardown/command.js';

/** The help lists the commands by job, in this order. */
const JOBS = {
  'Check:': ['preflight', 'doctor', 'check', 'selftest', 'audit'],
  'Patch:': ['rollout'],
  'Explain:': ['status', 'why', 'history'],
  'Step in:': ['hold', 'resume', 'force', 'retire', 'cancel', 'release'],
  'Install and remove:': ['run', 'worker', 'operator', 'iam-policy', 'crds', 'uninstall', 'teardown'],
  'Learn:': ['demo', 'sandbox', 'completion'],
};

export function addCommands(program: Command): void {
  addClusterFlags(program);
  addRunCommands(program);
  addPreflightCommand(program);
  addStatusCommand(program);
  addWhyCommand(program);
  addHistoryCommand(program);
  addAuditCommand(program);
  addDoctorCommand(program);
  addRolloutCommand(program);
  addSelftestCommand(program);
  addOverrideCommands(program);
  addTeardownCommand(program);
  addCheckCommand(program);
  addCrdsCommand(program);
  addIamPolicyCommand(program);
  addDemoCommand(program);
  addSandboxCommand(program);
  addCompletionCommand(program);

  program
    .commandsGroup('Learn:')
    .helpCommand(true)
    .configureHelp({ subcommandTerm: (command) => command.name() });
  for (const [job, names] of Object.entries(JOBS))
    for (const command of program.commands) if (names.includes(command.name())) command.helpGroup(job);
  const order = Object.values(JOBS).flat();
  (program.commands as Command[]).sort((a, b) => order.indexOf(a.name()) - order.indexOf(b.name()));
}
