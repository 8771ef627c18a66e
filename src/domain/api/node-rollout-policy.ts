// The NodeRolloutPolicy API. It is to a NodeRollout what a CronJob is to a Job.
import * as z from 'zod';
import { blockers, duration, EXTENSIBLE, nodeRolloutSpec, pace, type RolloutSpec } from './node-rollout.js';
import { conditionList, exactlyOneOf, matching, nonEmpty, text, withRules } from './rules.js';

const MAX_STAGES = 50;

export type Template = Partial<Omit<RolloutSpec, 'target'>>;

/** It has no defaults, or those of a stage's template would override what the policy's own has set. */
const template = z.strictObject(
  Object.fromEntries(
    Object.entries(nodeRolloutSpec.shape).flatMap(([name, field]: [string, z.ZodType]) => {
      const plain = field instanceof z.ZodDefault ? (field.unwrap() as z.ZodType).optional() : field;
      return name === 'target' ? [] : [[name, plain]];
    }),
  ),
) as z.ZodType<Template>;

const nodeGroupName = nonEmpty.max(63);

const target = withRules(
  z.strictObject({
    autoScalingGroup: nonEmpty.max(255).optional(),
    nodeGroups: z
      .array(nodeGroupName)
      .length(2, 'must name two node groups')
      .optional()
      .describe('Two EKS managed node groups. The nodes move to whichever is newer.'),
    nodeGroup: nodeGroupName
      .optional()
      .describe('One EKS managed node group, whose nodes are replaced for their age.'),
    nodePool: nonEmpty.max(63).optional(),
  }),
  exactlyOneOf('autoScalingGroup', 'nodeGroups', 'nodeGroup', 'nodePool'),
  {
    message: 'nodeGroups must differ',
    cel: '!has(self.nodeGroups) || self.nodeGroups.size() != 2 || self.nodeGroups[0] != self.nodeGroups[1]',
    holds: ({ nodeGroups }) => nodeGroups === undefined || nodeGroups[0] !== nodeGroups[1],
  },
);

const stage = withRules(
  z.strictObject({
    name: matching(/^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/, 'general or db-2').max(63),
    target,
    approval: z.boolean().default(false).describe('Its rollouts are created paused.'),
    followLatest: z
      .boolean()
      .default(false)
      .describe('Has EKS keep the empty node group on its newest release.'),
    template: template.optional().describe("Takes precedence over the policy's own."),
  }),
  {
    message: 'followLatest needs a target of nodeGroups',
    cel: '!self.followLatest || has(self.target.nodeGroups)',
    holds: ({ followLatest, target }) => !followLatest || target.nodeGroups !== undefined,
  },
);

export const policySpec = z.strictObject({
  maxNodeAge: duration.optional().describe('Also replaces nodes before they are this old.'),
  minImageAge: duration.optional().describe('Leaves a new version alone until its image is this old.'),
  suspend: z.boolean().default(false).describe('Starts no more rollouts.'),
  historyLimit: z.int().min(1).max(100).default(3).describe('How many ended rollouts each stage keeps.'),
  template: template.optional().describe('Any field of a NodeRollout but its target.'),
  stages: withRules(z.array(stage).min(1, 'must have a stage').max(MAX_STAGES), {
    message: 'each stage needs a name of its own',
    cel: 'self.all(one, self.exists_one(other, other.name == one.name))',
    holds: (stages) => new Set(stages.map(({ name }) => name)).size === stages.length,
  }),
});

export const POLICY_PHASES = [
  'Fresh',
  'Waiting',
  'Rolling',
  'AwaitingApproval',
  'Halted',
  'Suspended',
] as const;

const stageStatus = z
  .object({
    name: text,
    phase: z.enum(POLICY_PHASES),
    /** What its newest group launches, and when the policy first saw that. */
    version: text.optional(),
    image: text.optional(),
    versionSeenAtMs: z.number().optional(),
    nodes: z.int().default(0),
    outdated: z.int().default(0),
    oldestNodeAtMs: z.number().optional(),
    /** Its rollout that is under way, or has halted. */
    rollout: text.optional(),
    /** How long its last rollout took over a node. */
    pace: pace.optional(),
    /** When EKS was last asked to update the empty node group. */
    updateAskedAtMs: z.number().optional(),
    blockers,
  })
  .meta(EXTENSIBLE);

const rejection = z.object({
  stage: text,
  version: text,
  imageId: text.optional(),
  reason: z.enum(['Halted', 'Aborted']),
  rollout: text,
  atMs: z.number(),
  /** Only the abort of a rollout for age runs out, since that says nothing against the version. */
  untilMs: z.number().optional(),
});

export const policyStatus = z
  .object({
    phase: z.enum(POLICY_PHASES).optional(),
    message: text.optional(),
    observedGeneration: z.int().optional(),
    conditions: conditionList.optional(),
    stages: z.array(stageStatus).default([]),
    /** The versions that it does not try again by itself. They outlive their rollouts. */
    rejected: z.array(rejection).default([]),
    /** What keeps it from working at all. */
    blockers,
  })
  .meta(EXTENSIBLE);

export type PolicySpec = z.output<typeof policySpec>;
export type PolicyStage = PolicySpec['stages'][number];
export type PolicyStatus = z.output<typeof policyStatus>;
export type PolicyPhase = (typeof POLICY_PHASES)[number];
export type StageStatus = z.output<typeof stageStatus>;
export type Rejection = z.output<typeof rejection>;
