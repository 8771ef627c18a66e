// Every metric of ours. No label names a node or a pod.
import { LRUCache } from 'lru-cache';
import { Counter, exponentialBuckets, Gauge, Histogram, Registry, Summary } from 'prom-client';
import { LABELS } from '../domain/kubernetes/well-known-labels.js';
import { CAPACITY_TYPE_LABEL, NODE_POOL_LABEL } from '../domain/names/names.js';
import type { Labels } from '../domain/primitives/label-selectors.js';

export const registry = new Registry();
const registers = [registry];

const counter = <L extends string>(name: string, help: string, ...labelNames: L[]): Counter<L> =>
  new Counter({ name, help, labelNames, registers });
const gauge = <L extends string>(name: string, help: string, ...labelNames: L[]): Gauge<L> =>
  new Gauge({ name, help, labelNames, registers });
const histogram = <L extends string>(
  name: string,
  help: string,
  buckets: number[],
  ...labelNames: L[]
): Histogram<L> => new Histogram({ name, help, buckets, labelNames, registers });

/** Leak counts by kind. A count expires, since the next sweep may run on another worker and find none. */
export const leakCounts = new LRUCache<string, number>({ max: 10 });

export const metrics = {
  terminations: gauge('mortise_terminations', 'Terminations under way', 'phase'),
  blocked: gauge('mortise_terminations_blocked', 'Terminations that have a blocker of this kind', 'kind'),
  oldestAge: gauge(
    'mortise_oldest_termination_age_seconds',
    'Since the oldest termination under way was asked for',
  ),
  rollouts: gauge('mortise_rollouts', 'NodeRollouts in this phase', 'phase'),
  rolloutNodes: gauge(
    'mortise_rollout_nodes',
    'Old nodes of a rollout that is under way or halted',
    'rollout',
    'state',
  ),
  policies: gauge('mortise_policy_phase', 'Whether a NodeRolloutPolicy is in this phase', 'policy', 'phase'),
  oldestNode: gauge(
    'mortise_policy_oldest_node_age_seconds',
    "The age of a stage's oldest node",
    'policy',
    'stage',
  ),
  maxNodeAge: gauge('mortise_policy_max_node_age_seconds', "A policy's maxNodeAge", 'policy'),
  outdatedShare: gauge(
    'mortise_policy_outdated_ratio',
    "The share of a stage's nodes that are outdated",
    'policy',
    'stage',
  ),
  haltedPools: gauge(
    'mortise_nodepool_halted',
    'Whether a failed replacement has halted the pool',
    'nodepool',
  ),
  unhealthyNodes: gauge(
    'mortise_unhealthy_nodes',
    'Managed nodes with this bad condition or status check',
    'reason',
  ),
  deprecatedAmis: gauge(
    'mortise_deprecated_ami_nodes',
    'NodeClaims that run on a deprecated AMI',
    'nodepool',
  ),
  leaks: new Gauge({
    name: 'mortise_leaks',
    help: 'Resources that the last sweep found without an owner, and left',
    labelNames: ['kind'],
    registers,
    collect() {
      this.reset();
      for (const [kind, count] of leakCounts.entries()) this.set({ kind }, count);
    },
  }),
  swept: counter('mortise_leaks_removed_total', 'Resources that a sweep removed', 'kind'),
  finished: counter('mortise_terminations_finished_total', 'Terminations that have ended', 'outcome'),
  phaseDuration: histogram(
    'mortise_termination_phase_duration_seconds',
    'Time spent in a phase',
    exponentialBuckets(0.25, 4, 11),
    'phase',
  ),
  evictions: counter('mortise_evictions_total', 'Requests to remove a pod', 'result'),
  notices: counter('mortise_interruption_notices_total', 'Notices settled', 'kind', 'action'),
  hookRequests: counter('mortise_hook_requests_total', 'Requests to HTTP and PromQL hooks', 'hook', 'result'),
  notifications: counter(
    'mortise_notifications_total',
    'Tries to deliver a notification',
    'notification',
    'result',
  ),
  awsCalls: counter('mortise_aws_calls_total', 'Calls to AWS', 'action', 'result'),
  awsThrottles: counter('mortise_aws_throttles_total', 'Calls that AWS throttled', 'action'),
};

