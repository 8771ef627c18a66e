import type { Command } from 'commander';
import { unknownName } from '../../domain/primitives/nearest.js';
import {
  flag,
  readingCommand,
  type ReadingFlags,
  selectorFlag,
  switchFlag,
  textMatching,
} from '../shared/flags.js';
import { printAs, warn } from '../shared/print.js';
import { withProgress } from '../shared/progress.js';
import { markdownLines, type PreflightReport, printableRow, textLines } from './lines.js';

interface Flags extends ReadingFlags {
  namespace?: string;
  replacement: boolean;
  groupBy?: string;
  strict?: boolean;
}

const namespaceName = textMatching(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/, "Write a namespace's name.");
const labelKey = textMatching(
  /^([a-z0-9.-]+\/)?[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?$/,
  "Write a label's key, such as team.",
);

export function addPreflightCommand(program: Command): void {
  const description =
    'tell what would block, or be hurt by, draining nodes; it exits with 1 if anything blocks';
  const command: Command = readingCommand(program, 'preflight [node...]', description, 'markdown')
    .addOption(selectorFlag('only these nodes (default: all)'))
    .addOption(flag('-n, --namespace <name>', "only this namespace's findings", { parse: namespaceName }))
    .addOption(
      switchFlag('--no-replacement', 'the nodes go for good, and are not each replaced by one like it'),
    )
    .addOption(
      flag('--group-by <label>', 'split the findings by this label of their namespace', { parse: labelKey }),
    )
    .addOption(switchFlag('--strict', 'exit with 1 if anything is risky, too'));

  command.action(async (names: string[], flags: Flags) => {
    if (names.length > 0 && flags.selector) command.error('Name the nodes or pass -l, and not both.');
    const report = await check(names, flags);
    const lines = flags.output === 'markdown' ? markdownLines : textLines;
    printAs(flags.output, { ...report, findings: report.findings.map(printableRow) }, () =>
      lines(report, { ...flags, isWide: flags.output === 'wide' }),
    );
    if (!report.ok) process.exitCode = 1;
  });
}

async function check(names: readonly string[], flags: Flags): Promise<PreflightReport> {
  const { Snapshot } = await import('../../inspect/snapshot.js');
  const { readNamespaces, runPreflight } = await import('../../inspect/preflight.js');
  const { namespace, groupBy, selector, strict } = flags;
  const snapshot = await Snapshot.take(flags);
  snapshot.disagreements.forEach(warn);
  const nodes =
    names.length > 0
      ? [...new Set(names.map((name) => snapshot.node(name)))]
      : snapshot.nodesMatching(selector ?? []);

  const labels =
    (namespace ?? groupBy) ? await readNamespaces(snapshot, { isNeeded: groupBy !== undefined }) : undefined;
  // A typo must not pass for a namespace with nothing to fix.
  if (namespace && labels && !labels.has(namespace))
    throw unknownName('namespace', namespace, [...labels.keys()]);

  const { findings: all, forecast } = await withProgress(snapshot, () =>
    runPreflight(snapshot, nodes, () => flags.replacement),
  );
  const groupOf = (name: string): string =>
    new Map(Object.entries(labels?.get(name) ?? {})).get(groupBy ?? '') ?? '';
  const findings = all
    .filter((finding) => namespace === undefined || finding.namespace === namespace)
    .map((finding) => (groupBy ? { ...finding, group: groupOf(finding.namespace) } : finding));
  const ok = !findings.some(
    ({ verdict }) => verdict === 'blocks' || (strict === true && verdict === 'risky'),
  );
  return { ok, findings, forecast, missing: snapshot.missing };
}
