// Pieces that the parsers of several resources share.
import * as z from 'zod';
import type { Deadline, Identity, Labels, Requirement } from '../../domain/kubernetes/objects.js';
import { parseTimestamp } from '../../domain/primitives/time.js';

export const epochMs = z.string().transform((text) => Date.parse(text));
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
  deletionGracePeriodSeconds: z.number().default(0),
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
