import { z } from 'zod';
import { apiVersionOf, EC2_NODE_CLASS, KINDS, type Kind } from '../api/kinds.js';
import { fieldName, parseSpec, type FieldPath } from '../api/problems.js';
import { readNodeClassSpec } from '../node-class/spec.js';
import { oneLine, quoted } from '../text.js';
import { readDocuments, type Located } from './documents.js';

export interface Remark {
  severity: 'error' | 'warning';
  line?: number;
  object?: string;
  field?: string;
  message: string;
}

export interface Report {
  checked: number;
  /** Objects that are not of Karpenter's API. */
  skipped: number;
  remarks: Remark[];
}

const TOP_LEVEL_FIELDS = ['apiVersion', 'kind', 'metadata', 'spec', 'status'];
const OBJECT_NAME = /^(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;

const envelope = z.looseObject({
  apiVersion: z.string(),
  kind: z.string(),
  metadata: z.object({ name: z.string().optional(), generateName: z.string().optional() }).catch({}),
});
type Envelope = z.output<typeof envelope>;
type Fault = [path: FieldPath, message: string];

export function checkManifests(text: string): Report {
  const report: Report = { checked: 0, skipped: 0, remarks: [] };
  for (const document of readDocuments(text)) {
    if ('message' in document) report.remarks.push({ severity: 'error', ...document });
    else for (const object of unwrapped(document)) checkObject(object, report);
  }
  if (report.checked === 0 && report.remarks.length === 0) {
    report.remarks.push({
      severity: report.skipped > 0 ? 'warning' : 'error',
      message: 'holds no EC2NodeClass, NodeClaim or NodePool',
    });
  }
  report.remarks.sort((a, b) => (a.line ?? 0) - (b.line ?? 0));
  return report;
}

/** The members of an array, or of a List as `kubectl get` prints it. */
function unwrapped(located: Located): Located[] {
  const { value, lineOf } = located;
  const list = z
    .object({ kind: z.string().endsWith('List'), items: z.array(z.unknown()).default([]) })
    .safeParse(value).data;
  const members: unknown[] | undefined = Array.isArray(value) ? value : list?.items;
  const under = list ? ['items'] : [];
  return (
    members?.map((member, index) => ({
      value: member,
      lineOf: (path) => lineOf([...under, index, ...path]),
    })) ?? [located]
  );
}

function checkObject({ value, lineOf }: Located, report: Report): void {
  const object = envelope.safeParse(value).data;
  if (!object) {
    report.remarks.push({
      severity: 'error',
      line: lineOf([]),
      message: 'is not a Kubernetes object; it needs apiVersion and kind',
    });
    return;
  }
  const kind = KINDS.find((known) => known.kind === object.kind);
  if (!kind && !KINDS.some(({ group }) => object.apiVersion.startsWith(`${group}/`))) {
    report.skipped++;
    return;
  }

  report.checked++;
  const label = oneLine([object.kind, object.metadata.name].filter(Boolean).join('/'));
  const add = (severity: Remark['severity'], faults: Fault[]): void => {
    for (const [path, message] of faults)
      report.remarks.push({ severity, line: lineOf(path), object: label, field: fieldName(path), message });
  };
  if (!kind)
    return add('error', [[['kind'], `must be one of ${KINDS.map((known) => known.kind).join(', ')}`]]);
  add('error', errorsOf(object, kind));
  add(
    'warning',
    kind === EC2_NODE_CLASS
      ? placeholdersIn(object.spec, ['spec'])
      : [[['kind'], `Mortise validates a ${kind.kind} but does not act on it`]],
  );
}

function errorsOf(object: Envelope, kind: Kind): Fault[] {
  if (object.apiVersion !== apiVersionOf(kind)) return [[['apiVersion'], `must be ${apiVersionOf(kind)}`]];
  const { name, generateName } = object.metadata;
  const isNamed =
    name === undefined ? generateName !== undefined : OBJECT_NAME.test(name.replace(/\$\{\w+\}/g, 'x'));
  const { problems } =
    kind === EC2_NODE_CLASS ? readNodeClassSpec(object.spec) : parseSpec(kind.spec, object.spec);
  return [
    ...(isNamed
      ? []
      : [
          [['metadata', 'name'], 'must be a name of lower-case letters, digits, "-" and "."'] satisfies Fault,
        ]),
    ...Object.keys(object)
      .filter((key) => !TOP_LEVEL_FIELDS.includes(key))
      .map((key): Fault => [[key], 'is not a top-level field; check its indentation']),
    ...problems.map(({ path, message }): Fault => [path, message]),
  ];
}

/** Karpenter's examples are templates. User data is exempt, since a shell script has variables of its own. */
function placeholdersIn(value: unknown, path: FieldPath): Fault[] {
  if (typeof value === 'string') {
    const [placeholder] = /\$\{\w+\}/.exec(value) ?? [];
    return placeholder && path.at(-1) !== 'userData'
      ? [[path, `still has the placeholder ${quoted(placeholder)}`]]
      : [];
  }
  if (typeof value !== 'object' || value === null) return [];
  return Object.entries(value).flatMap(([key, field]) =>
    placeholdersIn(field, [...path, Array.isArray(value) ? Number(key) : key]),
  );
}
