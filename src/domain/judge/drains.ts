// Rule 4: never dig deeper. These decide when a drain may start, forward or back, and which pods it may evict.
import type { Replacement } from '../api/node-rollout.js';
import type { Finding } from '../blockers/blocker.js';
import { isFinished, isLive, type Node, type Pod, qualifiedName } from '../kubernetes/objects.js';
import { hasReplicaSet } from '../kubernetes/operators.js';
import { awaitsScheduler, describePods, hasLostReadiness, isDown } from '../kubernetes/pod-health.js';
import { byText, counted } from '../primitives/text.js';
import { SECOND_MS } from '../primitives/time.js';
import {
  holdsTurn,
  isGoingBack,
  limitsOf,
  type ReplacementSet,
  versionOfReplacement,
} from '../replacement/replacement.js';
import { hookOwnersOn } from '../termination/hook-time.js';
import { RECREATION_MS } from '../termination/last-replica.js';
import { decidePod, protectionOf } from '../termination/pods.js';
import { podsOnOldVersion } from './baselines.js';
import { hasJustRecovered, isUnstable } from './breaks.js';
import { isDead, isForced, type JudgeFacts, type ServiceState, shortFinding } from './facts.js';
import { badConditionOf } from './harm.js';
import { isPassedOver, isProven, podsOnTrial, trialFinding, trialsOf } from './trials.js';
import { type ClusterView, describeWorkload, servicesAmong, workloadFinding } from './workload.js';

/** Each drain records its services. This keeps those lists, taken together, well inside a pool's annotations. */
const MAX_RECORDED_BYTES = 40_000;
const BYTES_A_SERVICE = 45;

/** A pod that fails on a sick node, or on the version that is being undone, can only gain by leaving. */
function mayGainByLeaving(node: Node, own?: Replacement): boolean {
  return badConditionOf(node) !== undefined || !node.ready || (own !== undefined && isGoingBack(own));
}

/** The services that a drain of the node could hurt. */
function servicesAtStake(facts: JudgeFacts, node: Node, own?: Replacement): ServiceState[] {
  const services = servicesAmong(facts.cluster.podsOn(node.name)).map((key) => facts.service(key));
  return mayGainByLeaving(node, own)
    ? services.filter(({ live }) => node.ready && live.some((pod) => pod.ready && pod.nodeName === node.name))
    : services;
}

/** A repair waits for the services on its node only as long as it would for their PDBs. */
function isOverdue(
  facts: JudgeFacts,
  { cause, drainTimeoutMs, joinedAtMs }: Replacement,
  node: Node,
): boolean {
  const isRepair = cause?.reason === 'Unhealthy' && node.rollout?.role === 'old';
  return isRepair && facts.nowMs >= (joinedAtMs ?? Infinity) + (drainTimeoutMs ?? Infinity);
}

/** Why `node`, which is the replacement's old node or its new one, may not begin to drain. */
export function whyNoDrain(facts: JudgeFacts, own: Replacement, node: Node): Finding[] {
  // A dead node's pods have nothing to lose, and may be the very ones that the others are waiting for.
  if (isDead(node, facts)) return [];
  const turn = turnFinding(facts.cluster, facts, node);
  if (turn) return [turn];
  if (isForced(node) || isOverdue(facts, own, node)) return [];
  return servicesAtStake(facts, node, own).flatMap(
    (service) =>
      whyServiceWaits(facts, own, node, service) ??
      (mayGainByLeaving(node, own) ? undefined : unsettledFinding(facts, own, node, service)) ??
      [],
  );
}

/** The services on the node that are short for no drain's sake. Nothing is launched for such a node. */
export function shortagesOn(facts: JudgeFacts, node: Node): Finding[] {
  return (node.deadline ? [] : servicesAtStake(facts, node))
    .filter(({ key }) => facts.movers(key).length === 0)
    .flatMap((service) => shortFinding(service) ?? []);
}

