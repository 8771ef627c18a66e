// The offline commands for manifests: `check` and `crds`.
import type { Command } from 'commander';
import { manifestsAt, readManifestText } from '../clients/manifest-file.js';
import { crdOf } from '../domain/api/crds.js';
import { KINDS, OWN_KINDS } from '../domain/api/kinds.js';
import { looksLikeConfig } from '../domain/config/config.js';
import { checkManifests, type Report } from '../domain/manifests/check.js';
import { readDocuments } from '../domain/manifests/documents.js';
import { messageOf, UserError } from '../domain/primitives/errors.js';
import { counted, oneLine } from '../domain/primitives/text.js';
import { flag, outputFlag, switchFlag } from './shared/flags.js';
import { asYaml, printAs } from './shared/print.js';

type FileReport = Report & { file: string };

interface CheckFlags {
  filename?: string[];
  config?: string;
  recursive?: boolean;
  output: string;
}

export function addCheckCommand(program: Command): void {
  const command: Command = program
    .command('check')
    .description(
      'tell, offline, whether manifests or a config file are valid and use only what Mortise supports',
    )
    .option('-f, --filename <file...>', 'YAML or JSON files, or folders of them; - reads standard input')
    .addOption(
      flag('--config <file>', 'the file of hooks and notifications, which -f also takes', {
        parse: (text) => text,
      }),
    )
    .addOption(switchFlag('-R, --recursive', 'look in the folders within a folder too'))
    .addOption(outputFlag('text'));

  command.action(async ({ filename = [], config, output, recursive }: CheckFlags) => {
    if (filename.length === 0 && config === undefined)
      command.error("required option '-f, --filename <file...>' not specified, and nor is --config");
    const reports: FileReport[] = [];
    for (const path of filename)
      for (const file of await manifestsAt(path, recursive === true))
        reports.push({ file, ...(await checkFile(file)) });
    // The variable is meant for `run`, so it counts only when nothing else is to be checked.
    if (config !== undefined && (filename.length === 0 || command.getOptionValueSource('config') === 'cli'))
      reports.push({ file: config, ...(await checkFile(config, true)) });

    const ok = reports.every(({ remarks }) => remarks.every(({ severity }) => severity !== 'error'));
    printAs(output, { ok, files: reports }, () => reports.flatMap(linesOf));
    if (!ok) process.exitCode = 1;
  });
}

/** A variable or a file that is missing here is only a warning, since a pipeline that checks has no secrets. */
async function checkConfig(text: string, file: string): Promise<Report> {
  const { resolveConfig } = await import('../clients/config-file.js');
  const { faults, unresolved, warnings } = await resolveConfig(text, file, process.env);
  const remarks = [
    ...faults.map((fault) => ({ severity: 'error' as const, ...fault })),
    ...[...unresolved, ...warnings].map((fault) => ({ severity: 'warning' as const, ...fault })),
  ];
  return { checked: 1, skipped: 0, remarks: remarks.slice(0, 200) };
}

async function checkFile(file: string, isConfig = false): Promise<Report> {
  try {
    const text = await readManifestText(file);
    const [first] = isConfig ? [] : readDocuments(text);
    return isConfig || (first && 'value' in first && looksLikeConfig(first.value))
      ? await checkConfig(text, file)
      : checkManifests(text);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    return { checked: 0, skipped: 0, remarks: [{ severity: 'error', message: messageOf(error) }] };
  }
}

function linesOf({ file, checked, skipped, remarks }: FileReport): string[] {
  const lines = remarks.map(({ line, severity, object, field, message }) =>
    [line === undefined ? file : `${file}:${line}`, severity, object, field, message]
      .filter(Boolean)
      .join(': '),
  );
  const errors = remarks.filter(({ severity }) => severity === 'error').length;
  const totals = [
    `${counted(checked, 'object')} checked`,
    skipped > 0 && `${skipped} of other kinds skipped`,
    counted(errors, 'error'),
  ];
  return [...lines, `${file}: ${totals.filter(Boolean).join(', ')}`].map((line) => oneLine(line, 2000));
}

export function addCrdsCommand(program: Command): void {
  program
    .command('crds')
    .description('print the EC2NodeClass, NodeClaim and NodePool CRDs')
    .addOption(switchFlag('--rollouts', 'print the NodeRollout and NodeRolloutPolicy CRDs instead'))
    .addOption(outputFlag('yaml'))
    .action(({ output, rollouts }: { output: string; rollouts?: boolean }) => {
      const items = (rollouts ? OWN_KINDS : KINDS).map(crdOf);
      console.log(
        output === 'json'
          ? JSON.stringify({ apiVersion: 'v1', kind: 'List', items }, undefined, 2)
          : items.map(asYaml).join('---\n').trimEnd(),
      );
    });
}
