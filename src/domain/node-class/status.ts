// A class's status, worked out from what the lookups answered.
import type { NodeClassStatus } from '../api/ec2-node-class.js';
import { describeProblems } from '../api/rules.js';
import type { Finding } from '../blockers/blocker.js';
import {
  blockedCondition,
  conditionOf,
  type ConditionUpdate,
  falseCondition,
  mergeConditions,
  readiness,
  trueCondition,
  unknownCondition,
  worstOf,
} from '../kubernetes/conditions.js';
import { listed, sample } from '../primitives/text.js';
import type { Ami } from './amis.js';
import { AMIS_WAITING, waitingCondition } from './min-age.js';
import { type NodeClass, PROFILE_SOURCE, profileSource } from './node-class.js';

export type Lookup<T> =
  | { outcome: 'found'; value: T }
  /** AWS answered that there is none. */
  | { outcome: 'missing'; reason: string; message: string }
  /** There was no answer, so the last good one is kept. `passing` means that the failure is transient. */
  | { outcome: 'failed'; message: string; passing: boolean };

export type Subnet = NonNullable<NodeClassStatus['subnets']>[number];
export type SecurityGroup = NonNullable<NodeClassStatus['securityGroups']>[number];

export interface Lookups {
  amis: Lookup<Ami[]>;
  subnets: Lookup<Subnet[]>;
  securityGroups: Lookup<SecurityGroup[]>;
  instanceProfile: Lookup<string>;
}

const CONDITION_TYPES: Record<keyof Lookups, string> = {
  amis: 'AMIsReady',
  subnets: 'SubnetsReady',
  securityGroups: 'SecurityGroupsReady',
  instanceProfile: 'InstanceProfileReady',
};
const FIELDS = Object.keys(CONDITION_TYPES) as (keyof Lookups)[];

export const AMIS_DEPRECATED = 'AMIsDeprecated';
export const LOOKUP_FAILED = 'LookupFailed';
const CLEANUP_BLOCKED = 'CleanupBlocked';
// The last two are Karpenter's. They are listed so that a takeover removes them and they do not go stale.
const MANAGED = [
  ...Object.values(CONDITION_TYPES),
  'ValidationSucceeded',
  'Ready',
  PROFILE_SOURCE,
  AMIS_DEPRECATED,
  AMIS_WAITING,
  CLEANUP_BLOCKED,
  'PlacementGroupReady',
  'CapacityReservationsReady',
];

/** A malformed spec has no lookups. `cleanup` is what keeps replaced profiles from going. */
export function refreshedStatus(
  nodeClass: NodeClass,
  lookups: Lookups | undefined,
  cleanup: readonly Finding[],
  nowMs: number,
): NodeClassStatus {
  const { status, generation } = nodeClass;
  const amis = listFrom(lookups?.amis, status.amis);
  const dependencies = FIELDS.map((field) => dependency(CONDITION_TYPES[field], lookups?.[field], nodeClass));
  const inputs = [...dependencies, validation(nodeClass, dependencies)];
  const source = profileSource(nodeClass, lookups?.instanceProfile.outcome === 'found');
  const updates = [
    ...inputs,
    readiness(inputs),
    ...(source ? [{ ...trueCondition(PROFILE_SOURCE), reason: source }] : []),
    ...deprecationWarning(amis),
    ...waitingCondition(nodeClass.waitingAmis?.amis),
    ...blockedCondition(CLEANUP_BLOCKED, cleanup),
  ];
  return {
    amis,
    subnets: inPreviousOrder(listFrom(lookups?.subnets, status.subnets), status.subnets),
    securityGroups: listFrom(lookups?.securityGroups, status.securityGroups),
    // The old profile stays until the new one works.
    instanceProfile:
      lookups?.instanceProfile.outcome === 'found' ? lookups.instanceProfile.value : status.instanceProfile,
    conditions: mergeConditions({ ...status, generation }, MANAGED, updates, nowMs),
  };
}

export function teardownStatus(
  { status, generation }: NodeClass,
  blockers: readonly Finding[],
  nowMs: number,
): NodeClassStatus {
  const ready: ConditionUpdate = falseCondition('Ready', 'Terminating', 'The class is being deleted.');
  const updates = [ready, ...blockedCondition(CLEANUP_BLOCKED, blockers)];
  const conditions = mergeConditions({ ...status, generation }, ['Ready', CLEANUP_BLOCKED], updates, nowMs);
  return { ...status, conditions };
}

function listFrom<T>(lookup: Lookup<T[]> | undefined, last: T[] | undefined): T[] | undefined {
  if (lookup?.outcome === 'found') return lookup.value;
  return lookup?.outcome === 'missing' ? undefined : last;
}

/** Subnets are ordered by free addresses, which change with every pod. A new order alone is not worth a write. */
function inPreviousOrder(found: Subnet[] | undefined, last: Subnet[] = []): Subnet[] | undefined {
  const reordered = last.flatMap(({ id }) => found?.find((subnet) => subnet.id === id) ?? []);
  return reordered.length === found?.length ? reordered : found;
}

/** An answer to an older spec is kept, but proves nothing about this one. */
export function hasCurrentAnswer({ status, generation }: NodeClass, type: string): boolean {
  const condition = conditionOf(status, type);
  return condition?.status === 'True' && condition.observedGeneration === generation;
}

function dependency(
  type: string,
  lookup: Lookup<unknown> | undefined,
  nodeClass: NodeClass,
): ConditionUpdate {
  switch (lookup?.outcome) {
    case undefined:
      return unknownCondition(type, 'AwaitingReconciliation', 'The spec is not valid.');
    case 'found':
      return trueCondition(type);
    case 'missing':
      return falseCondition(type, lookup.reason, lookup.message);
    case 'failed': {
      if (hasCurrentAnswer(nodeClass, type)) {
        return trueCondition(type, LOOKUP_FAILED, `${lookup.message} Keeping the last good answer.`);
      }
      return {
        type,
        status: lookup.passing ? 'Unknown' : 'False',
        reason: LOOKUP_FAILED,
        message: lookup.message,
      };
    }
  }
}

function validation({ problems }: NodeClass, dependencies: ConditionUpdate[]): ConditionUpdate {
  const type = 'ValidationSucceeded';
  const [first] = problems;
  if (first) return falseCondition(type, first.reason, describeProblems(problems));
  const { status, culprits } = worstOf(dependencies);
  if (status === 'True') return trueCondition(type);
  const message = `Waiting for ${culprits.map((culprit) => culprit.type).join(', ')}.`;
  return { type, status, reason: 'DependenciesNotReady', message };
}

function deprecationWarning(amis: Ami[] = []): ConditionUpdate[] {
  const names = [
    ...new Set(
      amis.filter(({ deprecated }) => deprecated).map(({ id, name }) => (name ? `${id} (${name})` : id)),
    ),
  ];
  const message = `Using deprecated ${listed(sample(names))}, because no live image matches. Launches still work; select a newer image.`;
  return names.length > 0 ? [{ ...trueCondition(AMIS_DEPRECATED), message }] : [];
}
