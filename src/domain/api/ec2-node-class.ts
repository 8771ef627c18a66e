import * as z from 'zod';
import { NODE_CLASS_LABEL, NODE_POOL_LABEL, TAGS } from '../names/names.js';
import {
  blockDeviceMappings,
  connectionTracking,
  cpuOptions,
  kubelet,
  metadataOptions,
  networkInterfaces,
} from './node-settings.js';
import {
  atLeastOneOf,
  conditionList,
  exactlyOneOf,
  excludes,
  mapOf,
  matching,
  nonEmpty,
  type Rule,
  text,
  timestamp,
  withRules,
} from './rules.js';

const AMI_FAMILIES = [
  'AL2',
  'AL2023',
  'Bottlerocket',
  'Custom',
  'Windows2019',
  'Windows2022',
  'Windows2025',
] as const;
export type AmiFamily = (typeof AMI_FAMILIES)[number];

const RESERVED_TAGS = ['', TAGS.cluster, NODE_POOL_LABEL, TAGS.claim, NODE_CLASS_LABEL];

const selectorTags = withRules(mapOf(nonEmpty), {
  message: 'takes at most 20 tags, with no empty key',
  cel: "self.size() <= 20 && !('' in self)",
  holds: (tags) => Object.keys(tags).length <= 20 && !('' in tags),
}).optional();

const terms = <S extends z.ZodType>(term: S): z.ZodArray<S> =>
  z.array(term).min(1, 'needs at least one term').max(30);

/** Karpenter's CRD refuses mixed terms only if all are mixed. Ours is as lenient, and the class's status reports them. */
function inSomeTerm({ message, cel, holds }: Rule<Record<string, unknown>>): Rule<Record<string, unknown>[]> {
  return {
    message: `each term ${message}`,
    cel: `self.exists(term, ${cel.replaceAll('self.', 'term.')})`,
    holds: (all) => all.length === 0 || all.some(holds),
  };
}

const subnetTerm = withRules(
  z.strictObject({ id: matching(/^subnet-[0-9a-z]+$/, 'subnet-0abc').optional(), tags: selectorTags }),
  atLeastOneOf('id', 'tags'),
);

const securityGroupTerm = withRules(
  z.strictObject({
    id: matching(/^sg-[0-9a-z]+$/, 'sg-0abc').optional(),
    name: text.optional(),
    tags: selectorTags,
  }),
  atLeastOneOf('id', 'name', 'tags'),
);

const amiTerm = withRules(
  z.strictObject({
    alias: matching(
      /^((al2|al2023|bottlerocket)@[^@]+|windows(2019|2022|2025)@latest)$/,
      'al2023@latest, al2@v20240625, bottlerocket@v1.20.4 or windows2022@latest',
    )
      .max(30)
      .optional(),
    id: matching(/^ami-[0-9a-z]+$/, 'ami-0abc').optional(),
    name: text.optional(),
    owner: text.optional(),
    ssmParameter: text.optional(),
    tags: selectorTags,
  }),
  atLeastOneOf('alias', 'id', 'name', 'tags', 'ssmParameter'),
  excludes('alias', 'id', 'name', 'owner', 'tags'),
  excludes('id', 'name', 'owner', 'tags'),
);

const capacityReservationTerm = z.strictObject({
  id: matching(/^cr-[0-9a-z]+$/, 'cr-0abc').optional(),
  instanceMatchCriteria: z.enum(['open', 'targeted']).optional(),
  ownerID: matching(/^[0-9]{12}$/, '"123456789012"').optional(),
  tags: selectorTags,
});

