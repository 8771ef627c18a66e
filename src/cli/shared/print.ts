// Everything that the commands print passes through here, so that text from the cluster cannot drive a terminal.
import { resolve } from 'node:path';
import { stringify } from 'yaml';
import type { KubeconfigChoice } from '../../clients/kubernetes/config.js';
import { shell } from '../../domain/primitives/text.js';
import { formatDuration, formatTimestamp, HOUR_MS, MINUTE_MS } from '../../domain/primitives/time.js';

let textStream: 'log' | 'error' = 'log';
let clusterFlags = '';

/** Undoes the two settings below, so that one process can run several commands in turn. */
export function resetPrinting(): void {
  textStream = 'log';
  clusterFlags = '';
}

/** For a command that prints both text for people and a result for programs. */
export function sendTextToStderr(): void {
  textStream = 'error';
}

/** Pasted without `--context`, a command that we suggest would go to whichever cluster is the current one. */
export function suggestCommandsFor({ kubeconfig, context }: KubeconfigChoice): void {
  clusterFlags = [
    kubeconfig && shell` --kubeconfig ${resolve(kubeconfig)}`,
    context && shell` --context ${context}`,
  ]
    .filter(Boolean)
    .join('');
}

function withClusterFlags(text: string): string {
  const suggestion =
    /(?<=^|[\s"])(kubectl(?= (-n|annotate|delete|label|patch) )|mortise(?= (cancel|doctor|force|history|hold|release|resume|rollout|why)\b))/g;
  return clusterFlags ? text.replace(suggestion, (program) => program + clusterFlags) : text;
}

export function printError(line: string): void {
  console.error(withClusterFlags(inert(line)));
}

export function isStructured(output: string | undefined): boolean {
  return output === 'json' || output === 'yaml';
}

/** Prints the value for `-o json` and `-o yaml`, and the lines for any other format. */
export function printAs(output: string | undefined, value: object, lines: () => readonly string[]): void {
  if (!isStructured(output)) return print(lines());
  // A reason is a code or a person's own words, and neither is a command that we suggest.
  const json = JSON.stringify(value, (key, field: unknown) =>
    typeof field === 'string' && key !== 'reason' ? withClusterFlags(field) : field,
  );
  if (output === 'json') printJson(JSON.parse(json));
  else console.log(escapeForTerminal(asYaml(JSON.parse(json) as object)).trimEnd());
}

function inert(line: string): string {
  return line.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, ' ').trimEnd();
}

export function print(lines: readonly string[]): void {
  if (lines.length > 0) console[textStream](lines.map((line) => withClusterFlags(inert(line))).join('\n'));
}

/** Whether the text goes to a file or a pipeline's log, where a whole status at each change would bury the change. */
export function isLog(output: string | undefined): boolean {
  return (
    !(textStream === 'log' ? process.stdout : process.stderr).isTTY &&
    (!isStructured(output) || textStream === 'error')
  );
}

export function printLog(lines: readonly string[]): void {
  print(lines.map((line) => `${formatTimestamp(Date.now())} ${line}`));
}

export function warn(line: string): void {
  printError(`Warning: ${line}`);
}

export function printJson(value: unknown): void {
  console.log(escapeForTerminal(JSON.stringify(value, undefined, 2)));
}

/** JSON and YAML escape only some of what a terminal acts on. */
function escapeForTerminal(text: string): string {
  return text.replace(
    /[\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Columns as kubectl lays them out. */
export function table(rows: readonly (readonly string[])[]): string[] {
  const widths = (rows[0] ?? []).map((_cell, column) =>
    rows.reduce((widest, row) => Math.max(widest, row[column]?.length ?? 0), 0),
  );
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join('   ')
      .trimEnd(),
  );
}

export function indented(lines: readonly string[], spaces = 2): string[] {
  return lines.map((line) => line && ' '.repeat(spaces) + line);
}

/** An empty list gets no title either. */
export function titled(title: string, lines: readonly string[]): string[] {
  return lines.length > 0 ? ['', `${title}:`, ...indented(lines)] : [];
}

export function age(sinceMs: number | undefined): string {
  if (sinceMs === undefined) return 'unknown';
  const ageMs = Math.max(0, Date.now() - sinceMs);
  if (ageMs >= 48 * HOUR_MS) return `${Math.floor(ageMs / (24 * HOUR_MS))}d`;
  return formatDuration(ageMs >= 10 * MINUTE_MS ? ageMs - (ageMs % MINUTE_MS) : ageMs);
}

export function moment(atMs: number | undefined): string {
  return atMs === undefined ? 'unknown' : `${formatTimestamp(atMs)} (${age(atMs)} ago)`;
}

export function commandLines(leaks: readonly { fix?: string }[]): string[] {
  return titled(
    'Once you have checked them, these commands remove them, in this order',
    leaks.flatMap(({ fix }) => fix ?? []),
  );
}

export function missingLines(missing: readonly string[]): string[] {
  return titled('Could not read', missing);
}

/** kubectl and CloudFormation read YAML 1.1, where more words than in 1.2 need quotes. */
export function asYaml(document: object): string {
  return stringify(document, { version: '1.1', aliasDuplicateObjects: false, lineWidth: 0 });
}
