// The commands that examine a whole installation: `audit` and `doctor`.
import type { Command } from 'commander';
import type { Audit } from '../../inspect/audit/audit.js';
import { flag, namespacedName, readingCommand, type ReadingFlags, switchFlag } from '../shared/flags.js';
import { age, commandLines, indented, missingLines, printAs, table, titled, warn } from '../shared/print.js';

export function addAuditCommand(program: Command): void {
  const description = 'list what this cluster has leaked in AWS, and how near the quotas are';
  readingCommand(program, 'audit', description)
    .addOption(switchFlag('--cluster-gone', "read AWS alone, and list all that has the cluster's marks"))
    .action(async (flags: ReadingFlags & { clusterGone?: boolean }) => {
      const { report, isBlind } = await (flags.clusterGone ? auditFromAws(flags) : auditLive(flags));
      printAs(flags.output, report, () => linesOf(report, isBlind, flags.clusterGone === true));
      if (report.missing.length > 0) process.exitCode = 1;
    });
}

async function auditLive(flags: ReadingFlags): Promise<{ report: Audit; isBlind: boolean }> {
  const { connectOrSuggestGone } = await import('../../inspect/snapshot.js');
  const { audit } = await import('../../inspect/audit/audit.js');
  const snapshot = await connectOrSuggestGone(flags);
  snapshot.disagreements.forEach(warn);
  return audit(snapshot);
}

async function auditFromAws({ clusterName }: ReadingFlags): Promise<{ report: Audit; isBlind: boolean }> {
  const { auditGoneCluster } = await import('../../inspect/audit/audit.js');
  const { unconfirmed, ...found } = await auditGoneCluster(clusterName);
  if (unconfirmed) warn(unconfirmed);
  return found;
}

function linesOf({ leaks, joining, quotas, missing }: Audit, isBlind: boolean, isGone: boolean): string[] {
  if (isBlind) return ['Nothing could be read, so nothing is known of leaks.', ...missingLines(missing)];
  const rows = leaks.map(({ kind, id, createdAtMs, sweepable, removable, reason, evidence }) => [
    `${kind}/${id}`,
    age(createdAtMs),
    (removable ?? sweepable) ? 'yes' : 'no',
    reason,
    evidence.join(', '),
  ]);
  const usage = quotas.map(
    ({ name, used, limit }) => `${used} of ${limit} (${Math.round((100 * used) / limit)}%) ${name}`,
  );
  const none =
    missing.length > 0
      ? 'No leak was found in what could be read.'
      : joining.length > 0
        ? 'No leak was found so far.'
        : 'Nothing has leaked.';
  return [
    ...(leaks.length > 0
      ? table([
          ['RESOURCE', 'AGE', isGone ? 'DELETED BY TEARDOWN' : 'SWEPT IN OWN MODE', 'WHY', 'EVIDENCE'],
          ...rows,
        ])
      : [none]),
    ...titled('Launched in the last ten minutes, and with no Node yet', joining),
    ...commandLines(leaks),
    ...titled('Quotas', usage),
    ...missingLines(missing),
  ];
}

export function addDoctorCommand(program: Command): void {
  readingCommand(program, 'doctor', 'check the cluster, AWS, Temporal and each permission that Mortise needs')
    .addOption(
      flag('--service-account <namespace/name>', "check this account's RBAC instead of your own", {
        parse: namespacedName,
      }),
    )
    .action(async (flags: ReadingFlags & { serviceAccount?: string }) => {
      const { Snapshot } = await import('../../inspect/snapshot.js');
      const { examine } = await import('../../inspect/doctor/index.js');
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
      printAs(flags.output, { ok, checks, missing }, () => [...lines, ...missingLines(missing)]);
      if (!ok) process.exitCode = 1;
    });
}
