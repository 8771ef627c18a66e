// Rule 5: a halt heals. The harmed pods go back to the old version, from whichever new node they are on.
import type { RolloutStatus, ServiceRecord } from '../api/node-rollout.js';
import type { Finding } from '../blockers/blocker.js';
import { isFinished, type Pod, tolerates } from '../kubernetes/objects.js';
import { describePods, isDown, isService } from '../kubernetes/pod-health.js';
import { ROLLOUT_MARK } from '../names/names.js';
import { isLeaving, neverManaged } from '../ownership/owner.js';
import { byText } from '../primitives/text.js';
import { SECOND_MS } from '../primitives/time.js';
import { replacementWith } from '../replacement/record.js';
import { hasBegunToDrain } from '../replacement/replacement.js';
import { baselineOf, bounded, podsOnOldVersion } from './baselines.js';
import { type JudgeFacts, type NewNode, type ServiceState, shortFinding } from './facts.js';
import { badConditionOf } from './harm.js';
import { isPassedOver, podsOnTrial } from './trials.js';
import { workloadsOnNewNodes } from './watch.js';
import { describeWorkload, servicesAmong, workloadFinding } from './workload.js';

/** These halts come after pods may have run on the new version. */
export const HARMS = ['PodsCrashing', 'WorkloadUnhealthy', 'NodeNotReady', 'NetworkBroken'];

/** The scheduler may place a pod or two before it sees a taint. Each wait after that is longer, in case the pod is tied to its node. */
const SCHEDULER_LAG_MS = 5 * SECOND_MS;

/** A pod that still comes back after this many health timeouts is tied to its node. */
const TIMEOUTS_OF_TRYING = 3;

const SHARE_AT_A_TIME = 0.1;

export interface Healing {
  /** The pods to evict now. */
  evictions: Pod[];
  /** What is not healed yet. It is empty once everything is. */
  findings: Finding[];
}

export function needsHealing({ halt, healing, hasDrained = false }: RolloutStatus): boolean {
  // A change of the target can cut a trial short, and its pods may have been failing.
  const mayHaveHarmed =
    halt !== undefined && (HARMS.includes(halt.reason) || (halt.reason === 'TargetChanged' && hasDrained));
  return mayHaveHarmed && healing?.endedAtMs === undefined;
}

/** The nodes that pods have to keep away from meanwhile. Of those that Mortise did not launch, only the harmed versions count. */
export function suspectNodes(facts: JudgeFacts): NewNode[] {
  const harmed = (facts.status.healing?.workloads ?? []).flatMap((key) => facts.service(key).live);
  const versions = new Set(harmed.map((pod) => facts.versionOf(pod)));
  return [...facts.newNodes.values()].filter(
    ({ node, version, isOnlyDestination }) =>
      !isLeaving(node) &&
      !node.released &&
      !neverManaged(node) &&
      (!isOnlyDestination || versions.has(version)),
  );
}

/** A service that is still on trial goes back too, since its turn to fail may only be later. */
export function planHealing(facts: JudgeFacts): Healing {
  const { workloads: harmed = [], moved = [] } = facts.status.healing ?? {};
  const stranded = (facts.status.services ?? [])
    .map(({ key }) => key)
    .filter((key) => isStranded(facts, key));
  const plans = [...new Set([...harmed, ...moved, ...stranded, ...workloadsOnNewNodes(facts)])].map((key) =>
    healService(facts, facts.service(key), harmed.includes(key)),
  );
  return {
    evictions: plans.flatMap(({ evictions }) => evictions),
    findings: plans.flatMap(({ findings }) => findings),
  };
}

/** Whether the service lacks a pod that is on no new node. */
function isStranded(facts: JudgeFacts, key: string): boolean {
  const { status } = facts;
  const { live, pods } = facts.service(key);
  // A bad node's kubelet evicts pods by itself, and their successors may have no node to go to.
  if (status.halt?.reason === 'NodeNotReady' && live.some(({ nodeName }) => nodeName === undefined))
    return true;
  // An evicted pod never finishes exiting if its machine dies, and a StatefulSet starts no other until it has.
  const isDrained = (name = ''): boolean =>
    status.underWay.some((one) => one.name === name && hasBegunToDrain(one));
  return pods.some((pod) => pod.deletion && !isFinished(pod) && isDrained(pod.nodeName));
}

function isSinceHalt({ status }: JudgeFacts, { createdAtMs }: Pod): boolean {
  return createdAtMs + SECOND_MS > (status.halt?.atMs ?? 0);
}

/** A pod that has landed on a new node since the healing began would only come back again, unless a taint should have kept it off. */
function movableAtMs({ status, cluster, settings: { healthTimeoutMs } }: JudgeFacts, pod: Pod): number {
  const lateMs = pod.createdAtMs - (status.healing?.sinceMs ?? Infinity);
  if (lateMs <= SCHEDULER_LAG_MS) return 0;
  const taint = cluster.nodeNamed(pod.nodeName ?? '')?.taints.find(({ key }) => key === ROLLOUT_MARK);
  const isKeptOff =
    taint?.effect === 'NoSchedule' && !pod.tolerations.some((toleration) => tolerates(toleration, taint));
  if (!isKeptOff || lateMs > TIMEOUTS_OF_TRYING * healthTimeoutMs) return Infinity;
  // The next try has to come before healing would be given up.
  return pod.createdAtMs + Math.min(lateMs, healthTimeoutMs / 2);
}

