// How each service stood on the old version, which is what its pods on the new one are compared with.
import type { Replacement, RolloutStatus, ServiceRecord } from '../api/node-rollout.js';
import type { Node, Pod } from '../kubernetes/objects.js';
import { withReplacement } from '../rollout/replacement.js';
import type { JudgeFacts, ServiceState } from './facts.js';
import { keepsRestarting, unreadySinceMs } from './pods.js';
import { servicesAmong } from './workload.js';

/** A pool keeps its record in an annotation, and an object's annotations may come to 256 KiB in all. */
const MAX_SERVICES_BYTES = 50_000;

/** The service's pods on healthy nodes that are not on a new version. */
export function podsOnOldVersion(facts: JudgeFacts, { live }: ServiceState): Pod[] {
  return live.filter(
    (pod) => facts.versionOf(pod) === undefined && facts.cluster.nodeNamed(pod.nodeName ?? '')?.ready,
  );
}

/** The count never falls but by a scale-down, so that a service which one drain has hurt is not taken for whole by the next. */
export function baselineOf(facts: JudgeFacts, key: string): ServiceRecord & { ready: number } {
  const service = facts.service(key);
  const { available, expected, live, record } = service;
  const old = podsOnOldVersion(facts, service);
  const working = old.filter((pod) => available.includes(pod));
  const isWhole = !service.isShort && old.length > 0;
  return {
    ...facts.recordOf(key),
    key,
    ready: Math.max(available.length, expected),
    failing: (isWhole ? old.length - working.length : record?.failing) || undefined,
    wasUnstable: isUnstable(facts, old) || undefined,
    revision: (working[0] ?? old[0])?.revision ?? record?.revision ?? live[0]?.revision,
  };
}

/** Whether most of these pods have lately been restarting again and again, or losing their readiness. */
export function isUnstable({ nowMs, memoryMs, settings }: JudgeFacts, pods: readonly Pod[]): boolean {
  const sinceMs = nowMs - memoryMs;
  const hasFlapped = (pod: Pod): boolean =>
    unreadySinceMs(pod) >= Math.max(sinceMs, pod.createdAtMs + settings.healthTimeoutMs) &&
    (pod.restarts?.lastAtMs ?? 0) < sinceMs;
  const unstable = pods.filter((pod) => keepsRestarting(pod, sinceMs) || hasFlapped(pod));
  return unstable.length * 2 > pods.length;
}

/** The first of the records that the status has room for. */
export function bounded({ settings }: JudgeFacts, records: readonly ServiceRecord[]): ServiceRecord[] {
  const { maxServicesBytes = MAX_SERVICES_BYTES } = settings;
  let bytes = 0;
  return records.filter((record) => (bytes += JSON.stringify(record).length + 1) <= maxServicesBytes);
}

/** The status once a drain of `node` has its turn, with how the node's services stand just before it. */
export function withDrainBegun(
  facts: JudgeFacts,
  { uid }: Replacement,
  node: Node | undefined,
  change: Partial<Replacement>,
): RolloutStatus {
  const baselines = servicesAmong(facts.cluster.podsOn(node?.name ?? '')).map((key) =>
    baselineOf(facts, key),
  );
  const others = (facts.status.services ?? []).filter(({ key }) => !baselines.some((one) => one.key === key));
  const workloads = baselines.map(({ key, ready, failing = 0 }) => ({ key, ready, wasFailing: failing > 0 }));
  return {
    ...withReplacement(facts.status, uid, { ...change, workloads, blockers: [] }),
    // A service that no longer fits is recorded again at its own next drain.
    services: bounded(facts, [...baselines, ...others]),
    hasDrained: true,
  };
}
