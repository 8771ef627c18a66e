import * as z from 'zod';
import {
  apiVersionOf,
  EC2_NODE_CLASS,
  type Kind,
  KINDS,
  NODE_CLAIM,
  NODE_POOL,
  NODE_ROLLOUT,
  NODE_ROLLOUT_POLICY,
  OWN_KINDS,
} from '../api/kinds.js';
import { nodeClaimSpec } from '../api/node-pool.js';
import { fieldName, type FieldPath, parseSpec, type Problem } from '../api/rules.js';
import { amountOf } from '../kubernetes/quantity.js';
import { selectorOf } from '../kubernetes/well-known-labels.js';
import { requirementFaults } from '../launch/requirements.js';
import { AMI_MIN_AGE, SOAK } from '../names/names.js';
import { readNodeClassSpec } from '../node-class/spec.js';
import { nextFiringMs } from '../node-pool/budgets.js';
import { type NodePoolSpec, readNodePoolSpec } from '../node-pool/node-pool.js';
import { readPolicySpec } from '../policy/policy.js';
import { oneLine, quoted } from '../primitives/text.js';
import { DURATION_ADVICE, durationIn } from '../primitives/time.js';
import { readRolloutSpec } from '../rollout/rollout.js';
import { type Located, readDocuments } from './documents.js';

interface Remark {
  severity: 'error' | 'warning';
  line?: number;
  object?: string;
  field?: string;
  message: string;
}

export interface Report {
  checked: number;
  /** Objects that are of neither Karpenter's API nor Mortise's. */
  skipped: number;
  remarks: Remark[];
}

const TOP_LEVEL_FIELDS = ['apiVersion', 'kind', 'metadata', 'spec', 'status'];
const MAX_REMARKS = 200;
const OBJECT_NAME = /^(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;
const SERVER_FIELDS = [
  'namespace',
  'uid',
  'resourceVersion',
  'generation',
  'creationTimestamp',
  'deletionTimestamp',
  'deletionGracePeriodSeconds',
  'selfLink',
  'finalizers',
  'ownerReferences',
  'managedFields',
];

const stringMap = z.record(z.string(), z.string()).optional();
const metadataSchema = z
  .strictObject({
    ...Object.fromEntries(SERVER_FIELDS.map((field) => [field, z.unknown().optional()])),
    name: z
      .string()
      .refine(
        (name) => OBJECT_NAME.test(name.replace(/\$\{\w+\}/g, 'x')),
        'must be lower-case letters, digits, "-" and "."',
      )
      .optional(),
    generateName: z.string().optional(),
    labels: stringMap,
    annotations: stringMap,
  })
  .refine(({ name, generateName }) => name ?? generateName, 'needs a name');

const envelope = z.looseObject({ apiVersion: z.string(), kind: z.string() });
type Envelope = z.output<typeof envelope>;
type Fault = [path: FieldPath, message: string];

export function checkManifests(text: string): Report {
  const report: Report = { checked: 0, skipped: 0, remarks: [] };
  for (const document of readDocuments(text)) {
    if ('message' in document) report.remarks.push({ severity: 'error', ...document });
    else for (const object of unwrapped(document)) checkObject(object, report);
  }
  if (report.checked === 0 && report.remarks.length === 0) {
    const severity = report.skipped > 0 ? 'warning' : 'error';
    report.remarks.push({
      severity,
      message: 'holds no EC2NodeClass, NodeClaim, NodePool, NodeRollout or NodeRolloutPolicy',
    });
  }
  report.remarks.sort((a, b) => (a.line ?? 0) - (b.line ?? 0));
  // Errors are kept before warnings, since the exit code rests on them.
  const ranked = report.remarks.toSorted(
    (a, b) => Number(a.severity !== 'error') - Number(b.severity !== 'error'),
  );
  const kept = new Set(ranked.slice(0, MAX_REMARKS));
  return { ...report, remarks: report.remarks.filter((remark) => kept.has(remark)) };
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
    const message = 'is not a Kubernetes object; it needs apiVersion and kind';
    report.remarks.push({ severity: 'error', line: lineOf([]), message });
    return;
  }
  const kinds =
    OWN_KINDS.some(({ kind }) => kind === object.kind) ||
    object.apiVersion.startsWith(`${NODE_ROLLOUT.group}/`)
      ? OWN_KINDS
      : KINDS;
  const kind = kinds.find((known) => known.kind === object.kind);
  // Other projects have a NodePool too.
  if (kind !== EC2_NODE_CLASS && kinds === KINDS && !/^karpenter\.(sh|k8s\.aws)\b/.test(object.apiVersion)) {
    report.skipped++;
    return;
  }

  report.checked++;
  const name = z.object({ name: z.string() }).safeParse(object.metadata).data?.name;
  const label = oneLine([object.kind, name].filter(Boolean).join('/'));
  const add = (severity: Remark['severity'], faults: Fault[]): void => {
    for (const [path, message] of faults.slice(0, MAX_REMARKS))
      report.remarks.push({ severity, line: lineOf(path), object: label, field: fieldName(path), message });
  };
  if (!kind)
    return add('error', [[['kind'], `must be one of ${kinds.map((known) => known.kind).join(', ')}`]]);
  add('error', errorsOf(object, kind, name ?? ''));
  add('warning', placeholdersIn(object.spec, ['spec']));
  const pool = kind === NODE_POOL ? readNodePoolSpec(name ?? '', object.spec).spec : undefined;
  if (pool) add('error', unparsableSchedules(pool));
  if (pool) add('warning', stalls(pool));
  if (kind === NODE_ROLLOUT) add('warning', prefixedTargets(object));
  add('error', malformedDurations(object, kind));

  const claim = kind === NODE_CLAIM ? parseSpec(nodeClaimSpec, object.spec).spec : undefined;
  const labels = pool
    ? pool.template.metadata?.labels
    : metadataSchema.safeParse(object.metadata).data?.labels;
  const path = pool ? ['spec', 'template', 'spec', 'requirements'] : ['spec', 'requirements'];
  for (const { index, requirement, message, isFatal } of requirementFaults(
    selectorOf((pool?.template.spec ?? claim)?.requirements ?? []),
    labels ?? {},
  ))
    if (!requirement.values.some((value) => value.includes('${')))
      add(isFatal ? 'error' : 'warning', [[[...path, index], message]]);
  if (kind === EC2_NODE_CLASS && readNodeClassSpec(object.spec).spec?.kubelet?.maxPods === 0)
    add('error', [[['spec', 'kubelet', 'maxPods'], 'leaves no room for any pod']]);
}

