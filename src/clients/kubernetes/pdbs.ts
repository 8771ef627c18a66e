import * as z from 'zod';
import type { Pdb } from '../../domain/kubernetes/objects.js';
import type { Resource } from './informer.js';
import { conditions, equalities, metadata, requirements, stringMap } from './schemas.js';

const count = z.number().default(0);
const budgetSchema = z.object({
  metadata,
  spec: z.object({
    selector: z.object({ matchLabels: stringMap, matchExpressions: requirements }).nullish(),
    minAvailable: z.union([z.number(), z.string()]).optional(),
    unhealthyPodEvictionPolicy: z.string().optional(),
  }),
  status: z.object({
    conditions,
    observedGeneration: count,
    disruptionsAllowed: count,
    currentHealthy: count,
    desiredHealthy: count,
    expectedPods: count,
  }),
});

function parseBudget(raw: unknown): Pdb {
  const { metadata, spec, status } = budgetSchema.parse(raw);
  const { observedGeneration, conditions, ...counts } = status;
  return {
    name: metadata.name,
    uid: metadata.uid,
    namespace: metadata.namespace,
    resourceVersion: metadata.resourceVersion,
    selector: spec.selector
      ? [...equalities(spec.selector.matchLabels), ...spec.selector.matchExpressions]
      : undefined,
    alwaysAllowsUnhealthy: spec.unhealthyPodEvictionPolicy === 'AlwaysAllow',
    hasFixedMinimum: typeof spec.minAvailable === 'number',
    syncFailed: conditions.some(({ reason }) => reason === 'SyncFailed'),
    statusIsCurrent: observedGeneration >= metadata.generation,
    ...counts,
  };
}

export const PDBS: Resource<Pdb> = {
  path: '/apis/policy/v1/poddisruptionbudgets',
  parse: parseBudget,
  keyOf: (budget) => budget.uid,
  groupOf: (budget) => budget.namespace,
};
