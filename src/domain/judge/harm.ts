// Rule 3: what fails on the new version, and not on the old, is harm.
import type { Breaks } from '../api/node-rollout.js';
import { type Node, type Pod, type Unhealthy, withDetail } from '../kubernetes/objects.js';
import {
  changedAtMs,
  describePods,
  isCrashLooping,
  isStuckForGood,
  unreadySinceMs,
} from '../kubernetes/pod-health.js';
import { isLeaving } from '../ownership/owner.js';
import { counted } from '../primitives/text.js';
import { podsOnOldVersion } from './baselines.js';
import { HARMFUL_BREAKS } from './breaks.js';
import type { Harm, JudgeFacts, ServiceState } from './facts.js';
import { isPassedOver, isProven } from './trials.js';
import { describeWorkload } from './workload.js';

const MAX_NAMED_HARMS = 3;
const MANY_NODES = 3;
/** The share of a version's nodes, or of a proven service's pods on it, that is more than bad luck. */
const TELLING_SHARE = 0.1;

/** The pods of a node that is down or is being ended fail for that reason, which `harmToNodes` judges. */
export function isJudged(facts: JudgeFacts, pod: Pod): boolean {
  const node = facts.cluster.nodeNamed(pod.nodeName ?? '');
  return facts.versionOf(pod) !== undefined && node?.ready === true && !isGoing(node);
}

function isGoing(node: Node): boolean {
  return isLeaving(node) || node.notices.cause !== undefined;
}

export function harmToService(facts: JudgeFacts, key: string, breaks: readonly Breaks[]): Harm | undefined {
  const service = facts.service(key);
  const breaksOf = (id: string): number[] => breaks.find((one) => one.id === id)?.timesMs ?? [];
  const suspects = service.live.filter(
    (pod) => (!pod.ready || breaksOf(pod.uid).length >= HARMFUL_BREAKS) && isJudged(facts, pod),
  );
  const faults = suspects.flatMap((pod) => faultOf(facts, service, pod, breaksOf(pod.uid)) ?? []);
  const harm =
    combined(faults.filter((fault) => isTelling(facts, service, fault, faults))) ??
    harmOfFailures(facts, service, breaksOf(key));
  return harm && { ...harm, workloads: [key] };
}

/** Once a service is proven on a version, a few failing pods among many healthy ones have causes of their own. */
function isTelling(
  facts: JudgeFacts,
  { record, live }: ServiceState,
  { version }: Harm,
  faults: readonly Harm[],
): boolean {
  if (!isProven(record, version)) return true;
  const there = live.filter((pod) => facts.versionOf(pod) === version).length;
  return faults.filter((fault) => fault.version === version).length >= there * TELLING_SHARE;
}

function faultOf(facts: JudgeFacts, service: ServiceState, pod: Pod, breaksMs: number[]): Harm | undefined {
  const sinceMs = blamedSinceMs(facts, service, pod);
  if (sinceMs === undefined) return undefined;

  const harm = (reason: string, more = ''): Harm => ({
    reason,
    message: describePods([pod]) + more,
    version: facts.versionOf(pod),
    pods: [pod],
  });
  const isExcused = service.record?.wasUnstable === true && podsOnOldVersion(facts, service).length === 0;
  // A pod that has been through a soak may have had its restarts before that, so only its later breaks count.
  const hasSoaked =
    isProven(service.record, facts.versionOf(pod)) && pod.createdAtMs + facts.memoryMs < facts.nowMs;
  // The same holds for one that has been through an outage on both versions.
  if (!isExcused && !hasSoaked && sinceMs === 0 && isCrashLooping(pod)) return harm('PodsCrashing');
  if (!isExcused && breaksMs.filter((atMs) => atMs > sinceMs).length >= HARMFUL_BREAKS)
    return pod.restarts
      ? harm('PodsCrashing')
      : harm('WorkloadUnhealthy', ` It has lost its readiness ${counted(HARMFUL_BREAKS, 'time')}.`);

  // A pod cannot start before its node has.
  const { readyChangedAtMs = 0 } = facts.cluster.nodeNamed(pod.nodeName ?? '') ?? {};
  const downSinceMs = Math.max(unreadySinceMs(pod), readyChangedAtMs, sinceMs);
  const isStuck = isStuckForGood(
    pod,
    facts.warnings.get(pod.uid),
    downSinceMs + facts.startUpMs,
    facts.nowMs,
  );
  if (pod.ready || (!isStuck && facts.nowMs < downSinceMs + facts.settings.healthTimeoutMs)) return undefined;
  return harm(pod.restarts ? 'PodsCrashing' : 'WorkloadUnhealthy');
}

