// Rule 3: everything on the new version is watched until the rollout ends, whenever it arrived.
import type { Replacement, RolloutStatus, ServiceRecord, Trial } from '../api/node-rollout.js';
import type { Finding } from '../blockers/blocker.js';
import { isFinished, type Pod, qualifiedName, workloadKeyOf } from '../kubernetes/objects.js';
import { awaitsScheduler, changedAtMs, isBatch } from '../kubernetes/pod-health.js';
import { byText } from '../primitives/text.js';
import { SECOND_MS } from '../primitives/time.js';
import { bounded, podsOnOldVersion } from './baselines.js';
import { recordedBreaks, updatedBreaks } from './breaks.js';
import { type Harm, type JudgeFacts, type ServiceState, shortFinding } from './facts.js';
import { combined, harmToNodes, harmToService, isJudged } from './harm.js';
import { isPassedOver, NODES_KEY, trialFinding, trialsOf, workloadsOn } from './trials.js';
import { servicesAmong, workloadFinding } from './workload.js';

const MAX_LISTED = 50;

export interface Watched {
  /** What the record should say now. */
  findings: Pick<RolloutStatus, 'services' | 'trials' | 'breaks' | 'passedOver'>;
  harm?: Harm;
  /** How many pods were judged. */
  size: number;
}

export function workloadsOnNewNodes(facts: JudgeFacts): string[] {
  return [...new Set([...facts.newNodes.values()].flatMap((one) => workloadsOn(facts, one)))].sort(byText);
}

export function watch(facts: JudgeFacts): Watched {
  const keys = workloadsOnNewNodes(facts);
  const onNew = keys.map((key) => facts.service(key).live.filter((pod) => isJudged(facts, pod)));
  const live = onNew.flat();
  // The pods that are about to move are watched too, since they are what their successors are compared with.
  const leaving = servicesAmong(facts.status.underWay.flatMap(({ name }) => facts.cluster.podsOn(name)));
  const onOld = [...new Set([...keys, ...leaving])].map((key) => podsOnOldVersion(facts, facts.service(key)));
  const breaks = updatedBreaks(facts, [...onNew, ...onOld], failedPods(facts));
  const troubled = new Set([...keys, ...breaks.flatMap(({ id }) => (id.includes('/') ? id : []))]);
  const harms = [...troubled].flatMap((key) => harmToService(facts, key, breaks) ?? []);
  const harm = combined([...harms, ...[harmToNodes(facts) ?? []].flat()]);

  const trials = [NODES_KEY, ...keys].map((key) => trialsOf(facts, key));
  const proven = harm ? [] : trials.flatMap(({ passed }) => passed);
  const isOverdue = (pod: Pod): boolean => facts.nowMs >= pod.createdAtMs + facts.startUpMs;
  const passedOver = live.filter(
    (pod) =>
      !pod.ready && isOverdue(pod) && isPassedOver(facts, facts.service(workloadKeyOf(pod) ?? ''), pod),
  );
  const named = [
    ...(facts.status.passedOver ?? []),
    ...passedOver.flatMap((pod) => workloadKeyOf(pod) ?? []),
  ];
  return {
    findings: {
      services: proven.length > 0 ? withProofs(facts, proven) : facts.status.services,
      trials: orNone(trials.flatMap(({ open }) => open)),
      breaks: breaks.length > 0 ? recordedBreaks(breaks) : undefined,
      passedOver: orNone([...new Set(named)]),
    },
    harm,
    size: onOld.reduce((sum, { length }) => sum + length, live.length),
  };
}

/** A proof that does not fit is worked out again from its pod, for as long as that runs. */
function withProofs(facts: JudgeFacts, passed: readonly Trial[]): ServiceRecord[] {
  const records = new Map<string, ServiceRecord>([[NODES_KEY, { key: NODES_KEY }]]);
  for (const record of facts.status.services ?? []) records.set(record.key, record);
  for (const { key, version } of passed) {
    const record = records.get(key);
    records.set(key, { ...record, key, provenOn: [...(record?.provenOn ?? []), version] });
  }
  return bounded(facts, [...records.values()]);
}

