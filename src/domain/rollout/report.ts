// A rollout's report, from its own object alone.
import type { RolloutStatus } from '../api/node-rollout.js';
import { byText } from '../primitives/text.js';
import { formatDuration, SECOND_MS } from '../primitives/time.js';
import type { RolloutAction } from './actions.js';
import { recordedNodes, type ReplacedNode } from './ledger.js';
import { describeTarget, type NodeRollout } from './rollout.js';

export interface WorkloadReport {
  namespace: string;
  /** Such as `Deployment/checkout`. */
  workload: string;
  evictions: number;
  lastEvictedAtMs?: number;
  fewestReady: number;
  /** How long it had no Ready pod. */
  unavailableMs: number;
}

export type NodeReport = Omit<ReplacedNode, 'isReplaced'>;

export interface RolloutReport extends Pick<
  RolloutStatus,
  'total' | 'replaced' | 'endedAtMs' | 'networkNotChecked'
> {
  name: string;
  target: string;
  phase: string;
  policy?: string;
  stage?: string;
  createdAtMs: number;
  versions: { group: string; version: string; image?: string }[];
  actions: RolloutAction[];
  halts: { reason: string; message: string; node: string; atMs: number }[];
  nodes: NodeReport[];
  /** The old nodes that were put back, with the new ones that were removed again. */
  rolledBack: NodeReport[];
  /** How many replaced nodes it cannot list: they are past the limit, or an earlier release replaced them. */
  unlisted: number;
  workloads: WorkloadReport[];
}

export function reportOf(rollout: NodeRollout, nowMs: number): RolloutReport {
  const { name, spec, status, createdAtMs, actions, owner, origin } = rollout;
  const {
    phase = 'Waiting',
    total,
    replaced,
    endedAtMs,
    networkNotChecked,
    halt,
    earlierHalts = [],
  } = status;
  const all = recordedNodes(status);
  const those = (isWanted: boolean): NodeReport[] =>
    all.flatMap(({ isReplaced, ...node }) => (isReplaced === isWanted ? node : []));
  const nodes = those(true);
  const groups = status.groups.filter(({ into }) => into === undefined);
  return {
    ...{ name, target: describeTarget(spec.target), phase, policy: owner?.name, stage: origin?.stage },
    ...{ createdAtMs, endedAtMs, total, replaced, networkNotChecked },
    versions: [
      ...groups.map(({ name, nodeGroup = name, version, image }) => ({ group: nodeGroup, version, image })),
      ...status.pools.map(({ name, version }) => ({ group: name, version })),
    ],
    // A rollout that was created with kubectl has nobody's name on it.
    actions:
      actions[0]?.action === 'start'
        ? [...actions]
        : [{ action: 'start', by: 'unknown', atMs: createdAtMs }, ...actions],
    halts: [...earlierHalts, ...(halt ? [halt] : [])].map(({ reason, message, node, atMs }) => ({
      reason,
      message,
      node,
      atMs,
    })),
    nodes,
    rolledBack: those(false),
    unlisted: Math.max(0, replaced - nodes.length),
    workloads: workloadsOf(status, nowMs),
  };
}

export function workloadsOf({ workloadLog = [], endedAtMs }: RolloutStatus, nowMs: number): WorkloadReport[] {
  return workloadLog
    .toSorted((a, b) => byText(a.key, b.key))
    .map(({ key, evictions, lastEvictedAtMs, fewestReady, unavailableMs, downSinceMs = Infinity }) => {
      const [namespace = '', ...workload] = key.split('/');
      const stillDownMs = Math.max(0, (endedAtMs ?? nowMs) - downSinceMs);
      return {
        namespace,
        workload: workload.join('/'),
        evictions,
        lastEvictedAtMs,
        fewestReady,
        unavailableMs: unavailableMs + stillDownMs,
      };
    });
}

/** It rounds up, so that only a workload that was never down has `0s`. */
export function describeDowntime(unavailableMs: number): string {
  return formatDuration(Math.ceil(unavailableMs / SECOND_MS) * SECOND_MS);
}
