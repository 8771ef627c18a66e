// Whether the workloads that left an old node are healthy. A Ready Node says little: an image can boot and crash its pods.
import type { Replacement } from '../api/node-rollout.js';
import { isJobPod, isLive, type Pod, qualifiedName, workloadKeyOf } from '../kubernetes/objects.js';
import type { Finding } from '../lifecycle/blocker.js';
import { isRecreated } from '../placement/drains.js';
import { counted, quoted } from '../primitives/text.js';
import { MINUTE_MS, SECOND_MS } from '../primitives/time.js';
import type { Workload } from '../termination/recovery.js';

/** A pod may restart once or twice while it waits for something that it needs. */
const CRASH_LOOP_RESTARTS = 3;

/** A pod that has restarted counts as healthy only once it has stayed up this long. */
const SETTLES_MS = MINUTE_MS;

/** The kubelet forgets a container's backoff after this long without a crash. */
// https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle/#container-restarts
const CRASH_REMEMBERED_MS = 10 * MINUTE_MS;

const MAX_NAMED_PODS = 3;

type Baseline = Replacement['workloads'][number];

export interface HealthFacts {
  workloadOf: (key: string) => Workload;
  /** Whether this rollout has added the node. */
  isNewNode: (nodeName: string | undefined) => boolean;
  timeoutMs: number;
  nowMs: number;
}

export interface Harm {
  reason: string;
  message: string;
}

export interface Health {
  /** The rollout has to halt. */
  harm?: Harm;
  /** What is not healthy yet. */
  findings: Finding[];
}

function hasRestartedSince({ restarts }: Pod, sinceMs: number): boolean {
  return restarts !== undefined && restarts.lastAtMs >= sinceMs;
}

function isSteady(pod: Pod, nowMs: number): boolean {
  return pod.ready && !hasRestartedSince(pod, nowMs - CRASH_REMEMBERED_MS);
}

/** Jobs and bare pods are left out, since nothing has to run in their place. */
export function isService(pod: Pod): boolean {
  return isRecreated(pod) && !isJobPod(pod);
}

/** How the workloads of an old node's pods stand. `others` are the drains under way, which have lowered some counts. */
export function baselinesOf(
  pods: readonly Pod[],
  others: readonly Replacement[],
  { workloadOf, isNewNode, nowMs }: HealthFacts,
): Baseline[] {
  const keys = new Set(pods.filter(isService).flatMap((pod) => workloadKeyOf(pod) ?? []));
  const here = new Set(pods.map(({ uid }) => uid));
  const earlier = new Map(others.flatMap(({ workloads }) => workloads.map((one) => [one.key, one] as const)));

  return [...keys].map((key) => {
    const live = workloadOf(key).pods.filter(isLive);
    // Trouble on a new node is what we are looking for, so it is no excuse.
    const failing = live.filter((pod) => !isNewNode(pod.nodeName) && !isSteady(pod, nowMs));
    const ready = live.filter((pod) => pod.ready && !failing.includes(pod)).length;
    // A large workload nearly always has some pod that is starting, which must not excuse the rest.
    const wasFailing =
      failing.some((pod) => here.has(pod.uid)) || failing.length * 2 >= Math.max(1, live.length);
    return {
      key,
      ready: Math.max(ready, earlier.get(key)?.ready ?? 0),
      wasFailing: earlier.get(key)?.wasFailing ?? wasFailing,
    };
  });
}

/** A new node's DaemonSet pods count if the same DaemonSet runs well on the old node. */
export function judgeDaemons(
  onNewNode: readonly Pod[],
  onOldNode: readonly Pod[],
  { healthyAtMs }: Replacement,
  facts: HealthFacts,
): Health {
  const steady = new Set(
    onOldNode.filter((pod) => pod.isDaemon && isSteady(pod, facts.nowMs)).map(workloadKeyOf),
  );
  return judgePods(
    onNewNode.filter((pod) => pod.isDaemon && isLive(pod) && steady.has(workloadKeyOf(pod))),
    healthyAtMs,
    facts,
  );
}

/** Whether a pod that is judged runs where the canary is to be tried. Otherwise its health proves nothing. */
export function isTried(
  { workloads }: Replacement,
  isOnTrial: (nodeName: string) => boolean,
  { workloadOf }: HealthFacts,
): boolean {
  return workloads.some(
    ({ key, wasFailing }) =>
      !wasFailing && workloadOf(key).pods.some((pod) => isLive(pod) && isOnTrial(pod.nodeName ?? '')),
  );
}

export function judgeWorkloads(replacement: Replacement, facts: HealthFacts): Health {
  return combined(replacement.workloads.map((baseline) => judgeWorkload(baseline, replacement, facts)));
}

export function combined(all: readonly Health[]): Health {
  const harms = all.flatMap(({ harm }) => harm ?? []);
  const [first] = harms;
  const message = harms
    .slice(0, MAX_NAMED_PODS)
    .map((harm) => harm.message)
    .join(' ');
  return {
    harm: first && { reason: first.reason, message },
    findings: all.flatMap(({ findings }) => findings),
  };
}

