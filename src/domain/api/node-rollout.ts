// The NodeRollout API. Its status holds all that a rollout has changed and may have to undo.
import * as z from 'zod';
import { hookRunSchema } from '../annotations/hook-schemas.js';
import { REPLACEMENT_REASONS } from '../kubernetes/objects.js';
import {
  conditionList,
  exactlyOneOf,
  matching,
  nonEmpty,
  requires,
  text,
  withRules,
  withTransitionRules,
} from './rules.js';

export const ROLLOUT_PHASES = [
  'Progressing',
  'Soaking',
  'Waiting',
  'Paused',
  'Halted',
  'Complete',
  'Aborted',
] as const;

const LIMIT = /^([1-9][0-9]?|100)%$/;
const LIMIT_ADVICE = 'must be a count of at least 1, or a percentage from 1% to 100%';

function limitAdvice({ input }: { input?: unknown }): string {
  return typeof input === 'string' && /^\d+$/.test(input)
    ? 'must be a count without quotes, or a percentage'
    : LIMIT_ADVICE;
}

const countOrPercentage = z
  .union([z.int().min(1, LIMIT_ADVICE), z.string().regex(LIMIT, { error: limitAdvice })], {
    error: limitAdvice,
  })
  .meta({ 'x-kubernetes-int-or-string': true, pattern: LIMIT.source, minimum: 1 });
export const duration = matching(/^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$/, '90s, 10m or 1h30m');

const target = withRules(
  z.strictObject({
    autoScalingGroup: nonEmpty.max(255).optional(),
    nodeGroup: nonEmpty.max(63).optional().describe('An EKS managed node group.'),
    into: nonEmpty.max(63).optional().describe('The EKS managed node group that takes its place.'),
    nodePool: nonEmpty.max(63).optional(),
    nodeSelector: nonEmpty.max(2000).optional().describe('As for kubectl -l.'),
  }),
  exactlyOneOf('autoScalingGroup', 'nodeGroup', 'nodePool', 'nodeSelector'),
  requires('into', 'nodeGroup'),
  {
    message: 'into must differ from nodeGroup',
    cel: '!has(self.into) || !has(self.nodeGroup) || self.into != self.nodeGroup',
    holds: ({ into, nodeGroup }) => into === undefined || into !== nodeGroup,
  },
);

export const nodeRolloutSpec = withTransitionRules(
  z.strictObject({
    target,
    all: z
      .boolean()
      .default(false)
      .describe('Takes all nodes of the group or pool, and not only the outdated ones.'),
    olderThan: duration.optional().describe('Also takes the nodes that are this old when it is created.'),
    drainOnly: z.boolean().default(false).describe('Moves the pods, and leaves the nodes cordoned.'),
    maxSurge: countOrPercentage.default(1).describe('How many replacements may be under way.'),
    parallel: countOrPercentage.default(1).describe('How many nodes may drain at a time.'),
    soak: duration.default('10m').describe('How long each service must stay available on a new version.'),
    pauseAfterCanary: z.boolean().default(false),
    joinTimeout: duration.default('15m'),
    healthTimeout: duration.default('10m'),
    window: text
      .max(200)
      .optional()
      .describe('When a node may start, such as "Mon-Fri 22:00-05:00 Europe/Berlin".'),
    paused: z.boolean().default(false),
    resumedAt: text
      .max(100)
      .optional()
      .describe('A time later than a halt lifts it. Any change lifts the pause after the canary.'),
    aborted: z.boolean().default(false).describe('Stops it for good, and tidies up.'),
  }),
  {
    message: 'target, all and drainOnly cannot be changed',
    cel: 'self.target == oldSelf.target && self.all == oldSelf.all && self.drainOnly == oldSelf.drainOnly',
  },
  { message: 'an abort cannot be taken back', cel: 'self.aborted || !oldSelf.aborted' },
);

export const blockers = z
  .array(
    z.object({ kind: text, subject: text, message: text, sinceMs: z.number(), clearsByItself: z.boolean() }),
  )
  .default([]);

/** The names that the status shows. Their order is `replaceNode`'s to decide. */
export const REPLACEMENT_STEPS = [
  'Launching',
  'Joining',
  'Ready',
  'Draining',
  'Verifying',
  'Soaking',
  'Terminating',
  'RollingBack',
] as const;

