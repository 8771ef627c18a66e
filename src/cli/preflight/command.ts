import type { Command } from 'commander';
import type { Node } from '../../domain/kubernetes/objects.js';
import { parseKinds } from '../../domain/preflight/accept.js';
import type { PreflightFinding } from '../../domain/preflight/report.js';
import { unknownName } from '../../domain/primitives/nearest.js';
import type { Snapshot } from '../../inspect/snapshot.js';
import {
  flag,
  namespaceName,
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
  accept?: string[];
}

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
    .addOption(
      flag('--accept <kinds>', 'count these kinds of finding, such as EmptyDirData, and do not list them', {
        parse: parseKinds,
      }),
    )
    .addOption(switchFlag('--strict', 'exit with 1 if anything is risky, too'));

  command.action(async (names: string[], flags: Flags) => {
    if (names.length > 0 && flags.selector) command.error('Name the nodes or pass -l, and not both.');
    const report = await check(names, flags);
    const lines = flags.output === 'markdown' ? markdownLines : textLines;
    printAs(
      flags.output,
      { ...report, findings: report.findings.map(printableRow), minor: report.minor.map(printableRow) },
      () => lines(report, { ...flags, isWide: flags.output === 'wide' }),
    );
    if (!report.ok) process.exitCode = 1;
  });
}

async function check(names: readonly string[], flags: Flags): Promise<PreflightReport> {
  const { Snapshot } = await import('../../inspect/snapshot.js');
  const { readNamespaces, runPreflight } = await import('../../inspect/preflight.js');
  const { namespace, groupBy, strict, accept } = flags;
  const snapshot = await Snapshot.connect(flags);
  snapshot.disagreements.forEach(warn);
  const nodes = await loadNodes(snapshot, names, flags);

  const labels =
    (namespace ?? groupBy) ? await readNamespaces(snapshot, { isNeeded: groupBy !== undefined }) : undefined;
  // A typo must not pass for a namespace with nothing to fix.
  if (namespace && labels && !labels.has(namespace))
    throw unknownName('namespace', namespace, [...labels.keys()]);

  const found = await withProgress(snapshot, () =>
    runPreflight(snapshot, nodes, () => flags.replacement, { accept }),
  );
  found.warnings.forEach(warn);
  const groupOf = (name: string): string =>
    new Map(Object.entries(labels?.get(name) ?? {})).get(groupBy ?? '') ?? '';
  const rowsOf = (all: readonly PreflightFinding[]): PreflightReport['findings'] =>
    all
      .filter((finding) => namespace === undefined || finding.namespace === namespace)
      .map((finding) => (groupBy ? { ...finding, group: groupOf(finding.namespace) } : finding));
  const findings = rowsOf(found.findings);
  const ok = !findings.some(
    ({ verdict }) => verdict === 'blocks' || (strict === true && verdict === 'risky'),
  );
  const [minor, accepted] = [rowsOf(found.minor), rowsOf(found.accepted).length];
  return { ok, findings, minor, accepted, forecast: found.forecast, missing: snapshot.missing };
}

/** With `-n`, a user who may not read the whole cluster gets what that namespace alone can tell. */
async function loadNodes(
  snapshot: Snapshot,
  names: readonly string[],
  { namespace, selector }: Flags,
): Promise<Node[]> {
  const { cache } = snapshot;
  await snapshot.load({ needsNodes: namespace === undefined || selector !== undefined });
  if (namespace !== undefined && !cache.nodes.problem && !cache.pdbs.problem) await snapshot.loadPods();
  const chosen = (): Node[] =>
    names.length > 0
      ? [...new Set(names.map((name) => snapshot.node(name)))]
      : snapshot.nodesMatching(selector ?? []);
  if (namespace === undefined || !(cache.nodes.problem ?? cache.pdbs.problem ?? cache.pods.problem))
    return chosen();

  const assumed = await snapshot.loadOnly(namespace);
  if (!cache.nodes.problem) return chosen();
  return assumed.filter(
    ({ name }) => names.length === 0 || names.some((given) => `${name}.`.startsWith(`${given}.`)),
  );
}
