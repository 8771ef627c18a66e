// What a NodeRollout keeps in its status for its report: each node that it has replaced, and how each workload fared.
import type { Replacement, RolloutStatus, WorkloadRecord } from '../api/node-rollout.js';
import { type ClusterView, workloadStateOf } from '../judge/workload.js';
import { isFinished, type Pod, workloadKeyOf } from '../kubernetes/objects.js';
import { changedAtMs, isBatch } from '../kubernetes/pod-health.js';
import { SECOND_MS } from '../primitives/time.js';

/** With these, the status stays under etcd's limit of 1.5 MiB. */
const MAX_NODES = 2500;
const MAX_WORKLOADS = 2000;

export interface Machine {
  name?: string;
  instanceId: string;
  imageId?: string;
  kubeletVersion?: string;
}

export interface ReplacedNode {
  old: Machine;
  /** Absent where Mortise has launched nothing. */
  new?: Machine;
  isReplaced: boolean;
  beganAtMs?: number;
  drainBeganAtMs?: number;
  drainedAtMs?: number;
  endedAtMs: number;
}

type Builds = NonNullable<RolloutStatus['builds']>;

/** `imageIdOf` gives an instance's image, as far as EC2 has told. */
export function replacedNodeOf(
  replacement: Replacement,
  isReplaced: boolean,
  imageIdOf: (instanceId: string) => string | undefined,
  endedAtMs: number,
): ReplacedNode {
  const { name, instanceId, kubeletVersion, newNode, newInstanceId = newNode?.instanceId } = replacement;
  const { askedAtMs: beganAtMs, drainBeganAtMs, drainedAtMs } = replacement;
  const joined = newNode?.instanceId === newInstanceId ? newNode : undefined;
  return {
    old: { name, instanceId, imageId: imageIdOf(instanceId), kubeletVersion },
    new:
      newInstanceId === undefined
        ? undefined
        : { ...joined, instanceId: newInstanceId, imageId: imageIdOf(newInstanceId) },
    ...{ isReplaced, beganAtMs, drainBeganAtMs, drainedAtMs, endedAtMs },
  };
}

/**
 * Every write of the status carries every node, so each is one short line. Its fields are apart by spaces, its times are
 * seconds, and it gives an image and a kubelet by their place in `builds`.
 */
export function withNodeRecorded(status: RolloutStatus, node: ReplacedNode): RolloutStatus {
  const { nodeLog = [] } = status;
  if (nodeLog.length >= MAX_NODES) return status;
  const builds = [...(status.builds ?? [])];
  function fieldsOf(machine: Machine | undefined): (string | number | undefined)[] {
    if (!machine) return ['', '', ''];
    const { name, instanceId, imageId, kubeletVersion } = machine;
    const index = builds.findIndex((one) => one.imageId === imageId && one.kubeletVersion === kubeletVersion);
    return [name, instanceId, index >= 0 ? index : builds.push({ imageId, kubeletVersion }) - 1];
  }
  const secondsOf = (atMs: number | undefined): number | undefined => atMs && Math.floor(atMs / SECOND_MS);
  const times = [node.beganAtMs, node.drainBeganAtMs, node.drainedAtMs, node.endedAtMs].map(secondsOf);
  const line = [Number(node.isReplaced), ...fieldsOf(node.old), ...fieldsOf(node.new), ...times].join(' ');
  return { ...status, builds, nodeLog: [...nodeLog, line] };
}

export function recordedNodes({ nodeLog = [], builds = [] }: RolloutStatus): ReplacedNode[] {
  return nodeLog.map((line) => {
    const [isReplaced, ...fields] = line.split(' ').map((field) => field || undefined);
    const [beganAtMs, drainBeganAtMs, drainedAtMs, endedAtMs = 0] = fields
      .slice(6)
      .map((seconds) => (seconds === undefined ? undefined : Number(seconds) * SECOND_MS));
    const [old, fresh] = [machineOf(fields.slice(0, 3), builds), machineOf(fields.slice(3, 6), builds)];
    return {
      old,
      new: fresh.instanceId ? fresh : undefined,
      isReplaced: isReplaced === '1',
      beganAtMs,
      drainBeganAtMs,
      drainedAtMs,
      endedAtMs,
    };
  });
}

