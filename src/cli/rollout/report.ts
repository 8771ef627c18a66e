// `mortise rollout report`: the same tables as text, Markdown or CSV.
import { stringify } from 'csv-stringify/sync';
import { markdownText, oneLine } from '../../domain/primitives/text.js';
import { formatTimestamp } from '../../domain/primitives/time.js';
import type { Machine } from '../../domain/rollout/ledger.js';
import {
  describeDowntime,
  type NodeReport,
  reportOf,
  type RolloutReport,
} from '../../domain/rollout/report.js';
import { printAs, suggestCommandsFor, table, titled } from '../shared/print.js';
import type { RolloutFlags } from './flags.js';
import { connectTo, findRollout } from './objects.js';

interface Section {
  title: string;
  header: string[];
  rows: string[][];
}

const MAX_CELL_LENGTH = 5000;

export async function report(name: string, flags: RolloutFlags): Promise<void> {
  const snapshot = await connectTo(flags);
  const found = reportOf(await findRollout(snapshot, name), snapshot.now());
  const sections = sectionsOf(found)
    .filter(({ rows }) => rows.length > 0)
    .map((section) => ({
      ...section,
      rows: section.rows.map((row) => row.map((cell) => oneLine(cell, MAX_CELL_LENGTH))),
    }));
  // A report is a record, so it quotes what was written and adds no flag to it.
  suggestCommandsFor({});
  // These two are for files, so they are not rewritten for a terminal.
  if (flags.output === 'markdown') console.log(markdownOf(found.name, sections));
  else if (flags.output === 'csv') console.log(csvOf(sections).trimEnd());
  else printAs(flags.output, found, () => textOf(sections));
}

const timeOf = (atMs: number | undefined): string => (atMs === undefined ? '' : formatTimestamp(atMs));

function sectionsOf(report: RolloutReport): Section[] {
  const { name, target, phase, replaced, total, policy, stage, unlisted, networkNotChecked } = report;
  const summary = [
    ['Rollout', name],
    ['Target', target],
    ['Policy', policy ? `${policy}, stage ${stage ?? ''}` : ''],
    ['Phase', phase],
    ['Replaced', `${replaced} of ${total}${unlisted > 0 ? `, of which ${unlisted} are not on record` : ''}`],
    ['Began', timeOf(report.createdAtMs)],
    ['Ended', timeOf(report.endedAtMs)],
    ...report.versions.map(({ group, version, image }) => [
      'Version',
      `${group} launches ${version}${image ? `, ${image}` : ''}`,
    ]),
    ['Network not checked', networkNotChecked ?? ''],
  ];
  return [
    { title: 'Summary', header: ['Field', 'Value'], rows: summary.filter(([, value]) => value) },
    {
      title: 'Actions',
      header: ['Time', 'Action', 'By', 'Reason'],
      rows: report.actions.map(({ atMs, action, by, reason = '' }) => [timeOf(atMs), action, by, reason]),
    },
    {
      title: 'Halts',
      header: ['Time', 'Reason', 'Node', 'Evidence'],
      rows: report.halts.map(({ atMs, reason, node, message }) => [timeOf(atMs), reason, node, message]),
    },
    nodeSection('Nodes', report.nodes),
    nodeSection('Rolled back', report.rolledBack),
    {
      title: 'Workloads',
      header: ['Namespace', 'Workload', 'Evictions', 'Fewest Ready', 'With none Ready'],
      rows: report.workloads.map(({ namespace, workload, evictions, fewestReady, unavailableMs }) => [
        namespace,
        workload,
        String(evictions),
        String(fewestReady),
        describeDowntime(unavailableMs),
      ]),
    },
  ];
}

function nodeSection(title: string, nodes: readonly NodeReport[]): Section {
  const columnsOf = (which: string): string[] =>
    ['node', 'instance', 'image', 'kubelet'].map((what) => `${which} ${what}`);
  const cellsOf = (machine: Partial<Machine> = {}): string[] =>
    [machine.name, machine.instanceId, machine.imageId, machine.kubeletVersion].map((cell) => cell ?? '');
  return {
    title,
    header: [...columnsOf('Old'), ...columnsOf('New'), 'Began', 'Drained', 'Ended'],
    rows: nodes.map((node) => [
      ...cellsOf(node.old),
      ...cellsOf(node.new),
      ...[node.beganAtMs, node.drainedAtMs, node.endedAtMs].map(timeOf),
    ]),
  };
}

function textOf([summary, ...others]: readonly Section[]): string[] {
  return [
    ...table((summary?.rows ?? []).map(([field = '', value = '']) => [`${field}:`, value])),
    ...others.flatMap(({ title, header, rows }) =>
      titled(
        title,
        table([
          header.map((cell) => cell.toUpperCase()),
          ...rows.map((row) => row.map((cell) => cell || '<none>')),
        ]),
      ),
    ),
  ];
}

function markdownOf(name: string, sections: readonly Section[]): string {
  const line = (cells: readonly string[]): string => `| ${cells.join(' | ')} |`;
  const tables = sections.map(({ title, header, rows }) =>
    [
      `## ${title}\n`,
      line(header),
      line(header.map(() => '---')),
      ...rows.map((row) => line(row.map(markdownText))),
    ].join('\n'),
  );
  return [`# Rollout ${markdownText(name)}`, ...tables].join('\n\n');
}

/** It is one table, so that any tool can read it. The first column tells the kinds of row apart. */
function csvOf(sections: readonly Section[]): string {
  const columns = ['Section', ...new Set(sections.flatMap(({ header }) => header))];
  const records = sections.flatMap(({ title, header, rows }) =>
    rows.map((row) => ({
      Section: title,
      ...Object.fromEntries(header.map((column, index) => [column, row[index]])),
    })),
  );
  return stringify(records, { header: true, columns, escape_formulas: true });
}
