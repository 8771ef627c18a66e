// Rule 6: borrow little, and briefly.
import type { GroupRecord, Replacement, Trial } from '../api/node-rollout.js';
import type { Node, Pod } from '../kubernetes/objects.js';
import { hasBorrowed } from '../replacement/capacity.js';
import { underWayIn } from '../replacement/group.js';
import { isStopping, type ReplacementSet, whyNoStart } from '../replacement/replacement.js';
import { decidePod } from '../termination/pods.js';
import type { JudgeFacts } from './facts.js';
import { NODES_KEY } from './trials.js';

/** With the old nodes tainted, every new pod of the cluster prefers the new ones, and not only those that a drain moves. */
export function wantsOldNodesTainted(set: ReplacementSet, nowMs: number): boolean {
  const { underWay, blockers, soaks, trials = [], services = [] } = set.status;
  if (isStopping(set)) return false;
  if (underWay.some(({ isMoving }) => isMoving)) return true;
  // A busy cluster always has some new workload on trial, which no drain is waiting to move.
  const isOfOldNodes = ({ key }: Trial): boolean =>
    key === NODES_KEY || services.some((one) => one.key === key && one.ready !== undefined);
  const hasCanary = underWay.some(
    (one) => one.isCanary || one.blockers.some(({ kind }) => kind === 'OnTrial'),
  );
  const isAllProven =
    soaks?.left === 0 && !hasCanary && !trials.some(isOfOldNodes) && set.status.canaryPassed !== undefined;
  return isAllProven && (underWay.length > 0 || blockers.length === 0) && !whyNoStart(set, nowMs);
}

/** Whether the drain is about to evict a pod, or one that it has evicted has yet to be given a node. */
export function isMovingPods(
  facts: JudgeFacts,
  replacement: Replacement,
  old: Node,
  allowed: readonly Pod[],
): boolean {
  const context = { nowMs: facts.nowMs, node: { ...old, rollout: undefined } };
  return (
    (old.hold === undefined &&
      allowed.some((pod) => ['evict', 'delete'].includes(decidePod(pod, context).action))) ||
    hasPodsToSchedule(facts, replacement)
  );
}

export function hasPodsToSchedule(facts: JudgeFacts, { workloads }: Replacement): boolean {
  return workloads.some(({ key }) => {
    const { live, expected } = facts.service(key);
    return live.filter(({ nodeName }) => nodeName !== undefined).length < expected;
  });
}

/** The groups that have something borrowed, and no node under way that needs it. */
export function idleGroups({ status }: ReplacementSet): GroupRecord[] {
  return status.groups.filter(
    (record) => hasBorrowed(record) && !record.change && underWayIn(status, record.name).length === 0,
  );
}