function orNone<T>(items: T[]): T[] | undefined {
  return items.length > 0 ? items.slice(0, MAX_LISTED) : undefined;
}

/** A pod that has been evicted through the API may end as `Failed` too, and is told apart by its deletion. */
function failedPods(facts: JudgeFacts): Pod[] {
  return [...facts.newNodes.keys()]
    .flatMap((name) => facts.cluster.podsOn(name))
    .filter(
      (pod) =>
        pod.phase === 'Failed' &&
        !pod.deletion &&
        pod.controller !== undefined &&
        !isBatch(pod) &&
        isJudged(facts, pod),
    );
}

export interface Recovery {
  /** The services that are short. */
  findings: Finding[];
  /** The services that are short of a pod that has been scheduled, with no other known cause. */
  lacking: ServiceState[];
}

/** Whether the services that a drain has moved are whole again. */
export function recoveryOf(
  facts: JudgeFacts,
  { name, workloads, drainBeganAtMs = Infinity }: Replacement,
): Recovery {
  const services = workloads.map(({ key }) => facts.service(key));
  const short = services.filter(({ isShort }) => isShort);
  // A service that has grown is not short without such a pod, which a scheduler that is behind may yet put on the old node.
  const isUnplaced = (pod: Pod): boolean =>
    awaitsScheduler(pod) &&
    pod.createdAtMs + SECOND_MS > drainBeganAtMs &&
    facts.nowMs < pod.createdAtMs + 2 * facts.settings.healthTimeoutMs;
  const findingOf = (service: ServiceState): Finding | undefined => {
    const unplaced = service.live.find(isUnplaced);
    return (
      shortFinding(service, `before ${name} was drained`) ??
      (unplaced &&
        workloadFinding('WorkloadUnhealthy', service.key, `Pod ${qualifiedName(unplaced)} has no node yet.`))
    );
  };
  return {
    findings: services.flatMap((service) => findingOf(service) ?? []),
    lacking: short.filter((service) => lacksPods(facts, service)),
  };
}

/** A StatefulSet creates no pod while the last one is still exiting, or while an earlier one is not Ready. */
function lacksPods(facts: JudgeFacts, { pods, live, expected }: ServiceState): boolean {
  const placed = live.filter(({ nodeName }) => nodeName !== undefined);
  return (
    placed.length < expected &&
    !pods.some((pod) => pod.deletion && !isFinished(pod)) &&
    placed.every((pod) => pod.ready || facts.versionOf(pod) !== undefined)
  );
}

/** A pod that was never created, or never placed, has no clock of its own, so the replacement keeps one. */
export function harmOfLack(facts: JudgeFacts, replacement: Replacement): Harm | undefined {
  const { name, lackingSinceMs = Infinity } = replacement;
  const overdue = recoveryOf(facts, replacement).lacking.filter(({ available }) => {
    // A service whose pods start one after another is getting on.
    const sinceMs = available.reduce((latest, pod) => Math.max(latest, changedAtMs(pod)), lackingSinceMs);
    return facts.nowMs >= sinceMs + facts.settings.healthTimeoutMs;
  });
  return combined(
    overdue.map((service) => ({
      reason: 'WorkloadUnhealthy',
      message: shortFinding(service, `before ${name} was drained`)?.message ?? '',
      workloads: [service.key],
    })),
  );
}

/** Why a rollout that has no old node left is not complete yet. */
export function whyNotComplete(facts: JudgeFacts): Finding[] {
  const services = workloadsOnNewNodes(facts)
    .map((key) => facts.service(key))
    .filter(({ record }) => record);
  const isFailingOnNew = (service: ServiceState): boolean =>
    service.live.some(
      (pod) => !service.available.includes(pod) && isJudged(facts, pod) && !isPassedOver(facts, service, pod),
    );
  const tried = facts.status.replaced > 0 ? [NODES_KEY, ...services.map(({ key }) => key)] : [];
  return [
    ...services.filter(isFailingOnNew).flatMap((service) => shortFinding(service) ?? []),
    ...tried.flatMap((key) => trialsOf(facts, key).open).map(trialFinding),
  ];
}
