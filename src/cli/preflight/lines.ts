// A pre-flight's report, as text and as Markdown.
import wrap from 'word-wrap';
import { commandLine } from '../../domain/blockers/fix.js';
import type { Forecast } from '../../domain/preflight/preflight.js';
import { type PreflightFinding, VERDICTS } from '../../domain/preflight/report.js';
import {
  byText,
  counted,
  listed,
  markdownCode,
  markdownText,
  oneLine,
  sample,
} from '../../domain/primitives/text.js';
import { formatDuration } from '../../domain/primitives/time.js';
import { indented, missingLines, table } from '../shared/print.js';

/** Longer lines of prose are hard to read, however wide the terminal is. */
const MAX_WIDTH = 120;

type Row = PreflightFinding & { /** The value of the `--group-by` label, or empty. */ group?: string };

export interface PreflightReport {
  ok: boolean;
  findings: Row[];
  minor: Row[];
  accepted: number;
  forecast: Forecast;
  missing: string[];
}

interface View {
  groupBy?: string;
  replacement: boolean;
  isWide: boolean;
}

/** Each has a title, unless the findings are not grouped. Namespaces without the label come last. */
function sectionsOf({ findings }: PreflightReport, { groupBy }: View): { title?: string; rows: Row[] }[] {
  const groups = [...new Set(findings.map(({ group }) => group))].sort(
    (a = '', b = '') => Number(!a) - Number(!b) || byText(a, b),
  );
  return groups.map((group) => ({
    title: groupBy && (group ? `${groupBy}=${group}` : `No ${groupBy} label`),
    rows: findings.filter((finding) => finding.group === group),
  }));
}

function nodesOf({ nodes }: Row, { isWide }: Pick<View, 'isWide'>): string {
  if (isWide) return nodes.join(', ');
  return nodes.length > 1 ? counted(nodes.length, 'node') : (nodes[0]?.split('.')[0] ?? '');
}

export function describeMinor(minor: readonly Row[]): string {
  return `${counted(minor.length, 'workload')} that nobody calls would be down for a moment`;
}

function summaryOf(
  { findings, minor, accepted, forecast, missing }: PreflightReport,
  { replacement, isWide }: View,
): string[] {
  const counts = VERDICTS.map(
    (verdict) => `${findings.filter((finding) => finding.verdict === verdict).length} ${verdict}`,
  );
  const found =
    findings.length > 0
      ? counts.join(', ')
      : `nothing${missing.length > 0 ? ' that could be checked' : ''} blocks or is at risk`;
  const slow = forecast.slowNodes.map(({ name, atMostMs }) => `${name} (${formatDuration(atMostMs)})`);
  return [
    `${counted(forecast.nodes, 'node')}, ${replacement ? 'each replaced in turn by one like it' : 'removed for good'}: ${found}${accepted > 0 ? `, besides ${accepted} accepted` : ''}.`,
    ...(minor.length > 0 && !isWide ? [`${describeMinor(minor)}; -o wide lists them.`] : []),
    `With nothing in their way, the drains take at most ${formatDuration(forecast.atMostMs)}, one after another.`,
    ...(slow.length > 0
      ? [`These could outlast EKS's 15 minutes: ${listed(sample(slow, isWide ? Infinity : 10))}.`]
      : []),
  ];
}

/** A finding as `-o json` shows it. Its `fix` is safe to paste: advice is a shell comment. */
export function printableRow({
  fix,
  advice,
  ...row
}: Row): Omit<Row, 'fix' | 'advice'> & { fix: string; undo?: string } {
  return {
    ...row,
    message: fix?.effect ? `${row.message} ${fix.effect}` : row.message,
    fix: [fix && commandLine(fix.run), advice && `# ${oneLine(advice)}`].filter(Boolean).join('  '),
    undo: fix?.undo && commandLine(fix.undo),
  };
}

/** A command is never wrapped, so that it can be pasted, and nor is output that a program reads. */
function wrapped(text: string): string[] {
  const { isTTY, columns } = process.stdout;
  const width = Math.min(columns || MAX_WIDTH, MAX_WIDTH) - 2;
  return isTTY ? wrap(text, { width, indent: '', trim: true }).split('\n') : [text];
}

export function findingLines(rows: readonly Row[], view: Pick<View, 'isWide'>): string[] {
  const cells = rows.map((row) => [
    row.verdict,
    row.namespace || '<none>',
    row.workload,
    row.kind,
    nodesOf(row, view),
  ]);
  const [header = '', ...lines] = table([['VERDICT', 'NAMESPACE', 'WORKLOAD', 'CAUSE', 'NODES'], ...cells]);
  const details = rows
    .map(printableRow)
    .flatMap(({ message, fix, undo }, index) => [
      lines[index] ?? '',
      ...indented([...wrapped(message), `Fix: ${fix}`, ...(undo ? [`Undo: ${undo}`] : [])]),
    ]);
  return [header, ...details];
}

export function textLines(report: PreflightReport, view: View): string[] {
  const sections = sectionsOf(report, view).flatMap(({ title, rows }) => [
    ...(title ? [`${title}:`] : []),
    ...findingLines(rows, view),
    '',
  ]);
  const minor =
    view.isWide && report.minor.length > 0
      ? ['Nobody calls these:', ...findingLines(report.minor, view), '']
      : [];
  return [
    ...sections,
    ...minor,
    ...summaryOf(report, view).flatMap(wrapped),
    ...missingLines(report.missing),
  ];
}

export function markdownLines(report: PreflightReport, view: View): string[] {
  const line = (cells: readonly string[]): string => `| ${cells.join(' | ')} |`;
  // Inside a table, a bar ends the cell even within code.
  const code = (command: string): string => markdownCode(command).replaceAll('|', '\\|');
  const fixOf = (row: Row): string => {
    if (!row.fix) return markdownText(oneLine(row.advice ?? ''));
    const { fix, undo } = printableRow(row);
    return `${code(fix)}${undo ? ` To undo: ${code(undo)}` : ''}`;
  };
  const header = ['Verdict', 'Namespace', 'Workload', 'Cause', 'Nodes', 'Why', 'Fix'];

  const sections = sectionsOf(report, view).flatMap(({ title, rows }) => [
    '',
    ...(title ? [`### ${markdownText(title)}`, ''] : []),
    line(header),
    line(header.map(() => '---')),
    ...rows.map((row) =>
      line([
        ...[
          row.verdict,
          row.namespace,
          row.workload,
          row.kind,
          nodesOf(row, view),
          printableRow(row).message,
        ].map(markdownText),
        fixOf(row),
      ]),
    ),
  ]);
  const missing = report.missing.map((gap) => `- ${markdownText(gap)}`);
  return [
    '## Drain pre-flight',
    '',
    ...summaryOf(report, view).map(markdownText),
    ...sections,
    ...(missing.length > 0 ? ['', 'Could not read:', '', ...missing] : []),
  ];
}