/** Nothing upgrades the CRD, so it must not prune what a later release records. */
export const EXTENSIBLE = { 'x-kubernetes-preserve-unknown-fields': true };

export const replacementCause = z.object({ reason: z.enum(REPLACEMENT_REASONS), message: text });

const replacement = z
  .object({
    /** The old node. */
    name: text,
    uid: text,
    instanceId: text,
    zone: text,
    /** These two are kept for the report, since both Nodes may be gone by the end. */
    kubeletVersion: text.optional(),
    newNode: z.object({ name: text, instanceId: text, kubeletVersion: text.optional() }).optional(),
    /** The replacement tries a service or a version that is not proven yet. */
    isCanary: z.boolean(),
    cause: replacementCause.optional(),
    /** At most one of these two is set: who supplies the new node. */
    group: text.optional(),
    pool: text.optional(),
    /** In a move, the old node is one of the new group's own, such as one that has died there. */
    isInPlace: z.boolean().optional(),
    step: z.enum(REPLACEMENT_STEPS),
    /** `Raised` means that the group's desired capacity is one higher for this node's sake. */
    surge: z.enum(['Standby', 'Raised']).optional(),
    claimName: text.optional(),
    /** What the old node's pods ask of a new claim, as JSON. It is kept in case that claim is lost after they have moved. */
    needs: text.optional(),
    newInstanceId: text.optional(),
    /** Earlier new instances that came in the wrong zone. Each has raised the desired capacity by one, and is removed at the end. */
    misplaced: z.array(text).optional(),
    /** When a new node was asked for, or the last one was lost. */
    askedAtMs: z.number().optional(),
    /** When an instance last came or went before any had joined, and how often that has restarted the join timeout. */
    joinClock: z.object({ sinceMs: z.number(), restarts: z.int() }).optional(),
    joinedAtMs: z.number().optional(),
    /** The new instance whose network has been tried. */
    probedInstanceId: text.optional(),
    /** Since when the new node, which has joined, has not been fit for pods. */
    unfitSinceMs: z.number().optional(),
    /** How many new nodes were Ready and then went, other than by a spot reclaim. */
    losses: z.int().optional(),
    drainBeganAtMs: z.number().optional(),
    /** How long the drain may take before it overrides its pods' protections. */
    drainTimeoutMs: z.number().optional(),
    /** The drain is evicting pods, or those that it has evicted have yet to run. */
    isMoving: z.boolean().optional(),
    /** Since when a pod that it has evicted has had no successor on any node. */
    lackingSinceMs: z.number().optional(),
    drainedAtMs: z.number().optional(),
    /** Pods stayed through the drain, as for a pre-terminate hook, so their workloads are judged once more at the end. */
    hasPodsLeft: z.boolean().optional(),
    healthyAtMs: z.number().optional(),
    /** When the trials that keep the old machine end, if no pod has a break. */
    soakEndsAtMs: z.number().optional(),
    provenAtMs: z.number().optional(),
    /** When going back began to drain the new node, and when that node was empty. */
    newDrainBeganAtMs: z.number().optional(),
    newDrainedAtMs: z.number().optional(),

    /** The between-nodes hooks that have begun. Once one has, the replacement counts toward `parallel`. */
    hooks: z.array(hookRunSchema).optional(),
    /** The services that its drain moves, and how they stood before it. `key` is `namespace/Kind/name`. */
    workloads: z.array(z.object({ key: text, ready: z.int(), wasFailing: z.boolean() })).default([]),
    blockers,
  })
  .meta(EXTENSIBLE);

/** What an Auto Scaling group launches from: a version of a launch template, or a launch configuration. */
const launchSource = z.object({
  templateId: text.optional(),
  version: text.optional(),
  configuration: text.optional(),
});

const groupChange = z.object({
  action: z.enum(['EnterStandby', 'ExitStandby', 'Raise', 'Lower', 'Shrink']),
  nodeUid: text,
  instanceId: text,
  /** The desired capacity that it starts from. */
  desired: z.int(),
  atMs: z.number(),
});

