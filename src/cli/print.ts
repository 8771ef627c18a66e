// Everything that the commands print passes through here, so that text from the cluster cannot drive a terminal.
import { stringify } from 'yaml';
import { formatDuration, formatTimestamp, HOUR_MS, MINUTE_MS } from '../domain/primitives/time.js';

function inert(line: string): string {
  return line.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, ' ').trimEnd();
}

export function print(lines: readonly string[]): void {
  if (lines.length > 0) console.log(lines.map(inert).join('\n'));
}

export function warn(line: string): void {
  console.error(inert(`Warning: ${line}`));
}

/** `JSON.stringify` escapes only some of what a terminal acts on. */
export function printJson(value: unknown): void {
  const escaped = (character: string): string =>
    `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  console.log(
    JSON.stringify(value, undefined, 2).replace(/[\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g, escaped),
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

export function missingLines(missing: readonly string[]): string[] {
  return titled('Could not read', missing);
}

/** kubectl and CloudFormation read YAML 1.1, where more words than in 1.2 need quotes. */
export function asYaml(document: object): string {
  return stringify(document, { version: '1.1', aliasDuplicateObjects: false, lineWidth: 0 });
}
