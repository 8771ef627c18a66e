import type { Command } from 'commander';
import { flag, readingCommand, type ReadingFlags, serviceAccount } from './flags.js';
import { indented, missingLines, print, printJson } from './print.js';

export function addDoctorCommand(program: Command): void {
  readingCommand(program, 'doctor', 'check the cluster, AWS, Temporal and each permission that Mortise needs')
    .addOption(
      flag('--service-account <namespace/name>', "check this account's RBAC instead of your own", {
        parse: serviceAccount,
      }),
    )
    .action(async (flags: ReadingFlags & { serviceAccount?: string }) => {
      const { Snapshot } = await import('../inspect/snapshot.js');
      const { examine } = await import('../inspect/doctor/index.js');
      const snapshot = await Snapshot.connect(flags);
      await snapshot.load({ needsNodes: false });
      const checks = await examine(snapshot, flags.serviceAccount);
      const ok = checks.every(({ status }) => status !== 'failed');
      const { missing } = snapshot;
      const lines = checks.flatMap(({ name, status, message, items }) => [
        `${status.padEnd(9)}${name.padEnd(13)}${message}`,
        ...indented(
          items.map((item) => `- ${item}`),
          22,
        ),
      ]);
      if (flags.output === 'json') printJson({ ok, checks, missing });
      else print([...lines, ...missingLines(missing)]);
      if (!ok) process.exitCode = 1;
    });
}
