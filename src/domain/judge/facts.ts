// What the judge is given: the cluster, the record and the time. The rules are in the files beside this one.
import type { Replacement, RolloutStatus, ServiceRecord } from '../api/node-rollout.js';
import type { Finding } from '../blockers/blocker.js';
import type { Node, Pod, PodWarning } from '../kubernetes/objects.js';
import { MINUTE_MS, SECOND_MS } from '../primitives/time.js';
import { holdsTurn, type ReplacementSet, type ReplacementSettings } from '../replacement/replacement.js';
import {
  type ClusterView,
  describeShortage,
  expectedOf,
  workloadFinding,
  type WorkloadState,
  workloadStateOf,
} from './workload.js';

/** A node on a new version. A version is what one group or pool launches, and is named after that group or pool. */
export interface NewNode {
  node: Node;
  version: string;
  /** The node only receives pods from nodes that have no replacement, so its own health and its earlier pods are not judged. */
  isOnlyDestination?: boolean;
}

/** A reason to halt. `reason` is that of the `Halted` condition. */
export interface Harm {
  reason: string;
  message: string;
  /** The keys of the workloads that suffer. */
  workloads?: string[];
  /** The version that they suffer on, if that is known. */
  version?: string;
  /** The pods that show it. Their Events are quoted, since going back deletes the pods. */
  pods?: Pod[];
}

export interface ServiceState extends WorkloadState {
  /** The record is absent if the service has not been seen on an old node. */
  record?: ServiceRecord;
  expected: number;
  /** How many of its pods may be down with no version to blame. */
  failing: number;
  isShort: boolean;
}

/** One moment of a set of replacements. It remembers what it has worked out, so make a new one whenever anything changes. */
export class JudgeFacts {
  readonly settings: ReplacementSettings;
  readonly status: RolloutStatus;
  readonly nowMs: number;
  /** By UID, the last warning of those pods that are slow to start. It is empty unless they have been read. */
  readonly warnings = new Map<string, PodWarning>();
  private readonly services = new Map<string, ServiceState>();
  private records: Map<string, ServiceRecord> | undefined;

  /** `newNodes` is by name. `oldNodes` are those that the new ones are compared with. */
  constructor(
    readonly cluster: ClusterView,
    { settings, status }: ReplacementSet,
    readonly newNodes: ReadonlyMap<string, NewNode>,
    readonly oldNodes: readonly Node[],
  ) {
    this.settings = settings;
    this.status = status;
    this.nowMs = cluster.nowMs;
  }

  /** Failures in a pod's or a node's first moments are part of starting up. */
  get startUpMs(): number {
    return Math.min(2 * MINUTE_MS, this.settings.healthTimeoutMs / 5);
  }

  /** Trouble that is older than this is forgotten. */
  get memoryMs(): number {
    return Math.max(this.settings.soakMs, this.settings.healthTimeoutMs);
  }

  /** Returns undefined unless the pod is on a new version. */
  versionOf({ nodeName = '', createdAtMs }: Pod): string | undefined {
    const found = this.newNodes.get(nodeName);
    const wasThere =
      found?.isOnlyDestination && createdAtMs + SECOND_MS <= (this.status.plannedAtMs ?? Infinity);
    return wasThere ? undefined : found?.version;
  }

  recordOf(key: string): ServiceRecord | undefined {
    this.records ??= new Map(this.status.services?.map((record) => [record.key, record]));
    return this.records.get(key);
  }

  /** The replacements that are moving the service's pods just now. */
  movers(key: string): Replacement[] {
    return this.status.underWay.filter(
      (one) => holdsTurn(one) && one.workloads.some((workload) => workload.key === key),
    );
  }

  /** Whether a halt has to see the service whole again, because it was harmed or its pods have been moved back. */
  isHealing(key: string): boolean {
    const { workloads = [], moved = [] } = this.status.healing ?? {};
    return workloads.includes(key) || moved.includes(key);
  }

  service(key: string): ServiceState {
    const known = this.services.get(key);
    if (known) return known;

    const workload = workloadStateOf(this.cluster, key);
    // The record of services is bounded, so a drain keeps its own counts too.
    const ofDrain = this.status.underWay
      .find(({ workloads }) => workloads.some((one) => one.key === key))
      ?.workloads.find((one) => one.key === key);
    const stored = this.recordOf(key);
    const record = stored?.ready === undefined && ofDrain ? { ...stored, ...fromDrain(ofDrain) } : stored;
    const isEvicted = this.movers(key).length > 0 || this.isHealing(key);
    const expected = expectedOf(workload, record?.ready ?? 0, isEvicted);
    const service = Object.assign(workload, {
      record: record?.ready === undefined ? undefined : record,
      expected,
      failing: stillFailing(workload, record),
      isShort: workload.available.length < expected,
    });
    this.services.set(key, service);
    return service;
  }
}

/** Once any of the pods that were down has recovered, whatever ailed them has passed. */
function stillFailing({ live, available }: WorkloadState, record: ServiceRecord | undefined): number {
  const { ready = 0, failing = 0 } = record ?? {};
  return available.length > ready && live.length - available.length < failing ? 0 : failing;
}

/** A deadline that the rollout has not set itself is a user's word that the node has to go. */
export function isForced({ deadline, rollout }: Node): boolean {
  return deadline !== undefined && deadline.text !== rollout?.deadline;
}

function fromDrain({ key, ready, wasFailing }: Replacement['workloads'][number]): ServiceRecord {
  return { key, ready, failing: Number(wasFailing) };
}

export function shortFinding(service: ServiceState, when = 'before the rollout'): Finding | undefined {
  const message = describeShortage(service, service.expected, when);
  return message === undefined ? undefined : workloadFinding('WorkloadUnhealthy', service.key, message);
}

/** A kubelet that restarts is not Ready for a moment, which does not make its node dead. */
export function isDead({ ready, readyChangedAtMs = 0 }: Node, { startUpMs, nowMs }: JudgeFacts): boolean {
  return !ready && nowMs >= readyChangedAtMs + startUpMs / 2;
}
