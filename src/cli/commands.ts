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
import { addTeardownCommand } from './teardown/command.js';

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
  addOverrideCommands(program);
  addTeardownCommand(program);
  addCheckCommand(program);
  addCrdsCommand(program);
  addIamPolicyCommand(program);
  addDemoCommand(program);
  addSandboxCommand(program);
  addCompletionCommand(program);
}