/** Since when the pod's trouble is its node's fault. It is undefined while the same pods fail on the old version too. */
function blamedSinceMs(facts: JudgeFacts, service: ServiceState, pod: Pod): number | undefined {
  const { record } = service;
  const peers = podsOnOldVersion(facts, service).filter(({ revision }) => revision === pod.revision);
  if (isPassedOver(facts, service, pod) || (peers.length === 0 && !record)) return undefined;

  const working = peers.filter(({ ready }) => ready);
  const troubled = peers.length - working.length - service.failing;
  if (troubled > 0 && troubled >= working.length) return undefined;

  // After an outage on both versions, this pod gets time to recover as the others have.
  const recoveriesMs = working
    .map((peer) => (peer.createdAtMs < pod.createdAtMs || peer.restarts ? changedAtMs(peer) : 0))
    .sort((a, b) => a - b);
  const recoveredAtMs = recoveriesMs[Math.floor(recoveriesMs.length / 2)] ?? 0;
  return recoveredAtMs > pod.createdAtMs ? recoveredAtMs + facts.startUpMs / 2 : 0;
}

/** A kubelet that evicts a pod, or turns it away, leaves it in the phase `Failed`. */
function harmOfFailures(facts: JudgeFacts, service: ServiceState, timesMs: number[]): Harm | undefined {
  const [firstMs = 0] = timesMs;
  if (timesMs.length < HARMFUL_BREAKS || service.record?.wasUnstable) return undefined;
  const failed = service.pods.filter(
    (pod) => pod.phase === 'Failed' && !pod.deletion && unreadySinceMs(pod) >= firstMs - facts.memoryMs,
  );
  const failsOnOld = failed.some(
    (pod) => facts.versionOf(pod) === undefined && facts.cluster.nodeNamed(pod.nodeName ?? '')?.ready,
  );
  if (failsOnOld || (!service.record && podsOnOldVersion(facts, service).length === 0)) return undefined;
  const message = `Pods of ${describeWorkload(service.key)} have failed ${counted(timesMs.length, 'time')} on new nodes.`;
  return { reason: 'WorkloadUnhealthy', message: `${message} ${describePods(failed)}`.trim(), pods: failed };
}

export function badConditionOf({ unhealthy, pressure }: Node): Unhealthy | undefined {
  return unhealthy ?? pressure;
}

/** One bad machine among good ones is bad luck. Most of a version's nodes, or several, are the version's doing. */
export function harmToNodes(facts: JudgeFacts): Harm | undefined {
  const { nowMs, settings, status, oldNodes } = facts;
  const isBad = (node: Node): boolean => {
    const timeoutMs = node.ready
      ? facts.startUpMs
      : Math.max(
          settings.healthTimeoutMs,
          node.unhealthy?.reason === 'Ready=False' ? settings.joinTimeoutMs : 0,
        );
    return nowMs >= (badConditionOf(node)?.sinceMs ?? Infinity) + timeoutMs;
  };
  // A node that has yet to join is its own replacement's to judge.
  const isJoining = ({ providerId = '' }: Node): boolean =>
    status.underWay.some(
      ({ newInstanceId, joinedAtMs }) =>
        joinedAtMs === undefined && newInstanceId !== undefined && providerId.endsWith(newInstanceId),
    );
  const judged = [...facts.newNodes.values()].filter(
    ({ node, isOnlyDestination }) => !isOnlyDestination && !isGoing(node) && !isJoining(node),
  );

  const bad = judged.filter(({ node }) => isBad(node));
  const harmed = bad.filter(({ node, version }) => {
    const isAlike = (other: Node): boolean => badConditionOf(other)?.reason === badConditionOf(node)?.reason;
    const count = bad.filter((other) => other.version === version).length;
    const share = count / judged.filter((other) => other.version === version).length;
    const oldShare = oldNodes.filter(isAlike).length / Math.max(1, oldNodes.length);
    return (share > 0.5 || (count >= MANY_NODES && share >= TELLING_SHARE)) && share > 2 * oldShare;
  });
  return combined(
    harmed.flatMap(({ node, version }) => {
      const condition = badConditionOf(node);
      const message = condition && `New node ${node.name} is unhealthy: ${withDetail(condition)}.`;
      return message ? { reason: 'NodeNotReady', version, message } : [];
    }),
  );
}

export function combined(harms: readonly Harm[]): Harm | undefined {
  const [first] = harms;
  const messages = harms.slice(0, MAX_NAMED_HARMS).map(({ message }) => message);
  const workloads = harms.flatMap(({ workloads = [] }) => workloads);
  const pods = harms.slice(0, MAX_NAMED_HARMS).flatMap(({ pods = [] }) => pods);
  return first && { ...first, message: messages.join(' '), workloads, pods };
}
