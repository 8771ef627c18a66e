import * as z from 'zod';
import { claimTemplate, durationOrNever } from './node-claim.js';
import {
  conditionList,
  excludes,
  mapOf,
  matching,
  quantities,
  requires,
  text,
  withRules,
  withTransitionRules,
} from './rules.js';

const budget = withRules(
  z.strictObject({
    nodes: matching(/^((100|[0-9]{1,2})%|[0-9]+)$/, '"5" or "10%"').default('10%'),
    reasons: z
      .array(z.enum(['Underutilized', 'Empty', 'Drifted']))
      .max(50)
      .optional(),
    schedule: matching(
      /^(@(annually|yearly|monthly|weekly|daily|midnight|hourly)|\S+(\s+\S+){4,})\s*$/,
      '"0 9 * * mon-fri" or @daily',
    ).optional(),
    duration: matching(/^([0-9]+[hm]|[0-9]+h[0-9]+m)(0s)?$/, '8h or 1h30m').optional(),
  }),
  requires('schedule', 'duration'),
  requires('duration', 'schedule'),
);

const disruption = z.strictObject({
  consolidateAfter: durationOrNever.default('0s'),
  consolidationPolicy: z
    .enum(['WhenEmpty', 'WhenEmptyOrUnderutilized', 'Balanced'])
    .default('WhenEmptyOrUnderutilized'),
  budgets: z
    .array(budget)
    .max(50)
    .default([{ nodes: '10%' }]),
});

const templateMetadata = z.strictObject({
  labels: mapOf(
    matching(/^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$/, 'a label value').max(63),
    100,
  ).optional(),
  annotations: mapOf(text).optional(),
});

export const nodePoolSpec = withTransitionRules(
  withRules(
    z.strictObject({
      template: z.strictObject({ metadata: templateMetadata.optional(), spec: claimTemplate }),
      replicas: z.int().min(0).optional(),
      limits: quantities.optional(),
      weight: z.int().min(1).max(100).optional(),
      disruption: disruption.default(disruption.parse({})),
    }),
    excludes('replicas', 'weight'),
    {
      message: 'with replicas, the only limit is nodes',
      cel: "!has(self.replicas) || !has(self.limits) || self.limits.size() == ('nodes' in self.limits ? 1 : 0)",
      holds: ({ replicas, limits = {} }) =>
        replicas === undefined || Object.keys(limits).every((key) => key === 'nodes'),
    },
  ),
  { message: 'replicas cannot be added or removed', cel: 'has(self.replicas) == has(oldSelf.replicas)' },
  {
    message: "nodeClassRef's group and kind are immutable",
    cel: ['group', 'kind']
      .map(
        (field) => `self.template.spec.nodeClassRef.${field} == oldSelf.template.spec.nodeClassRef.${field}`,
      )
      .join(' && '),
  },
);

export const nodePoolStatus = z.object({
  nodes: z.int().default(0),
  resources: quantities.optional(),
  nodeClassObservedGeneration: z.int().optional(),
  conditions: conditionList.optional(),
});