/** The services that have a pod on this new node which may yet show that the version is bad. A drained node's pods are not judged. */
export function unjudgedOn(facts: JudgeFacts, node: Node): Finding[] {
  const { nowMs, startUpMs, settings } = facts;
  return servicesAmong(facts.cluster.podsOn(node.name)).flatMap((key) => {
    const service = facts.service(key);
    const unready = service.live.filter(
      (pod) =>
        pod.nodeName === node.name &&
        !pod.ready &&
        nowMs < pod.createdAtMs + settings.healthTimeoutMs + startUpMs &&
        !isPassedOver(facts, service, pod),
    );
    return unready.length > 0 ? workloadFinding('WorkloadUnhealthy', key, describePods(unready)) : [];
  });
}

export function turnFinding(
  cluster: ClusterView,
  { settings, status }: Pick<ReplacementSet, 'settings' | 'status'>,
  node: Node,
): Finding | undefined {
  const holders = status.underWay.filter((one) => holdsTurn(one) && one.uid !== node.uid);
  const { draining } = limitsOf(settings, status.total);
  if (holders.length >= draining)
    return waitingForTurn(`The rollout drains ${counted(draining, 'node')} at a time.`);

  const recorded = status.underWay.flatMap(({ uid, workloads }) => (uid === node.uid ? [] : workloads));
  const keys = [...recorded.map(({ key }) => key), ...servicesAmong(cluster.podsOn(node.name))];
  const bytes = keys.reduce((sum, key) => sum + key.length + BYTES_A_SERVICE, 0);
  return recorded.length > 0 && bytes > MAX_RECORDED_BYTES
    ? waitingForTurn('The drains under way move as many services as Mortise can record.')
    : undefined;
}

function waitingForTurn(message: string): Finding {
  return { kind: 'WaitingForTurn', subject: 'parallel', message, clearsByItself: true };
}

function whyServiceWaits(
  facts: JudgeFacts,
  own: Replacement,
  node: Node,
  service: ServiceState,
): Finding | undefined {
  const { key, available, expected } = service;
  const [trial] = isGoingBack(own) ? [] : trialsOf(facts, key).open;
  if (trial) return trialFinding(trial);
  const others = facts.movers(key).filter(({ uid }) => uid !== own.uid);
  if (others.length === 0) return shortFinding(service);
  if (service.isShort && !isShortByDrains(facts, service, others)) return shortFinding(service);

  const isLeavingNode = (name = ''): boolean =>
    name === node.name ||
    facts.cluster.nodeNamed(name)?.rollout?.isDraining === true ||
    others.some((one) => one.name === name);
  const staying = available.filter(({ nodeName }) => !isLeavingNode(nodeName)).length;
  const mayShare =
    !isGoingBack(own) &&
    isProven(facts.recordOf(key), versionOfReplacement(own)) &&
    expected - staying <= halfOf(expected);
  return mayShare
    ? undefined
    : waitingForTurn(`Another drain is moving the pods of ${describeWorkload(key)}.`);
}

/** Whether each pod that is not available could be the successor of one that these drains have evicted. */
function isShortByDrains(facts: JudgeFacts, service: ServiceState, drains: readonly Replacement[]): boolean {
  const nodeNames = [...drains.map(({ name }) => name), ...service.pods.flatMap((pod) => pod.nodeName ?? [])];
  if (nodeNames.some((name) => !facts.cluster.nodeNamed(name)?.ready)) return false;

  // A drain may wait a long time for one pod, and what is created meanwhile can have any cause.
  const isSuccessor = (pod: Pod): boolean =>
    !hasLostReadiness(pod) &&
    drains.some(
      ({ drainBeganAtMs = Infinity, drainedAtMs = Infinity }) =>
        pod.createdAtMs + SECOND_MS > drainBeganAtMs &&
        pod.createdAtMs <= Math.min(drainedAtMs + RECREATION_MS, drainBeganAtMs + facts.startUpMs),
    );
  const strangers = service.live.filter(
    (pod) => !service.available.includes(pod) && !isSuccessor(pod) && !isPassedOver(facts, service, pod),
  );
  return strangers.length <= service.failing;
}

