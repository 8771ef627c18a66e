// The last Ready replica of a workload that wants several stays until another is Ready, with or without a PDB.
import type { Finding } from '../blockers/blocker.js';
import { isBlockedBy, isFinished, isLive, type Node, type Pod, selects } from '../kubernetes/objects.js';
import { awaitsScheduler, describePods, hasLostReadiness, isService } from '../kubernetes/pod-health.js';
import { isKeptByRollout, isLeaving } from '../ownership/owner.js';
import { byText } from '../primitives/text.js';
import { formatTimestamp, SECOND_MS } from '../primitives/time.js';
import type { Facts, Replicas } from './facts.js';
import { about, forceRemedy } from './pod-findings.js';
import { decidePod, holdsAt, protectionOf } from './pods.js';

/** A controller creates a pod's successor within this time, if it is going to. */
export const RECREATION_MS = 10 * SECOND_MS;

export interface LastReplica {
  finding: Finding;
  /** When the pod goes anyway. A retirement has no such time. */
  untilMs?: number;
}

/** Decides for a pod that is due for eviction. It is undefined if the pod may go. */
export function awaitOtherReplica(pod: Pod, facts: Facts, nowMs: number): LastReplica | undefined {
  const { node, policy } = facts;
  // A rollout's judge applies this rule as it chooses which pods may go.
  if (policy.surgeTimeoutMs === undefined || facts.isDrainedByOthers || isKeptByRollout(node))
    return undefined;
  if (!pod.ready || !node.ready || pod.surge || !isService(pod)) return undefined;

  const replicas = facts.replicasOf(pod);
  if (replicas.pods.some((other) => other.uid !== pod.uid && outlasts(other, pod, node, replicas, nowMs)))
    return undefined;
  const others = replicas.pods.filter((other) => other.uid !== pod.uid && !isFinished(other));
  const recreatedByMs = (replicas.lostOneAtMs ?? -Infinity) + RECREATION_MS;
  const wanted = replicas.wanted ?? 1 + Math.max(others.length, Number(nowMs < recreatedByMs));
  if (wanted < 2 || isGuardedByPdb(pod, wanted, facts)) return undefined;

  const unready = others.filter((other) => isLive(other) && !other.ready);
  const waiting = (until: string, clearsByItself: boolean): Finding => {
    const predicate = `is the last Ready replica, and stays until another is Ready${until}`;
    const remedy = forceRemedy(facts, unready.length > 0 ? describePods(unready) : '');
    return about(pod, 'LastReplica', predicate, clearsByItself, remedy);
  };
  const staysHere = (other: Pod): boolean =>
    other.nodeName === node.name && decidePod(other, { nowMs, node }).action === 'stay';
  const coming = others.filter((other) => isComing(other, replicas) && !staysHere(other));
  if (node.deletedAtMs === undefined) return { finding: waiting('', coming.length > 0) };

  const { cordonedAtMs = nowMs } = node.progress;
  const timeoutAtMs = Math.max(cordonedAtMs, ...coming.map(movingSinceMs)) + policy.surgeTimeoutMs;
  const isAboutToMove =
    policy.surgeTimeoutMs > 0 && coming.some((other) => isLive(other) && other.nodeName === node.name);
  const lacksOne = others.filter(isLive).length < wanted - 1;
  const untilMs = Math.min(
    isAboutToMove ? Infinity : coming.length > 0 ? timeoutAtMs : lacksOne ? recreatedByMs : 0,
    (node.notices.reclaimAtMs ?? Infinity) - pod.graceMs,
  );
  if (nowMs >= untilMs) return undefined;
  return untilMs === Infinity
    ? { finding: waiting('', true) }
    : { finding: waiting(`, or until ${formatTimestamp(untilMs)}`, true), untilMs };
}

/**
 * Whether `other` will still be serving once `pod` has gone. Of the replicas on nodes that are all leaving, the one whose
 * node was asked last stays. Every worker comes to the same choice, even one that has yet to see that last request.
 */
function outlasts(
  other: Pod,
  pod: Pod,
  own: Node,
  { nodeNamed, isBeingEvicted }: Replicas,
  nowMs: number,
): boolean {
  const node = other.nodeName === own.name ? own : nodeNamed(other.nodeName ?? '');
  if (!other.ready || !isLive(other) || !node?.ready || isBeingEvicted(other)) return false;
  if (!isLeaving(node) || isHeldBack(node) || holdsAt(protectionOf(other), nowMs)) return true;
  return (leavingSinceMs(node) - leavingSinceMs(own) || byText(other.name, pod.name)) > 0;
}

/** Such a node may be waiting for this very drain to end. */
function isHeldBack(node: Node): boolean {
  return (
    node.hold !== undefined ||
    (node.progress.cordonedAtMs === undefined && isBlockedBy(node, 'WaitingForTurn'))
  );
}

function leavingSinceMs({ deletedAtMs, progress }: Node): number {
  return deletedAtMs ?? progress.retireRequestedAtMs ?? 0;
}

/** The API server then keeps a replica itself, and its refusal has the better advice. */
function isGuardedByPdb(pod: Pod, wanted: number, { pdbs }: Facts): boolean {
  return pdbs.some(
    (pdb) =>
      selects(pdb, pod) &&
      pdb.desiredHealthy > 0 &&
      (pdb.disruptionsAllowed === 0 || pdb.expectedPods <= wanted),
  );
}

/** Whether the pod is starting, or is about to be replaced by one that may. */
function isComing(pod: Pod, { nodeNamed }: Replicas): boolean {
  if (pod.nodeName === undefined) return isLive(pod) && awaitsScheduler(pod);
  if (!nodeNamed(pod.nodeName)?.ready) return false;
  // A ReplicaSet does not wait for a pod to exit, so its successor is among the others already.
  if (pod.deletion) return pod.replicaSet === undefined;
  return pod.ready || (!pod.restarts && !hasLostReadiness(pod));
}

function movingSinceMs({ deletion, createdAtMs }: Pod): number {
  return deletion ? deletion.dueAtMs - deletion.graceMs : createdAtMs;
}
