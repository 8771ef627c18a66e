// A pod with no preStop hook is evicted at a moment at which kube-proxy can take it out of its Service at once.
import { isBlockedBy, type Pod } from '../kubernetes/objects.js';
import { MINUTE_MS, SECOND_MS } from '../primitives/time.js';
import type { EndpointChanges, Facts } from './facts.js';
import { pdbCoverageOf, refusesEviction } from './pdbs.js';
import type { DrainContext } from './pods.js';

/**
 * kube-proxy acts on a change of endpoints at once, and then on no other for a second. An eviction in that time waits,
 * while the pod has already closed its port. The other second is for rewriting the rules.
 */
// https://kubernetes.io/docs/reference/networking/virtual-ips/#minsyncperiod
const QUIET_MS = 2 * SECOND_MS;

/** A cluster whose endpoints have not rested for this long has no better moment to wait for. */
const BUSY_AFTER_MS = 10 * SECOND_MS;

/** More pods than this go together, since taking turns would add minutes to a drain. */
const MAX_IN_TURN = 5;

/** Whether this change of a pod shows in the EndpointSlices of the Services that select it. */
export function changesEndpoint(before: Pod, after: Pod | undefined): boolean {
  const stateOf = ({ phase, ready, deletion }: Pod): string => [phase, ready, deletion !== undefined].join();
  return !after || stateOf(before) !== stateOf(after);
}

export function withChange(changes: EndpointChanges | undefined, nowMs: number): EndpointChanges {
  const isUnbroken = changes !== undefined && nowMs < changes.lastAtMs + QUIET_MS;
  return { firstAtMs: isUnbroken ? changes.firstAtMs : nowMs, lastAtMs: nowMs };
}

/** Which of the `due` pods stay for now. `sent` are those whose eviction the watch has yet to show. */
export function awaitKubeProxy(
  due: readonly Pod[],
  sent: readonly Pod[],
  facts: Facts,
  context: DrainContext,
): Pod[] {
  const { endpoints, node, pdbs, isDrainedByOthers } = facts;
  if (!endpoints || !node.ready || node.notices.reclaimAtMs !== undefined || isDrainedByOthers) return [];
  const { nowMs } = context;
  const { firstAtMs = 0, lastAtMs = 0 } = endpoints.changes ?? {};
  const isQuiet = nowMs >= lastAtMs + QUIET_MS;
  if (!isQuiet && nowMs >= firstAtMs + BUSY_AFTER_MS) return [];

  // An eviction that will be refused drops no request, and putting it off would hide the blocker meanwhile.
  if (isBlockedBy(node, 'EvictionRefused') || isBlockedBy(node, 'EvictionUnanswered')) return [];
  const going = due.filter((pod) => !refusesEviction(pdbCoverageOf(pod, pdbs)));
  const serving = [...going, ...sent].filter((pod) => endpoints.isBehindService(pod));
  const exposed = serving.filter((pod) => going.includes(pod) && wouldDropRequests(pod, facts, context));

  // Each pod that goes now changes the endpoints, so the others go first.
  if (!isQuiet || serving.length > exposed.length) return exposed;
  return exposed.length <= MAX_IN_TURN ? exposed.slice(1) : [];
}

/** A pod's requests are saved only if another replica can take them. Its grace period matters more than they do. */
function wouldDropRequests(pod: Pod, facts: Facts, { nowMs, deadlineMs = Infinity }: DrainContext): boolean {
  if (!pod.ready || pod.hasPreStop || pod.isDaemon || !pod.controller) return false;
  if (nowMs + MINUTE_MS > deadlineMs - pod.graceMs) return false;
  return facts.replicasOf(pod).pods.some((other) => other.uid !== pod.uid && other.ready && !other.deletion);
}
