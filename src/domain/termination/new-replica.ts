// A pod behind a Service is not evicted in the very moment at which another has become Ready.
import { isLive, type Pod } from '../kubernetes/objects.js';
import { MINUTE_MS, SECOND_MS } from '../primitives/time.js';
import type { Facts } from './facts.js';

/**
 * kube-proxy changes its rules at most once a second. An eviction just after the new endpoint would wait for the next
 * change, while the pod has already closed its port. A pod's times are whole seconds, so this is one second more.
 */
// https://kubernetes.io/docs/reference/networking/virtual-ips/#minsyncperiod
const PROPAGATION_MS = 3 * SECOND_MS;

/** These two keep a workload whose pods are always coming, or are flapping, from holding a drain up. */
const MAX_REPLICAS = 5;
const NEW_FOR_MS = 10 * MINUTE_MS;

/** Until when a pod that is due for eviction stays. It is undefined if the pod may go. */
export function awaitNewReplica(pod: Pod, facts: Facts, nowMs: number): number | undefined {
  if (!pod.ready || !facts.node.ready || !pod.controller || pod.isDaemon || facts.isDrainedByOthers)
    return undefined;
  const ready = facts.replicasOf(pod).pods.filter((other) => other.ready && isLive(other));
  const untilMs = Math.max(
    ...ready
      .slice(0, MAX_REPLICAS)
      .filter(({ nodeName, createdAtMs }) => nodeName !== pod.nodeName && nowMs < createdAtMs + NEW_FOR_MS)
      .map(({ readySinceMs = 0 }) => readySinceMs + PROPAGATION_MS),
  );
  // A time that is further off comes from a kubelet whose clock is ahead.
  const isDue = nowMs < untilMs && untilMs <= nowMs + 2 * PROPAGATION_MS;
  return isDue && ready.length <= MAX_REPLICAS && facts.isBehindService?.(pod) ? untilMs : undefined;
}