function machineOf([name, instanceId = '', build]: (string | undefined)[], builds: Builds): Machine {
  return { name, instanceId, ...builds[Number(build)] };
}

/** Counts evictions that the API server has accepted. `readyOf` leaves the evicted pods out. */
export function withEvictions(
  status: RolloutStatus,
  evicted: readonly Pod[],
  readyOf: (key: string) => number,
  nowMs: number,
): RolloutStatus {
  const records = new Map(status.workloadLog?.map((record) => [record.key, record]));
  for (const pod of evicted.filter(({ isDaemon }) => !isDaemon)) {
    const key = workloadKeyOf(pod) ?? `${pod.namespace}/Pod/${pod.name}`;
    const before = records.get(key);
    if (!before && records.size >= MAX_WORKLOADS) continue;
    const { evictions = 0, fewestReady = Infinity, unavailableMs = 0, downSinceMs } = before ?? {};
    const ready = readyOf(key);
    const isDown = ready === 0 && pod.controller !== undefined && !isBatch(pod) && !pod.endsWithNode;
    records.set(key, {
      key,
      evictions: evictions + 1,
      lastEvictedAtMs: nowMs,
      fewestReady: Math.min(fewestReady, ready),
      unavailableMs,
      downSinceMs: downSinceMs ?? (isDown ? nowMs : undefined),
    });
  }
  return records.size > 0 ? { ...status, workloadLog: [...records.values()] } : status;
}

/** Follows the services that are being moved, have been harmed, or are down. It returns the same status if nothing has changed. */
export function withAvailability(status: RolloutStatus, cluster: ClusterView): RolloutStatus {
  const { workloadLog = [], underWay, healing } = status;
  const followed = new Set([
    ...underWay.flatMap(({ workloads }) => workloads.map(({ key }) => key)),
    ...(healing?.workloads ?? []),
    ...(healing?.moved ?? []),
  ]);
  const unrecorded = (healing?.workloads ?? [])
    .filter((key) => !workloadLog.some((record) => record.key === key))
    .map((key) => ({ key, evictions: 0, fewestReady: Infinity, unavailableMs: 0 }));
  const after = [...workloadLog, ...unrecorded].map((record: WorkloadRecord) =>
    followed.has(record.key) || record.downSinceMs !== undefined ? sampled(record, cluster) : record,
  );
  return after.every((record, index) => record === workloadLog[index])
    ? status
    : { ...status, workloadLog: after };
}

function sampled(record: WorkloadRecord, cluster: ClusterView): WorkloadRecord {
  const { nowMs, nodeNamed } = cluster;
  const { fewestReady, unavailableMs, downSinceMs, lastEvictedAtMs = 0 } = record;
  const { live, pods, replicas } = workloadStateOf(cluster, record.key);
  const ready = live.filter((pod) => pod.ready && nodeNamed(pod.nodeName ?? '')?.ready);
  const isWanted =
    (replicas ??
      pods.filter((pod) => !isFinished(pod)).length + Number(nowMs < lastEvictedAtMs + 10 * SECOND_MS)) > 0;
  if (ready.length === 0 && isWanted)
    return downSinceMs === undefined ? { ...record, fewestReady: 0, downSinceMs: nowMs } : record;

  if (downSinceMs !== undefined) {
    // The watch may still show the evicted pod as Ready. A pod's own time also covers a recovery that no worker saw.
    const recovered = ready.map(changedAtMs).filter((atMs) => atMs + SECOND_MS > downSinceMs);
    if (isWanted && recovered.length === 0 && nowMs < downSinceMs + 10 * SECOND_MS) return record;
    const upAtMs = Math.min(nowMs, ...recovered.map((atMs) => atMs + SECOND_MS));
    return {
      ...record,
      unavailableMs: unavailableMs + Math.max(0, upAtMs - downSinceMs),
      downSinceMs: undefined,
    };
  }
  return ready.length < fewestReady && (isWanted || fewestReady === Infinity)
    ? { ...record, fewestReady: ready.length }
    : record;
}
