// Pieces that the parsers of several resources share.
import * as z from 'zod';
import { type Deadline, type Identity, qualifiedName } from '../../domain/kubernetes/objects.js';
import type { NodeTerm } from '../../domain/kubernetes/scheduling.js';
import type { Unreadable } from '../../domain/kubernetes/unreadable.js';
import type { Labels, Requirement } from '../../domain/primitives/label-selectors.js';
import { oneLine } from '../../domain/primitives/text.js';
import { LATEST_TIME_MS, parseTimestamp } from '../../domain/primitives/time.js';
import { KubeUnavailable, UnreadableObject } from './errors.js';

/** A huge grace period puts a pod's `deletionTimestamp` in a year that no `Date` can hold. */
export const epochMs = z.string().transform((text) => {
  const timeMs = Date.parse(text);
  return Number.isNaN(timeMs) ? LATEST_TIME_MS : timeMs;
});

/** The API server takes any 64-bit number of seconds. A century is as good as for ever, and safe to add to a time. */
export const graceSeconds = z.number().transform((seconds) => Math.min(seconds, 100 * 365 * 24 * 3600));
export const stringMap = z.record(z.string(), z.string()).default({});

export function listOf<T extends z.ZodType>(item: T): z.ZodType<z.output<T>[]> {
  return z
    .array(item)
    .nullish()
    .transform((items) => items ?? []);
}

export const metadata = z.object({
  name: z.string(),
  namespace: z.string().default(''),
  uid: z.string(),
  resourceVersion: z.string(),
  generation: z.number().default(0),
  creationTimestamp: epochMs,
  deletionTimestamp: epochMs.optional(),
  deletionGracePeriodSeconds: graceSeconds.default(0),
  labels: stringMap,
  annotations: stringMap,
  finalizers: listOf(z.string()),
  ownerReferences: listOf(
    z.object({
      apiVersion: z.string(),
      kind: z.string(),
      name: z.string(),
      uid: z.string(),
      controller: z.boolean().optional(),
    }),
  ),
});

type Metadata = z.output<typeof metadata>;

export function namespacedIdentity({ name, uid, namespace }: Metadata): Identity & { namespace: string } {
  return { name, uid, namespace };
}

export const conditions = listOf(
  z.object({
    type: z.string(),
    status: z.string(),
    reason: z.string().default(''),
    message: z.string().default(''),
    lastTransitionTime: epochMs.nullish(),
  }),
);

export function isReady(all: z.output<typeof conditions>): boolean {
  return all.some(({ type, status }) => type === 'Ready' && status === 'True');
}

export const requirements = listOf(
  z.object({
    key: z.string(),
    operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist', 'Gt', 'Lt']),
    values: listOf(z.string()),
  }),
);

export function equalities(labels: Labels): Requirement[] {
  return Object.entries(labels).map(([key, value]) => ({ key, operator: 'In', values: [value] }));
}

export const taints = listOf(
  z.object({
    key: z.string(),
    effect: z.string(),
    value: z.string().optional(),
    timeAdded: z.string().optional(),
  }),
);

export function deadlineIn(annotations: Partial<Record<string, string>>, key: string): Deadline | undefined {
  const text = annotations[key];
  return text === undefined ? undefined : { text, atMs: parseTimestamp(text.trim()) };
}

const optionalText = z.string().optional().catch(undefined);
const outlineSchema = z.object({
  metadata: z.object({ name: z.string(), namespace: optionalText }),
  spec: z
    .object({
      nodeName: optionalText,
      claimRef: z.object({ namespace: z.string(), name: z.string() }).optional().catch(undefined),
    })
    .catch({ nodeName: undefined, claimRef: undefined }),
});

/** What can still be told of an object that its schema has rejected. `kind` is in lower case. */
export function unreadableOf(kind: string, raw: unknown, { issues: [issue] }: z.ZodError): Unreadable {
  const outline = outlineSchema.safeParse(raw).data;
  if (!outline) throw new KubeUnavailable(`the answer is not a ${kind}`);
  const { metadata, spec } = outline;
  return {
    subject: [kind, metadata.namespace, metadata.name].filter(Boolean).join('/'),
    problem: oneLine(`${issue?.path.join('.') ?? ''}: ${issue?.message ?? ''}`, 200),
    nodeName: spec.nodeName,
    claim: spec.claimRef && qualifiedName(spec.claimRef),
  };
}

/** Parses an object of the API, and throws an error that names it if that fails. */
export function parseObject<T>(kind: string, schema: z.ZodType<T>, raw: unknown): T {
  const { data, error } = schema.safeParse(raw);
  if (error) throw new UnreadableObject(unreadableOf(kind, raw, error));
  return data;
}

export const nodeSelectorTerms = listOf(
  z
    .object({ matchExpressions: requirements, matchFields: requirements })
    .transform(({ matchExpressions, matchFields }): NodeTerm => ({
      labels: matchExpressions,
      fields: matchFields,
    })),
);

export const nodeAffinity = z
  .object({ requiredDuringSchedulingIgnoredDuringExecution: z.object({ nodeSelectorTerms }).optional() })
  .optional();
