// Building blocks for schemas that both parse objects and generate their CRDs, and the problems that parsing finds.
import * as z from 'zod';
import { oneLine } from '../primitives/text.js';

const VALIDATIONS = 'x-kubernetes-validations';

/** A rule is written twice: `cel` for the API server and `holds` for us. A test checks that they agree. */
export interface Rule<T> {
  message: string;
  cel: string;
  holds: (value: T) => boolean;
}

export function withRules<S extends z.ZodType>(schema: S, ...rules: Rule<z.output<S>>[]): S {
  return rules
    .reduce((refined, { holds, message }) => refined.refine(holds, message), schema)
    .meta({ [VALIDATIONS]: rules.map(({ cel, message }) => ({ rule: cel, message })) });
}

/** Rules about an edit, which only the API server can see. */
export function withTransitionRules<S extends z.ZodType>(
  schema: S,
  ...rules: Omit<Rule<never>, 'holds'>[]
): S {
  const existing = (schema.meta()?.[VALIDATIONS] ?? []) as object[];
  return schema.meta({
    [VALIDATIONS]: [...existing, ...rules.map(({ cel, message }) => ({ rule: cel, message }))],
  });
}

type Fields = Partial<Record<string, unknown>>;
const has = (field: string): string => `has(self.${field})`;
const countSet = (value: Fields, fields: string[]): number =>
  fields.filter((field) => value[field] !== undefined).length;

export function atLeastOneOf(...fields: string[]): Rule<Fields> {
  return {
    message: `needs one of ${fields.join(', ')}`,
    cel: fields.map(has).join(' || '),
    holds: (value) => countSet(value, fields) >= 1,
  };
}

export function exactlyOneOf(...fields: string[]): Rule<Fields> {
  return {
    message: `needs exactly one of ${fields.join(', ')}`,
    cel: `${fields.map((field) => `(${has(field)} ? 1 : 0)`).join(' + ')} == 1`,
    holds: (value) => countSet(value, fields) === 1,
  };
}

export function excludes(field: string, ...others: string[]): Rule<Fields> {
  return {
    message: `${field} cannot be combined with ${others.join(', ')}`,
    cel: `!${has(field)} || !(${others.map(has).join(' || ')})`,
    holds: (value) => value[field] === undefined || countSet(value, others) === 0,
  };
}

export function requires(field: string, other: string): Rule<Fields> {
  return {
    message: `${field} needs ${other}`,
    cel: `!${has(field)} || ${has(other)}`,
    holds: (value) => value[field] === undefined || value[other] !== undefined,
  };
}

export function keysAmong(keys: readonly string[]): Rule<Fields> {
  return {
    message: `keys must be among ${keys.join(', ')}`,
    cel: `self.all(key, key in ${JSON.stringify(keys)})`,
    holds: (value) => Object.keys(value).every((key) => keys.includes(key)),
  };
}

export function matching(pattern: RegExp, example: string): z.ZodString {
  return z.string().regex(pattern, `must look like ${example}`);
}

export function mapOf<S extends z.ZodType>(values: S, maxEntries?: number): z.ZodRecord<z.ZodString, S> {
  const map = z.record(z.string(), values);
  if (maxEntries === undefined) return map;
  return map
    .refine((entries) => Object.keys(entries).length <= maxEntries, `takes at most ${maxEntries} entries`)
    .meta({ maxProperties: maxEntries });
}

export const text = z.string();
export const nonEmpty = z.string().min(1, 'must not be empty');
export const timestamp = z.string().meta({ format: 'date-time' });

export const UNSIGNED_QUANTITY = '\\+?([0-9]+(\\.[0-9]*)?|\\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?';
const quantityText = new RegExp(`^-?${UNSIGNED_QUANTITY}$`);
export const quantities = mapOf(
  z
    .union(
      [z.int(), z.string().regex(quantityText, 'must look like 100, 500m or 2Gi')],
      'must look like 100, 500m or 2Gi',
    )
    .meta({ 'x-kubernetes-int-or-string': true, pattern: quantityText.source }),
);

export const conditionList = z
  .array(
    z.object({
      type: text.max(316),
      status: z.enum(['True', 'False', 'Unknown']),
      reason: text.max(1024).optional(),
      message: text.max(32_768).optional(),
      lastTransitionTime: timestamp,
      observedGeneration: z.int().min(0).optional(),
    }),
  )
  .meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': ['type'] });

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
