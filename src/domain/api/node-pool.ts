// The schemas of NodeClaim and NodePool, whose template is a NodeClaim's spec.
import * as z from 'zod';
import {
  conditionList,
  excludes,
  mapOf,
  matching,
  nonEmpty,
  quantities,
  requires,
  text,
  timestamp,
  withRules,
  withTransitionRules,
} from './rules.js';

const QUALIFIED_NAME =
  /^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*\/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$/;
const COMPARISONS = ['Gt', 'Lt', 'Gte', 'Lte'] as const;

const labelKey = matching(QUALIFIED_NAME, 'example.com/name').max(316);
export const durationOrNever = matching(/^(([0-9]+[smh])+|Never)$/, '1h30m or Never');

const requirement = withRules(
  z.strictObject({
    key: withRules(labelKey, {
      message:
        'kubernetes.io/hostname and keys under karpenter.sh, but for capacity-type and nodepool, are reserved',
      cel: "self != 'kubernetes.io/hostname' && (self in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool'] || !self.contains('karpenter.sh/'))",
      holds: (key) =>
        key !== 'kubernetes.io/hostname' &&
        (/^karpenter\.sh\/(capacity-type|nodepool)$/.test(key) || !key.includes('karpenter.sh/')),
    }),
    operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist', ...COMPARISONS]),
    values: z.array(text.max(63)).optional(),
    minValues: z.int().min(1).max(50).optional(),
  }),
  {
    message: 'In needs a value, and at least minValues of them',
    cel: "self.operator != 'In' || (has(self.values) && self.values.size() >= (has(self.minValues) ? self.minValues : 1))",
    holds: ({ operator, values = [], minValues = 1 }) => operator !== 'In' || values.length >= minValues,
  },
  {
    message: `${COMPARISONS.join(', ')} need one whole number`,
    cel: `!(self.operator in ${JSON.stringify(COMPARISONS)}) || (has(self.values) && self.values.size() == 1 && self.values[0].matches('^[0-9]+$'))`,
    holds: ({ operator, values = [] }) =>
      !COMPARISONS.some((comparison) => comparison === operator) || /^\d+$/.test(values.join()),
  },
);

const taints = z.array(
  z.strictObject({
    key: labelKey,
    value: labelKey.optional(),
    effect: z.enum(['NoSchedule', 'PreferNoSchedule', 'NoExecute']),
    timeAdded: timestamp.optional(),
  }),
);

/** What a NodePool's template shares with a NodeClaim. */
export const claimTemplate = z.strictObject({
  nodeClassRef: z.strictObject({
    group: matching(/^[^/]+$/, 'karpenter.k8s.aws'),
    kind: nonEmpty,
    name: nonEmpty,
  }),
  requirements: z.array(requirement).max(100),
  taints: taints.optional(),
  startupTaints: taints.optional(),
  terminationGracePeriod: matching(/^([0-9]+[smh])+$/, '1h30m').optional(),
  expireAfter: durationOrNever.default('720h'),
});

export const nodeClaimSpec = withTransitionRules(
  claimTemplate.extend({ resources: z.strictObject({ requests: quantities.optional() }).optional() }),
  { message: 'spec is immutable', cel: 'self == oldSelf' },
);

export const nodeClaimStatus = z.object({
  nodeName: text.optional(),
  providerID: text.optional(),
  imageID: text.optional(),
  capacity: quantities.optional(),
  allocatable: quantities.optional(),
  lastPodEventTime: timestamp.optional(),
  conditions: conditionList.optional(),
});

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