const groupRecord = z
  .object({
    name: text,
    /** The EKS managed node group that it belongs to. */
    nodeGroup: text.optional(),
    /** In a move between two groups, the old one has `into` and the new one has `from`. Each names the other. */
    into: text.optional(),
    from: text.optional(),
    /** What it launched when the rollout was planned. */
    version: text,
    /** That version's image, by id and name, and its kubelet where EKS names that. */
    image: text.optional(),
    /** What most of the old nodes came from. */
    previous: launchSource.optional(),
    /** Members that were there before the launches under way, and are not this rollout's. */
    bystanders: z.array(text).default([]),
    /** The instances that are on the new version, whoever launched them. */
    upToDate: z.array(text).optional(),
    suspendedRebalancing: z.boolean().default(false),
    /** How many nodes have been replaced once more, to leave the zones even. */
    rebalanced: z.int().optional(),
    /** The members that Mortise has protected from scale-in. */
    protectedMembers: z.array(text).optional(),
    /** Present while its maximum size is raised. */
    maxSize: z.object({ found: z.int(), raisedTo: z.int() }).optional(),
    /** Present while its minimum size is lowered to zero. */
    foundMinSize: z.int().optional(),
    /** When EKS was last asked to change those limits. */
    limitsAskedAtMs: z.number().optional(),
    /** How many of Mortise's raises someone has since taken out of the desired capacity, which must not be lowered for them again. */
    revertedRaises: z.int().optional(),
    /** The one request that has been decided on, and whose effect has not been seen. */
    change: groupChange.optional(),
    /** The last request that took effect. A read that does not show it yet is stale. */
    lastChange: groupChange.optional(),
  })
  .meta(EXTENSIBLE);

/** What is known of one service. A DaemonSet, and a service that has only run on new nodes, has just `provenOn`. */
const serviceRecord = z.object({
  key: text,
  /** How many available pods it has to have, unless it now wants fewer. */
  ready: z.int().optional(),
  /** How many of its pods were down for good on the old version. */
  failing: z.int().optional(),
  /** The service was restarting, or losing its readiness, on the old version. */
  wasUnstable: z.boolean().optional(),
  /** The hashes of the pod templates that were seen to work on the old version. */
  revisions: z.array(text).optional(),
  provenOn: z.array(text).optional(),
});

/** `endsAtMs` is absent while no pod of the service is available on the version. */
const trial = z.object({ key: text, version: text, endsAtMs: z.number().optional() });
const breaks = z.object({ id: text, timesMs: z.array(z.number()) });

export const pace = z.object({ bootMs: z.number(), moveMs: z.number(), measured: z.int() });
const haltRecord = z.object({ reason: text, message: text, node: text, atMs: z.number(), resumedAt: text });

const workloadRecord = z.object({
  key: text,
  evictions: z.int(),
  lastEvictedAtMs: z.number().optional(),
  fewestReady: z.int(),
  /** How long it has had no Ready pod, apart from the time since `downSinceMs`. */
  unavailableMs: z.number(),
  downSinceMs: z.number().optional(),
});

