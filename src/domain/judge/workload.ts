// Whether a workload is short of pods. Rollouts, pools, repairs and retirements all ask this.
import type { BlockerKind, Finding } from '../blockers/blocker.js';
import { isFinished, isLive, type Node, type Pdb, type Pod, workloadKeyOf } from '../kubernetes/objects.js';
import { describePods, isAvailable, isService } from '../kubernetes/pod-health.js';
import type { Scheduling } from '../kubernetes/scheduling.js';

/** What a workload's own object says. An operator's objects are not read, so its workloads have none. */
export interface Controller {
  replicas?: number;
  minReadyMs: number;
  /** The nodes that a DaemonSet is for. */
  placement?: Pick<Scheduling, 'nodeSelector' | 'nodeTerms'>;
}

export interface Workload extends Partial<Controller> {
  /** On every node. */
  pods: readonly Pod[];
  wantsSurge?: boolean;
}

/** The cluster as the judge sees it. A workload's key is `namespace/Kind/name`. */
export interface ClusterView {
  nodeNamed: (name: string) => Node | undefined;
  podsOn: (nodeName: string) => readonly Pod[];
  workloadOf: (key: string) => Workload;
  pdbsOf: (pod: Pod) => readonly Pdb[];
  nowMs: number;
}

export interface WorkloadState extends Workload {
  key: string;
  live: readonly Pod[];
  available: readonly Pod[];
  nodeNamed: ClusterView['nodeNamed'];
}

export function workloadStateOf({ workloadOf, nodeNamed, nowMs }: ClusterView, key: string): WorkloadState {
  const { pods, replicas, minReadyMs = 0, placement, wantsSurge } = workloadOf(key);
  const live = pods.filter(isLive);
  const available = live.filter((pod) => isAvailable(pod, nodeNamed(pod.nodeName ?? ''), minReadyMs, nowMs));
  return { key, pods, replicas, minReadyMs, placement, wantsSurge, live, available, nodeNamed };
}

export function servicesAmong(pods: readonly Pod[]): string[] {
  return [...new Set(pods.filter(isService).map((pod) => workloadKeyOf(pod) ?? ''))];
}

/**
 * How many available pods the workload should have: as many as `before`, unless it now wants fewer. Where its size
 * cannot be read, a pod that went by itself is taken for a scale-down, and one that Mortise evicted is owed.
 */
export function expectedOf({ pods, replicas }: Workload, before: number, isEvicted: boolean): number {
  return Math.min(before, replicas ?? (isEvicted ? Infinity : pods.filter((pod) => !isFinished(pod)).length));
}

/** `when` completes "that it had". It is undefined unless the workload is short. */
export function describeShortage(
  workload: WorkloadState,
  expected: number,
  when: string,
): string | undefined {
  const { key, live, available, nodeNamed } = workload;
  if (available.length >= expected) return undefined;
  const unavailable = live.filter((pod) => !available.includes(pod));
  const evidence =
    unavailable.length > 0
      ? describePods(unavailable, nodeNamed)
      : 'Its controller has created no other pod.';
  return `${describeWorkload(key)} has ${available.length} Ready of the ${expected} that it had ${when}. ${evidence}`;
}

export function describeWorkload(key: string): string {
  const [namespace = '', kind = '', name = ''] = key.split('/');
  return `${kind} ${namespace}/${name}`;
}

export function subjectOfWorkload(key: string): string {
  const [namespace = '', kind = '', name = ''] = key.split('/');
  return `${kind.toLowerCase()}/${namespace}/${name}`;
}

export function workloadFinding(kind: BlockerKind, key: string, message: string): Finding {
  return { kind, subject: subjectOfWorkload(key), message, clearsByItself: true };
}