export const nodeClassSpec = withRules(
  z.strictObject({
    subnetSelectorTerms: withRules(terms(subnetTerm), inSomeTerm(exactlyOneOf('id', 'tags'))),
    securityGroupSelectorTerms: withRules(
      terms(securityGroupTerm),
      inSomeTerm(exactlyOneOf('id', 'name', 'tags')),
    ),
    amiSelectorTerms: withRules(terms(amiTerm), {
      message: 'an alias must be the only term',
      cel: 'self.size() == 1 || self.all(term, !has(term.alias))',
      holds: (all) => all.length === 1 || all.every(({ alias }) => alias === undefined),
    }),
    amiFamily: z.enum(AMI_FAMILIES).optional(),
    role: nonEmpty.optional(),
    instanceProfile: nonEmpty.optional(),
    tags: withRules(mapOf(text), {
      message: `tag keys must not be empty, start with kubernetes.io/cluster, or be one of ${RESERVED_TAGS.slice(1).join(', ')}`,
      cel: `self.all(key, !(key in ${JSON.stringify(RESERVED_TAGS)}) && !key.startsWith('kubernetes.io/cluster'))`,
      holds: (tags) =>
        Object.keys(tags).every(
          (key) => !RESERVED_TAGS.includes(key) && !key.startsWith('kubernetes.io/cluster'),
        ),
    }).optional(),
    userData: text.optional(),
    kubelet: kubelet.optional(),
    blockDeviceMappings: blockDeviceMappings.optional(),
    instanceStorePolicy: z.enum(['RAID0']).optional(),
    metadataOptions,
    associatePublicIPAddress: z.boolean().optional(),
    detailedMonitoring: z.boolean().optional(),
    capacityReservationSelectorTerms: z.array(capacityReservationTerm).max(30).optional(),
    placementGroupSelector: z.strictObject({ id: text.optional(), name: text.optional() }).optional(),
    networkInterfaces: networkInterfaces.optional(),
    connectionTracking: connectionTracking.optional(),
    cpuOptions: cpuOptions.optional(),
    ipPrefixCount: z.int().min(0).optional(),
    context: text.optional(),
  }),
  exactlyOneOf('role', 'instanceProfile'),
  {
    message: 'amiFamily is needed unless amiSelectorTerms has an alias',
    cel: 'has(self.amiFamily) || self.amiSelectorTerms.exists(term, has(term.alias))',
    holds: ({ amiFamily, amiSelectorTerms }) =>
      amiFamily !== undefined || amiSelectorTerms.some(({ alias }) => alias),
  },
  {
    message: "amiFamily must be the alias's family or Custom",
    cel: "!has(self.amiFamily) || self.amiFamily == 'Custom' || self.amiSelectorTerms.all(term, !has(term.alias) || term.alias.startsWith(self.amiFamily.lowerAscii() + '@'))",
    holds: ({ amiFamily = 'Custom', amiSelectorTerms }) =>
      amiFamily === 'Custom' ||
      amiSelectorTerms.every(({ alias }) => alias?.startsWith(`${amiFamily.toLowerCase()}@`) ?? true),
  },
);
export type NodeClassSpec = z.output<typeof nodeClassSpec>;
export type AmiTerm = z.output<typeof amiTerm>;

export const nodeClassStatus = z.object({
  subnets: z.array(z.object({ id: text, zone: text, zoneID: text.optional() })).optional(),
  securityGroups: z.array(z.object({ id: text, name: text.optional() })).optional(),
  amis: z
    .array(
      z.object({
        id: text,
        name: text.optional(),
        deprecated: z.boolean().optional(),
        requirements: z
          .array(z.object({ key: text, operator: text, values: z.array(text).optional() }))
          .optional(),
      }),
    )
    .optional(),
  // Mortise never writes this. It is here so that Karpenter can run on our CRDs again.
  capacityReservations: z
    .array(
      z.object({
        id: text,
        availabilityZone: text,
        instanceType: text,
        instanceMatchCriteria: text,
        ownerID: text,
        endTime: timestamp.optional(),
        interruptible: z.boolean().optional(),
        reservationType: text.optional(),
        state: text.optional(),
      }),
    )
    .optional(),
  instanceProfile: text.optional(),
  conditions: conditionList.optional(),
});
export type NodeClassStatus = z.output<typeof nodeClassStatus>;

export function familyOf({ amiFamily, amiSelectorTerms: [first] }: NodeClassSpec): AmiFamily {
  return (
    amiFamily ??
    AMI_FAMILIES.find((family) => first?.alias?.startsWith(`${family.toLowerCase()}@`)) ??
    'Custom'
  );
}