const HOURS = [
  0.25,
  0.5,
  0.75,
  1,
  2,
  4,
  6,
  8,
  10,
  12,
  16,
  20,
  ...[1, 2, 3, 5, 10, 15, 20, 25, 30].map((days) => days * 24),
];

/** Under Karpenter's names, labels and buckets, so that its dashboards keep working. Only own mode gives them values. */
export const karpenterMetrics = {
  claimsCreated: counter('karpenter_nodeclaims_created_total', 'NodeClaims created', 'reason', 'nodepool'),
  claimsDisrupted: counter(
    'karpenter_nodeclaims_disrupted_total',
    'NodeClaims that Mortise deleted',
    'reason',
    'nodepool',
    'capacity_type',
  ),
  claimsTerminated: counter(
    'karpenter_nodeclaims_terminated_total',
    'NodeClaims terminated',
    'nodepool',
    'capacity_type',
    'zone',
  ),
  claimTermination: histogram(
    'karpenter_nodeclaims_termination_duration_seconds',
    "From a claim's deletion until it goes",
    exponentialBuckets(1, 2, 12),
    'nodepool',
  ),
  instanceTermination: histogram(
    'karpenter_nodeclaims_instance_termination_duration_seconds',
    'From the terminate call until the claim goes',
    exponentialBuckets(1, 2, 11),
    'nodepool',
  ),
  nodesCreated: counter('karpenter_nodes_created_total', 'Nodes registered', 'nodepool', 'zone'),
  nodesDrained: counter('karpenter_nodes_drained_total', 'Nodes drained', 'nodepool'),
  nodesTerminated: counter('karpenter_nodes_terminated_total', 'Nodes terminated', 'nodepool', 'zone'),
  nodeTermination: new Summary({
    name: 'karpenter_nodes_termination_duration_seconds',
    help: "From a Node's deletion until it goes",
    labelNames: ['nodepool'],
    percentiles: [0, 0.5, 0.9, 0.99, 1],
    registers,
  }),
  nodeLifetime: histogram(
    'karpenter_nodes_lifetime_duration_seconds',
    "From a Node's creation until it goes",
    HOURS.map((hours) => hours * 3600),
    'nodepool',
  ),
  evictionRequests: counter('karpenter_pods_eviction_requests_total', 'Eviction requests', 'code'),
  podsDrained: counter('karpenter_pods_drained_total', 'Pods drained', 'reason'),
};

export function placeOf({
  labels,
}: {
  labels: Labels;
}): Record<'nodepool' | 'zone' | 'capacity_type', string> {
  return {
    nodepool: labels[NODE_POOL_LABEL] ?? '',
    zone: labels[LABELS.zone] ?? '',
    capacity_type: labels[CAPACITY_TYPE_LABEL] ?? '',
  };
}

export function secondsSince(atMs: number): number {
  return Math.max(0, Date.now() - atMs) / 1000;
}

/** Karpenter's metric label for each cause. A deleted Node has none, and any other failure is of the launch. */
const DISRUPTIONS: Partial<Record<string, string>> = {
  Drifted: 'drifted',
  Expired: 'expired',
  RolledBack: 'drifted',
  Unhealthy: 'unhealthy',
  InstanceTerminated: 'instance_terminated',
  NodeDeleted: '',
  SpotInterrupted: 'spot_interrupted',
  InstanceStopping: 'instance_stopped',
  InstanceTerminating: 'instance_terminated',
  GroupTerminating: 'instance_terminated',
  InstanceGone: 'garbage_collected',
  InsufficientCapacityError: 'insufficient_capacity',
  NodeClassNotFound: 'nodeclass_not_ready',
  NodeClassNotReady: 'nodeclass_not_ready',
  NodeClassTerminating: 'nodeclass_not_ready',
  RegistrationFailed: 'registration_timeout',
  InitializationFailed: 'initialization_timeout',
};

export function countDisruption(claim: { labels: Labels }, cause: string, isFailure = false): void {
  const { nodepool, capacity_type } = placeOf(claim);
  const reason = DISRUPTIONS[cause] ?? (isFailure ? 'launch_timeout' : undefined);
  if (reason) karpenterMetrics.claimsDisrupted.inc({ reason, nodepool, capacity_type });
}