function healService(facts: JudgeFacts, service: ServiceState, isNamed: boolean): Healing {
  const { key, live, available, isShort, record } = service;
  const onNew = live.filter((pod) => isService(pod) && facts.versionOf(pod) !== undefined);
  // A deploy's pod that was passed over may be failing for the same reason as the harmed ones.
  const wasFailing = (pod: Pod): boolean => service.failing > 0 && isPassedOver(facts, service, pod);
  const failing = onNew.filter(
    (pod) => !available.includes(pod) && (isNamed || (!pod.ready && !wasFailing(pod))),
  );
  const isOnBadNode = ({ nodeName = '' }: Pod): boolean => {
    const node = facts.cluster.nodeNamed(nodeName);
    return node !== undefined && badConditionOf(node) !== undefined;
  };
  // The drain that removes a new node starts such a pod's successor first.
  const isSurgedLater = ({ nodeName = '' }: Pod): boolean => {
    const node = facts.cluster.nodeNamed(nodeName);
    return (
      service.wantsSurge === true && node !== undefined && replacementWith(facts.status, node) !== undefined
    );
  };
  const worksOnOld = record !== undefined || podsOnOldVersion(facts, service).some(({ ready }) => ready);
  const onTrial = (worksOnOld ? podsOnTrial(facts, key) : []).filter((pod) => !isSurgedLater(pod));
  const atRisk = onNew.filter(
    (pod) => pod.ready && !failing.includes(pod) && (isNamed || onTrial.includes(pod) || isOnBadNode(pod)),
  );

  const isMovable = (pod: Pod): boolean => facts.nowMs >= movableAtMs(facts, pod);
  // Available pods go a few at a time, and only while the service is whole.
  const isMoving = service.pods.some((pod) =>
    pod.deletion
      ? !isFinished(pod)
      : live.includes(pod) && !available.includes(pod) && isSinceHalt(facts, pod),
  );
  const next =
    isShort || isMoving || failing.some(isMovable)
      ? []
      : atRisk
          .filter(isMovable)
          .sort((a, b) => byText(a.name, b.name))
          .slice(0, Math.ceil(live.length * SHARE_AT_A_TIME));
  const left = [...failing, ...atRisk.filter((pod) => isNamed || movableAtMs(facts, pod) < Infinity)];
  const evidence = failing.length > 0 ? ` ${describePods(failing)}` : '';
  const finding =
    left.length > 0
      ? workloadFinding(
          'WorkloadUnhealthy',
          key,
          `${describeWorkload(key)} has pods on the new version.${evidence}`,
        )
      : (facts.isHealing(key) || isStranded(facts, key)) && shortFinding(service);
  return { evictions: [...failing.filter(isMovable), ...next], findings: finding ? [finding] : [] };
}

/** The status with what has to be known of these pods' services once the pods have been evicted. */
export function withEvictionsNoted(facts: JudgeFacts, pods: readonly Pod[]): RolloutStatus {
  const { status } = facts;
  if (!status.healing) return status;
  // Without a count, a drain would not see that the service is short.
  const keys = servicesAmong(pods);
  const uncounted = keys.filter((key) => !facts.service(key).record);
  const others = (status.services ?? []).filter(({ key }) => !uncounted.includes(key));
  const services = bounded(facts, [...others, ...uncounted.map((key) => baselineOf(facts, key))]);
  const isMoved = ({ key }: ServiceRecord): boolean =>
    status.healing?.moved?.includes(key) === true || keys.includes(key);
  const moved = services.filter(isMoved).map(({ key }) => key);
  return { ...status, services, healing: { ...status.healing, moved } };
}

/** Pods that cannot be evicted are given up on sooner, unless others are still starting on the old version. */
export function healingTimeoutMs(facts: JudgeFacts, isBlocked: boolean): number {
  const isRecovering = ({ live, available }: ServiceState): boolean =>
    live.some((pod) => !available.includes(pod) && facts.versionOf(pod) === undefined);
  const harmed = (facts.status.healing?.workloads ?? []).map((key) => facts.service(key));
  const isStarting = (pod: Pod): boolean =>
    pod.nodeName !== undefined &&
    !pod.ready &&
    facts.versionOf(pod) === undefined &&
    !isDown(pod, facts.settings.healthTimeoutMs, facts.nowMs);
  // A pod that was placed late gets its own time to start.
  const moved = (facts.status.healing?.moved ?? []).map((key) => facts.service(key));
  if ([...harmed, ...moved].some(({ live }) => live.some(isStarting)))
    return 2 * facts.settings.healthTimeoutMs;
  return isBlocked && !harmed.some(isRecovering) ? facts.startUpMs : facts.settings.healthTimeoutMs;
}