export const nodeRolloutStatus = z
  .object({
    phase: z.enum(ROLLOUT_PHASES).optional(),
    message: text.optional(),
    observedGeneration: z.int().optional(),
    conditions: conditionList.optional(),
    total: z.int().default(0),
    replaced: z.int().default(0),
    /** Old nodes that are still there, those under way included. */
    remaining: z.int().default(0),
    underWay: z.array(replacement).default([]),
    blockers,
    preflight: z.object({ blocks: z.int(), risky: z.int(), unknown: z.int() }).optional(),
    /** How long a new node takes to be Ready, and an old one's pods to move. It is a guess until `measured` is over 0. */
    pace: pace.optional(),
    groups: z.array(groupRecord).default([]),
    /** The groups of the plans that have halted, for `undo`. */
    earlierGroups: z
      .array(z.object({ name: text, version: text, previous: launchSource.optional() }))
      .optional(),
    pools: z.array(z.object({ name: text, version: text, image: text.optional() })).default([]),
    /** Those of the pools whose NodeClaims a running Karpenter launches. */
    karpenterPools: z.array(text).optional(),
    plannedAtMs: z.number().optional(),
    services: z.array(serviceRecord).optional(),
    trials: z.array(trial).optional(),
    breaks: z.array(breaks).optional(),
    /** The workloads whose failures on a new node are not the version's fault. */
    passedOver: z.array(text).optional(),
    /** Why the network probe proved nothing, for the last new node of which that was so. */
    networkNotChecked: text.optional(),
    /** How many soaks have yet to begin, and in how many rounds, since some can overlap. */
    soaks: z.object({ left: z.int(), rounds: z.int() }).optional(),
    /** When the last timed `do-not-disrupt` of a pod on an old node runs out. */
    protectedUntilMs: z.number().optional(),
    /** How many new nodes have had to be replaced in their turn. */
    losses: z.int().optional(),
    /** A drain has begun, under this plan or an earlier one. */
    hasDrained: z.boolean().optional(),
    /** This and the halt have the spec's `resumedAt` as it was then. */
    canaryPassed: z.object({ atMs: z.number(), resumedAt: text }).optional(),
    halt: haltRecord.optional(),
    /** The halts that it has been resumed from. */
    earlierHalts: z.array(haltRecord).optional(),
    /** After a halt: the workloads that were harmed, when their pods began to go back, and why any have not. */
    healing: z
      .object({
        workloads: z.array(text),
        /** The services whose pods have been evicted to heal, whether or not they were harmed. */
        moved: z.array(text).optional(),
        sinceMs: z.number().optional(),
        movedAtMs: z.number().optional(),
        endedAtMs: z.number().optional(),
        blockers,
      })
      .optional(),
    /** These three are what `rollout report` reads. A line of `nodeLog` refers to `builds`. */
    nodeLog: z.array(text).optional(),
    builds: z.array(z.object({ imageId: text.optional(), kubeletVersion: text.optional() })).optional(),
    workloadLog: z.array(workloadRecord).optional(),
    /** When the status was last written. */
    changedAtMs: z.number().optional(),
    /** When a worker last said that it is watching a drain or a trial. */
    watchedAtMs: z.number().optional(),
    /** Everything has been put back as it was found. */
    endedAtMs: z.number().optional(),
  })
  .meta(EXTENSIBLE);

const { halt, canaryPassed } = nodeRolloutStatus.shape;
/** The pool's revision that a new node was launched under. */
const revision = text.optional();

/** A pool and a repair have no NodeRollout, since an install may lack its CRD. They keep this in place of its status. */
export const recordedStatus = nodeRolloutStatus.extend({
  underWay: z.array(replacement.extend({ revision })).default([]),
  /** The pool's revision that `services` is about. */
  revision,
  halt: halt
    .unwrap()
    .extend({
      revision,
      claim: text.optional(),
      /** The new node was on the proven AMIs. */
      isRollback: z.boolean().optional(),
      /** The pool has copied it to its own annotation. */
      isRecorded: z.boolean().optional(),
    })
    .optional(),
  canaryPassed: canaryPassed.unwrap().extend({ revision }).optional(),
  /** Old nodes whose replacement was called off, and when each may be tried again. */
  givenBack: z
    .array(z.object({ uid: text, untilMs: z.number(), isForPdb: z.boolean().optional() }))
    .optional(),
  /** The repairs of the last while. `newInstanceId` is set once one has succeeded. */
  recent: z
    .array(
      z.object({
        name: text,
        uid: text,
        instanceId: text,
        message: text,
        atMs: z.number(),
        newInstanceId: text.optional(),
      }),
    )
    .optional(),
  /** The UIDs of the unhealthy nodes that a repair's `blockers` hold up. */
  waiting: z.array(text).optional(),
  /** Repair starts nothing before `untilMs`, which is not known while too many nodes are unhealthy. After it, it takes one node at a time. */
  stop: z
    .object({ message: text, sinceMs: z.number(), untilMs: z.number().optional(), failures: z.int() })
    .optional(),
});

export type RolloutSpec = z.output<typeof nodeRolloutSpec>;
export type RolloutStatus = z.output<typeof recordedStatus>;
export type RolloutPhase = (typeof ROLLOUT_PHASES)[number];
export type Replacement = RolloutStatus['underWay'][number];
export type ReplacementStep = Replacement['step'];
export type ServiceRecord = z.output<typeof serviceRecord>;
export type WorkloadRecord = z.output<typeof workloadRecord>;
export type Trial = z.output<typeof trial>;
export type Breaks = z.output<typeof breaks>;
export type GroupRecord = z.output<typeof groupRecord>;
export type GroupChange = NonNullable<GroupRecord['change']>;
export type LaunchSource = z.output<typeof launchSource>;
export type RecordedBlocker = Replacement['blockers'][number];
