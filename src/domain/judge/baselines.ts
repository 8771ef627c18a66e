// How each service stood on the old version, which is what its pods on the new one are compared with.
import type { Replacement, RolloutStatus, ServiceRecord } from '../api/node-rollout.js';
import type { Node, Pod } from '../kubernetes/objects.js';
import { isDown } from '../kubernetes/pod-health.js';
import { withReplacement } from '../replacement/replacement.js';
import { isUnstable } from './breaks.js';
import { isForced, type JudgeFacts, type ServiceState } from './facts.js';
import { servicesAmong } from './workload.js';

/** A pool keeps its record in an annotation, and an object's annotations may come to 256 KiB in all. */
const MAX_SERVICES_BYTES = 50_000;

/** A deploy that is under way has two. */
const MAX_REVISIONS = 2;

type Baseline = ServiceRecord & { ready: number };

/** The service's pods on healthy nodes that are not on a new version. */
export function podsOnOldVersion(facts: JudgeFacts, { live }: ServiceState): Pod[] {
  return live.filter(
    (pod) => facts.versionOf(pod) === undefined && facts.cluster.nodeNamed(pod.nodeName ?? '')?.ready,
  );
}

/**
 * The count falls only by a scale-down, so that a service which one drain has hurt is not taken for whole by the next.
 * With `isAccepted`, as for a node that is forced, whatever is wrong now becomes the new normal.
 */
export function baselineOf(facts: JudgeFacts, key: string, isAccepted = false): Baseline {
  const service = facts.service(key);
  const { available, expected, record, failing, isShort } = service;
  const old = podsOnOldVersion(facts, service);
  const working = old.filter((pod) => available.includes(pod));
  const down = old.filter((pod) =>
    isAccepted
      ? !working.includes(pod)
      : !isShort && isDown(pod, facts.settings.healthTimeoutMs, facts.nowMs),
  );
  const revisions = new Set([...working.map(({ revision = '' }) => revision), ...(record?.revisions ?? [])]);
  return {
    ...facts.recordOf(key),
    key,
    ready: Math.max(available.length, isAccepted ? 0 : expected),
    failing: Math.max(down.length, failing) || undefined,
    wasUnstable: (old.length > 0 ? isUnstable(facts, old) : record?.wasUnstable) || undefined,
    revisions: [...revisions].slice(0, MAX_REVISIONS),
  };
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
    baselineOf(facts, key, node !== undefined && isForced(node)),
  );
  return {
    ...withServicesMoved(facts, { uid, workloads: [] }, baselines, { ...change, blockers: [] }),
    hasDrained: true,
  };
}

/** The status once these services are among those that a drain moves. */
export function withServicesMoved(
  facts: JudgeFacts,
  { uid, workloads }: Pick<Replacement, 'uid' | 'workloads'>,
  baselines: readonly Baseline[],
  change: Partial<Replacement>,
): RolloutStatus {
  const others = (facts.status.services ?? []).filter(({ key }) => !baselines.some((one) => one.key === key));
  const added = baselines.map(({ key, ready, failing = 0 }) => ({ key, ready, wasFailing: failing > 0 }));
  return {
    ...withReplacement(facts.status, uid, { ...change, workloads: [...workloads, ...added] }),
    // A service that no longer fits is recorded again at its own next drain.
    services: bounded(facts, [...baselines, ...others]),
  };
}

/** How the services on these nodes stand before anything has been moved. */
export function baselinesOn(facts: JudgeFacts, nodes: readonly Node[]): ServiceRecord[] {
  const keys = servicesAmong(nodes.flatMap(({ name }) => facts.cluster.podsOn(name)));
  return bounded(
    facts,
    keys.map((key) => baselineOf(facts, key)),
  );
}
