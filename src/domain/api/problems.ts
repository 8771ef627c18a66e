import type * as z from 'zod';
import { oneLine } from '../primitives/text.js';

export type FieldPath = readonly (string | number)[];

/** Something wrong with one field of an object. */
export interface Problem {
  path: FieldPath;
  message: string;
  /** The condition reason that it gives. */
  reason:
    | 'InvalidSpec'
    | 'UnsupportedField'
    | 'UnsupportedKubeletConfiguration'
    | 'InvalidUserData'
    | 'UserDataSizeLimitExceeded';
}

export function fieldName(path: FieldPath): string {
  const step = (key: string | number): string =>
    /^[a-z]\w*$/i.test(String(key)) ? `.${key}` : `[${JSON.stringify(key)}]`;
  return oneLine(path.map(step).join('').replace(/^\./, ''));
}

export function parseSpec<S extends z.ZodType>(
  schema: S,
  raw: unknown,
  root = 'spec',
): { spec?: z.output<S>; problems: Problem[] } {
  const { data, error } = schema.safeParse(raw, { error: wording });
  const problems = (error?.issues ?? []).flatMap((issue): Problem[] => {
    const path = [root, ...(issue.path as FieldPath)];
    if (issue.code !== 'unrecognized_keys') return [{ path, message: issue.message, reason: 'InvalidSpec' }];
    return issue.keys.map((key) => ({
      path: [...path, key],
      message: 'is not a field that Mortise knows',
      reason: 'UnsupportedField',
    }));
  });
  return { spec: data, problems };
}

const TYPE_NAMES: Record<string, string> = {
  array: 'a list',
  object: 'a map',
  record: 'a map',
  int: 'a whole number',
  boolean: 'true or false',
};

function wording(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.input === undefined) return 'is required';
  if (issue.code === 'invalid_value') return `must be one of ${issue.values.join(', ')}`;
  if (issue.code !== 'invalid_type') return undefined;
  const needsQuotes = issue.expected === 'string' && typeof issue.input !== 'object';
  return `must be ${TYPE_NAMES[issue.expected] ?? `a ${issue.expected}`}${needsQuotes ? '; put it in quotes' : ''}`;
}

export function describeProblems(problems: readonly Problem[]): string {
  return problems.map(({ path, message }) => `${fieldName(path)}: ${message}.`).join(' ');
}