function errorsOf(object: Envelope, kind: Kind, name: string): Fault[] {
  if (object.apiVersion !== apiVersionOf(kind)) return [[['apiVersion'], `must be ${apiVersionOf(kind)}`]];
  const { problems } = readSpec(kind, name, object.spec);
  return [
    ...Object.keys(object)
      .filter((key) => !TOP_LEVEL_FIELDS.includes(key))
      .map((key): Fault => [[key], 'is not a top-level field; check its indentation']),
    ...[...parseSpec(metadataSchema, object.metadata, 'metadata').problems, ...problems].map(
      ({ path, message }): Fault => [path, message],
    ),
  ];
}

function readSpec(kind: Kind, name: string, spec: unknown): { problems: Problem[] } {
  if (kind === EC2_NODE_CLASS) return readNodeClassSpec(spec);
  if (kind === NODE_ROLLOUT) return readRolloutSpec(name, spec);
  if (kind === NODE_ROLLOUT_POLICY) return readPolicySpec(name, spec);
  return kind === NODE_POOL ? readNodePoolSpec(name, spec) : parseSpec(kind.spec, spec);
}

function malformedDurations({ metadata }: Envelope, kind: Kind): Fault[] {
  const key = new Map([
    [NODE_POOL, SOAK],
    [EC2_NODE_CLASS, AMI_MIN_AGE],
  ]).get(kind);
  const { annotations = {} } = metadataSchema.safeParse(metadata).data ?? {};
  return key && durationIn(annotations, key) === undefined
    ? [[['metadata', 'annotations', key], DURATION_ADVICE]]
    : [];
}

function unparsableSchedules({ disruption }: NodePoolSpec): Fault[] {
  const message = 'must be a five-field cron expression that fires';
  return disruption.budgets.flatMap(({ schedule }, index): Fault[] =>
    schedule !== undefined && nextFiringMs(schedule, Date.now()) === undefined
      ? [[['spec', 'disruption', 'budgets', index, 'schedule'], message]]
      : [],
  );
}

/** Warns of specs that are valid, but under which Mortise will not do what the pool is probably meant for. */
function stalls({ replicas, limits, template }: NodePoolSpec): Fault[] {
  const { group, kind } = template.spec.nodeClassRef;
  if (group !== EC2_NODE_CLASS.group || kind !== EC2_NODE_CLASS.kind) {
    const whose = group === 'eks.amazonaws.com' ? "is EKS Auto Mode's" : 'is not an EC2NodeClass';
    return [[['spec', 'template', 'spec', 'nodeClassRef'], `${whose}, so Mortise leaves this pool alone`]];
  }
  if (replicas === undefined)
    return [
      [['spec'], "has no replicas, so it needs Karpenter's scheduler; Mortise launches nothing for it"],
    ];
  const isTight = replicas > 0 && amountOf(limits?.nodes ?? Infinity) <= replicas;
  return isTight
    ? [[['spec', 'limits', 'nodes'], 'leaves no room for a replacement, so no node can be replaced']]
    : [];
}

/** The command line takes `asg/NAME`, and a manifest the name alone. */
function prefixedTargets({ spec }: Envelope): Fault[] {
  const { target = {} } = z.object({ target: stringMap }).safeParse(spec).data ?? {};
  return Object.entries(target).flatMap(([field, name]): Fault[] => {
    const [prefix] = field === 'nodeSelector' ? [] : (/^(asg|nodegroup|nodepool)\//.exec(name) ?? []);
    return prefix ? [[['spec', 'target', field], `takes the name alone; leave out ${quoted(prefix)}`]] : [];
  });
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