/** A pod's successor is compared with it, so it has to have shown whether it works, is down, or keeps breaking. */
function unsettledFinding(
  facts: JudgeFacts,
  own: Replacement,
  node: Node,
  service: ServiceState,
): Finding | undefined {
  const { key, available, record } = service;
  const old = podsOnOldVersion(facts, service);
  const here = old.filter(({ nodeName }) => nodeName === node.name);
  const isLast = here.length === old.length;
  if (isUnstable(facts, here) || (!isLast && isProven(record, versionOfReplacement(own)))) return undefined;

  const starting = here.filter(
    (pod) => !available.includes(pod) && !isDown(pod, facts.settings.healthTimeoutMs, facts.nowMs),
  );
  if (starting.length > 0) return workloadFinding('WorkloadUnhealthy', key, describePods(starting));
  const [recovered] = isLast ? here.filter((pod) => pod.ready && hasJustRecovered(facts, pod)) : [];
  if (!recovered) return undefined;
  const message = `Pod ${qualifiedName(recovered)} has lately restarted or lost its readiness. It is the last on the old version, so Mortise first watches whether it stays up there.`;
  return workloadFinding('WorkloadUnhealthy', key, message);
}

export interface Evictions {
  /** The pods that the drain may evict now. */
  allowed: Pod[];
  /** Why the others stay. It is empty if none does. */
  findings: Finding[];
}

/** At least half of each service stays available on a version that it is proven on, with or without a PDB. */
export function evictionsFrom(facts: JudgeFacts, own: Replacement, node: Node): Evictions {
  const pods = facts.cluster.podsOn(node.name).filter((pod) => isLive(pod) && !pod.isDaemon && !pod.isStatic);
  const services = isOverdue(facts, own, node) ? [] : servicesAtStake(facts, node, own);
  const limited = services
    .map((service) => limitOf(facts, own, node, service))
    .filter(({ staying }) => staying.length > 0);

  const staying = new Set(limited.flatMap((one) => one.staying));
  return {
    allowed: pods.filter((pod) => !staying.has(pod)),
    findings: limited.flatMap(({ findings }) => findings),
  };
}

/** The service's pods that have to stay on the node for now, and why. */
function limitOf(
  facts: JudgeFacts,
  own: Replacement,
  node: Node,
  service: ServiceState,
): { staying: Pod[]; findings: Finding[] } {
  const { key, live, available, isShort } = service;
  const onTrial = isGoingBack(own) ? [] : podsOnTrial(facts, key);
  const size = sizeOf(facts, service, onTrial);
  const isUntried =
    onTrial.length > 0 || (!isGoingBack(own) && !isProven(facts.recordOf(key), versionOfReplacement(own)));
  const limit = Math.min(halfOf(size), isUntried ? healableOf(facts, service) : Infinity);
  const serving = available.filter((pod) => !isAllowedEarlier(facts, own, pod));
  const away = size - serving.filter((pod) => !onTrial.includes(pod)).length;
  const spare = (service.replicas ?? live.length) > 1 ? serving.length - 1 : Infinity;

  // A pod that the drain leaves running would take up the room for ever.
  const isHere = isToLeave(facts, node);
  const working = inEvictionOrder(available.filter(isHere), node).slice(
    Math.max(0, Math.min(limit - away, spare)),
  );
  // In an outage, the pods that are down on the old version are what shows that the new one is not to blame.
  const isKept = (pod: Pod): boolean =>
    (isShort || (away > limit && !isDown(pod, facts.settings.healthTimeoutMs, facts.nowMs))) &&
    (pod.ready || !mayGainByLeaving(node, own));
  const down = live.filter((pod) => isHere(pod) && !available.includes(pod) && isKept(pod));
  const findings =
    onTrial.length > 0
      ? trialsOf(facts, key).open.map(trialFinding)
      : [
          shortFinding(service) ??
            (spare === 0 ? lastReplicaFinding(service) : undefined) ??
            waitingForTurn(`At most half of ${describeWorkload(key)} moves at a time.`),
        ];
  return { staying: [...working, ...down], findings };
}

