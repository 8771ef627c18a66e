// Rule 2: a new node's network works before a pod is evicted. A probe there is compared with a control on an old node.
import { isFinished, isLive, type Node, type Pod } from '../kubernetes/objects.js';
import { describePods, isStuckForGood, unreadySinceMs } from '../kubernetes/pod-health.js';
import { LABELS } from '../kubernetes/well-known-labels.js';
import { isLeaving } from '../ownership/owner.js';
import { MINUTE_MS, SECOND_MS } from '../primitives/time.js';
import type { ProbeRole } from '../probe/manifest.js';
import type { JudgeFacts } from './facts.js';

/** A short `--health-timeout` is about the user's pods, and a probe still has to be pulled and started. */
const MIN_TIMEOUT_MS = 20 * SECOND_MS;
const MAX_WAIT_MS = 10 * MINUTE_MS;

export type NetworkVerdict =
  | { outcome: 'passed' | 'pending' }
  | { outcome: 'start'; role: ProbeRole }
  | { outcome: 'failed'; message: string; pods: Pod[] }
  | { outcome: 'unchecked'; message: string };

/** How long a probe that runs may go on failing. Its script gives up after half of that, to leave its reason. */
export function probeTimeoutMsOf({ startUpMs }: JudgeFacts): number {
  return Math.max(MIN_TIMEOUT_MS, startUpMs);
}

export function judgeNetwork(facts: JudgeFacts, podOf: (role: ProbeRole) => Pod | undefined): NetworkVerdict {
  const { nowMs } = facts;
  const timeoutMs = probeTimeoutMsOf(facts);
  const probe = podOf('probe');
  if (!probe) return { outcome: 'start', role: 'probe' };
  if (probe.ready) return { outcome: 'passed' };
  if (isFinished(probe)) return { outcome: 'unchecked', message: describePods([probe]) };
  // A good node's probe has passed by then, and costs no second pod.
  if (!probe.waiting?.isPulling && nowMs < probe.createdAtMs + timeoutMs / 4) return { outcome: 'pending' };

  const role = probe.waiting?.isPulling ? 'pull' : 'control';
  const control = podOf(role);
  if (!control) return { outcome: 'start', role };
  const isUnpullable = probe.waiting?.isPulling && control.waiting?.isPulling;
  if (isUnpullable || (hasFailed(facts, probe) && hasFailed(facts, control))) {
    const message = `The probe fails on an old node too. ${describePods([control])}`;
    return { outcome: 'unchecked', message };
  }
  // After an outage of the cluster's DNS, either may be the first to recover.
  const hasWorked = control.ready && nowMs >= unreadySinceMs(control) + timeoutMs / 4;
  if (!hasWorked || !hasFailed(facts, probe)) return { outcome: 'pending' };

  const [fresh, old] = [probe, control].map(({ nodeName = '' }) => facts.cluster.nodeNamed(nodeName));
  if (fresh?.labels[LABELS.arch] !== old?.labels[LABELS.arch] && probe.phase === 'Pending')
    return {
      outcome: 'unchecked',
      message: `Its image may lack this architecture. ${describePods([probe])}`,
    };
  const message = `The network probe passes on old node ${old?.name ?? ''}, and fails on the new one.`;
  return { outcome: 'failed', message: `${message} ${describePods([probe])}`, pods: [probe] };
}

function hasFailed(facts: JudgeFacts, pod: Pod): boolean {
  const { ready, restarts, phase, createdAtMs, runningSinceMs = createdAtMs } = pod;
  const timeoutMs = probeTimeoutMsOf(facts);
  const waitMs = Math.max(timeoutMs, Math.min(MAX_WAIT_MS, facts.settings.healthTimeoutMs));
  if (ready) return false;
  if (restarts !== undefined || isFinished(pod) || facts.nowMs >= createdAtMs + waitMs) return true;
  return phase === 'Running'
    ? facts.nowMs >= runningSinceMs + timeoutMs
    : isStuckForGood(pod, facts.warnings.get(pod.uid), createdAtMs + timeoutMs / 2, facts.nowMs);
}

/** The old node itself is the fairest control, unless its kubelet would turn one more pod away. */
export function controlNodeFor({ cluster, oldNodes }: JudgeFacts, old: Node): Node {
  const hasRoom = ({ name, allocatable }: Node): boolean =>
    cluster.podsOn(name).filter(isLive).length < Number(allocatable.pods ?? Infinity);
  return [old, ...oldNodes.filter((node) => node.ready && !isLeaving(node))].find(hasRoom) ?? old;
}
