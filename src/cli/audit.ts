import type { Command } from 'commander';
import type { Audit } from '../inspect/audit.js';
import { age, missingLines, print, printJson, table, titled } from './print.js';
import { readingCommand, type ReadingFlags } from './flags.js';

export function addAuditCommand(program: Command): void {
  readingCommand(
    program,
    'audit',
    'list what this cluster has leaked in AWS, and how near the quotas are',
  ).action(async (flags: ReadingFlags) => {
    const { Snapshot } = await import('../inspect/snapshot.js');
    const { audit } = await import('../inspect/audit.js');
    const report = await audit(await Snapshot.connect(flags));
    if (flags.output === 'json') printJson(report);
    else print(linesOf(report));
  });
}

function linesOf({ leaks, quotas, missing }: Audit): string[] {
  const rows = leaks.map(({ kind, id, createdAtMs, sweepable, reason, evidence }) => [
    `${kind}/${id}`,
    age(createdAtMs),
    sweepable ? 'yes' : 'no',
    reason,
    evidence.join(', '),
  ]);
  const none = missing.length > 0 ? 'No leak was found in what could be read.' : 'Nothing has leaked.';
  return [
    ...(leaks.length > 0
      ? table([['RESOURCE', 'AGE', 'SWEPT IN OWN MODE', 'WHY', 'EVIDENCE'], ...rows])
      : [none]),
    ...titled(
      'Quotas',
      quotas.map(
        ({ name, used, limit }) => `${used} of ${limit} (${Math.round((100 * used) / limit)}%) ${name}`,
      ),
    ),
    ...missingLines(missing),
  ];
}