function lastReplicaFinding({ key, live, available }: ServiceState): Finding {
  const others = describePods(live.filter((pod) => !available.includes(pod)));
  const message = `${describeWorkload(key)} has one Ready replica, which stays until another is Ready. ${others}`;
  return workloadFinding('LastReplica', key, message.trim());
}

/** A drain that starts again for a late pod has not waited for a turn, so it shares the half with those ahead of it. */
function isAllowedEarlier(facts: JudgeFacts, own: Replacement, pod: Pod): boolean {
  const node = facts.cluster.nodeNamed(pod.nodeName ?? '');
  if (!node?.rollout?.isDraining || node.rollout.evictable?.includes(pod.uid) === false) return false;
  const first = facts.status.underWay.find(({ uid }) => uid === node.uid || uid === own.uid);
  return first?.uid === node.uid && node.uid !== own.uid && isToLeave(facts, node)(pod);
}

/** The function tells whether a pod is on the node, and is one that a drain removes. */
export function isToLeave({ cluster, nowMs }: JudgeFacts, node: Node): (pod: Pod) => boolean {
  const keptForHooks = hookOwnersOn({ node, pods: cluster.podsOn(node.name) });
  return (pod) =>
    pod.nodeName === node.name &&
    !keptForHooks.includes(pod) &&
    decidePod(pod, { nowMs, node, deadlineMs: node.deadline?.atMs }).action !== 'stay';
}

/** A service may have grown since it was counted, so the pods that are starting or on trial count too. */
function sizeOf(facts: JudgeFacts, service: ServiceState, onTrial: readonly Pod[]): number {
  const { live, expected, replicas = Infinity } = service;
  const isOnReadyNode = ({ nodeName = '' }: Pod): boolean =>
    facts.cluster.nodeNamed(nodeName)?.ready === true;
  const members = live.filter(
    (pod) =>
      onTrial.includes(pod) ||
      ((isOnReadyNode(pod) || awaitsScheduler(pod)) &&
        !isDown(pod, facts.settings.healthTimeoutMs, facts.nowMs) &&
        !isPassedOver(facts, service, pod)),
  );
  // An evicted pod may have no successor yet.
  const exiting = service.pods.filter(
    (pod) => pod.deletion && !isFinished(pod) && !hasReplicaSet(pod) && isOnReadyNode(pod),
  );
  return Math.min(replicas, Math.max(expected, members.length + exiting.length));
}

/** How many of a service's pods may be away, or on a version that is not proven, at one time. */
function halfOf(size: number): number {
  return Math.max(1, Math.floor(size / 2));
}

/** A PDB refuses to give up even a failing pod once too few are healthy, so no more go on trial than a halt could evict again. */
// https://kubernetes.io/docs/tasks/run-application/configure-pdb/#unhealthy-pod-eviction-policy
function healableOf({ cluster }: JudgeFacts, { available: [pod], expected }: ServiceState): number {
  const limits = (pod ? cluster.pdbsOf(pod) : [])
    .filter(({ unhealthyPodEvictionPolicy }) => unhealthyPodEvictionPolicy !== 'AlwaysAllow')
    .map(({ expectedPods, desiredHealthy }) => Math.min(expected, expectedPods - desiredHealthy));
  return Math.max(1, Math.min(...limits));
}

/** A pod that was allowed before may have been evicted already, so it stays first. A protected one would only take up the room. */
function inEvictionOrder(pods: readonly Pod[], { rollout }: Node): Pod[] {
  const rankOf = (pod: Pod): number =>
    Number(!rollout?.evictable?.includes(pod.uid)) * 2 +
    Number(pod.isUnsafeToEvict === true || ['indefinite', 'timed'].includes(protectionOf(pod).kind));
  return pods.toSorted((a, b) => rankOf(a) - rankOf(b) || byText(a.name, b.name));
}