function judgeWorkload(
  { key, ready: before, wasFailing }: Baseline,
  replacement: Replacement,
  facts: HealthFacts,
): Health {
  const { drainBeganAtMs = Infinity, drainedAtMs = Infinity, healthyAtMs } = replacement;
  const { workloadOf, isNewNode, timeoutMs, nowMs } = facts;
  const { pods, replicas } = workloadOf(key);
  const live = pods.filter(isLive);

  // A pod that has moved counts wherever it landed, since its node need not be one that the rollout has added.
  const hasMoved = ({ createdAtMs }: Pod): boolean => createdAtMs + SECOND_MS > drainBeganAtMs;
  const judged = live.filter(
    (pod) => pod.nodeName !== undefined && (isNewNode(pod.nodeName) || hasMoved(pod)),
  );
  const ofPods = judgePods(wasFailing ? [] : judged, healthyAtMs, facts);
  if (ofPods.harm) return ofPods;

  // Where the size is not known, missing pods are taken for a scale-down only once they have had time to come.
  const isOverdue = nowMs >= drainedAtMs + timeoutMs;
  const expected = Math.min(before, replicas ?? (isOverdue ? live.length : Infinity));
  const ready = live.filter((pod) => pod.ready).length;
  if (ready >= expected) return ofPods;

  const unready = live.filter((pod) => !pod.ready);
  const evidence = unready.length > 0 ? describePods(unready) : 'Its controller has created no other pod.';
  const message = `${describeWorkload(key)} has ${ready} Ready of the ${expected} that it had before ${replacement.name} was drained. ${evidence}`;

  // A PDB keeps a drain from ending if the pods that have left do not start, so each has a clock of its own.
  const isStuck = unready.some((pod) => hasMoved(pod) && nowMs >= unreadySinceMs(pod) + timeoutMs);
  // Once it has been healthy, a missing pod may be one that a deploy has deleted just now.
  const isShortForGood = isOverdue && healthyAtMs === undefined;
  return {
    harm: isStuck || isShortForGood ? { reason: 'WorkloadUnhealthy', message } : undefined,
    findings: [unhealthyFinding(key, message)],
  };
}

/** Judges pods that are on new nodes. Once they have been seen healthy, as in a soak, a single crash is harm. */
function judgePods(
  pods: readonly Pod[],
  healthyAtMs: number | undefined,
  { timeoutMs, nowMs }: HealthFacts,
): Health {
  const crashing = pods.filter(
    (pod) =>
      hasRestartedSince(pod, healthyAtMs ?? Infinity) ||
      ((pod.restarts?.count ?? 0) >= CRASH_LOOP_RESTARTS &&
        hasRestartedSince(pod, nowMs - (pod.ready ? SETTLES_MS : CRASH_REMEMBERED_MS))),
  );
  const stuck = pods.filter((pod) => !pod.ready && nowMs >= unreadySinceMs(pod) + timeoutMs);
  const findings = pods
    .filter((pod) => !pod.ready || hasRestartedSince(pod, nowMs - SETTLES_MS))
    .map((pod) => unhealthyFinding(workloadKeyOf(pod) ?? '', describePods([pod])));

  if (crashing.length > 0)
    return { harm: { reason: 'PodsCrashing', message: describePods(crashing) }, findings };
  return {
    harm: stuck.length > 0 ? { reason: 'WorkloadUnhealthy', message: describePods(stuck) } : undefined,
    findings,
  };
}

function unreadySinceMs({ readySinceMs = 0, createdAtMs }: Pod): number {
  return Math.max(readySinceMs, createdAtMs);
}

function describeWorkload(key: string): string {
  const [namespace = '', kind = '', name = ''] = key.split('/');
  return `${kind} ${namespace}/${name}`;
}

function describePods(pods: readonly Pod[]): string {
  const sentences = pods.slice(0, MAX_NAMED_PODS).map((pod) => {
    const { nodeName, restarts, unschedulable, containerState } = pod;
    if (unschedulable)
      return `Pod ${qualifiedName(pod)} cannot be scheduled (${quoted(unschedulable, 200)}).`;
    const state = restarts ? `has restarted ${counted(restarts.count, 'time')}` : 'is not Ready';
    return `Pod ${qualifiedName(pod)}${nodeName ? ` on ${nodeName}` : ''} ${state}${containerState ? ` (${containerState})` : ''}.`;
  });
  return (
    sentences.join(' ') + (pods.length > MAX_NAMED_PODS ? ` So do ${pods.length - MAX_NAMED_PODS} more.` : '')
  );
}

export function unhealthyFinding(key: string, message: string): Finding {
  const [namespace = '', kind = '', name = ''] = key.split('/');
  return {
    kind: 'WorkloadUnhealthy',
    subject: `${kind.toLowerCase()}/${namespace}/${name}`,
    message,
    clearsByItself: true,
  };
}
