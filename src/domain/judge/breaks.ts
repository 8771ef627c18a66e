// The times at which pods lost their readiness, restarted or failed. A pod's status has only the last.
import type { Breaks } from '../api/node-rollout.js';
import { type Pod, workloadKeyOf } from '../kubernetes/objects.js';
import { changedAtMs, hasLostReadiness, unreadySinceMs } from '../kubernetes/pod-health.js';
import type { JudgeFacts } from './facts.js';

/** One break may be chance, and so may two. */
export const HARMFUL_BREAKS = 3;
const MAX_RECORDED = 40;
/** The same trouble in more of a service's pods says nothing new. */
const MAX_PODS_A_SIDE = 3;

/** A running pod's breaks are kept under its UID. A pod that has failed is replaced, so those are kept under its workload's key.
 * Each of `sides` has the pods of one workload, on the old version or on the new. */
export function updatedBreaks(
  facts: JudgeFacts,
  sides: readonly (readonly Pod[])[],
  failed: readonly Pod[],
): Breaks[] {
  const { status, nowMs, memoryMs } = facts;
  const before = new Map(status.breaks?.map(({ id, timesMs }) => [id, timesMs]));
  const ofLive = sides.flatMap((pods) =>
    mostBroken(
      pods.map((pod) => ({ id: pod.uid, timesMs: breaksOf(facts, pod, before.get(pod.uid)) })),
    ).slice(0, MAX_PODS_A_SIDE),
  );

  const failures = new Map([...before].filter(([id]) => id.includes('/')));
  for (const pod of failed) {
    const key = workloadKeyOf(pod) ?? '';
    failures.set(key, [...new Set([...(failures.get(key) ?? []), unreadySinceMs(pod)])]);
  }
  const ofFailed = [...failures].map(([id, timesMs]) => ({
    id,
    timesMs: timesMs
      .filter((atMs) => nowMs < atMs + HARMFUL_BREAKS * memoryMs)
      .sort((a, b) => a - b)
      .slice(-HARMFUL_BREAKS),
  }));
  return mostBroken([...ofFailed, ...ofLive]);
}

/** Pods that have long been breaking must not take the room of one that has only begun to. */
export function recordedBreaks(all: readonly Breaks[]): Breaks[] {
  const isFull = ({ timesMs }: Breaks): boolean => timesMs.length >= HARMFUL_BREAKS;
  return [
    ...all.filter(isFull).slice(0, MAX_RECORDED),
    ...all.filter((one) => !isFull(one)).slice(0, MAX_RECORDED),
  ];
}

function mostBroken(all: readonly Breaks[]): Breaks[] {
  return all.filter(({ timesMs }) => timesMs.length > 0).sort((a, b) => b.timesMs.length - a.timesMs.length);
}

/** Whether these pods break again and again. One outage, however long, is a single break. */
export function isUnstable({ status, nowMs, startUpMs }: JudgeFacts, pods: readonly Pod[]): boolean {
  // A pod that has gone without a break for longer than its last three took has settled.
  const isOngoing = ({ timesMs }: Breaks): boolean => {
    const [firstMs, lastMs] = [Math.min(...timesMs), Math.max(...timesMs)];
    return timesMs.length >= HARMFUL_BREAKS && nowMs - lastMs <= lastMs - firstMs + startUpMs;
  };
  const broken = pods.filter(({ uid }) => status.breaks?.some((one) => one.id === uid && isOngoing(one)));
  return broken.length * 2 > Math.min(pods.length, MAX_PODS_A_SIDE);
}

/** Whether the pod has had a break so lately that it may be about to have the next. */
export function hasJustRecovered({ nowMs, startUpMs, settings, status }: JudgeFacts, pod: Pod): boolean {
  const { createdAtMs, restarts, uid } = pod;
  const hasBroken =
    status.breaks?.some(({ id }) => id === uid) === true ||
    (restarts?.lastAtMs ?? 0) >= createdAtMs + startUpMs ||
    unreadySinceMs(pod) >= createdAtMs + settings.healthTimeoutMs;
  return hasBroken && nowMs < changedAtMs(pod) + settings.healthTimeoutMs;
}

function breaksOf({ nowMs, memoryMs, startUpMs }: JudgeFacts, pod: Pod, before: number[] = []): number[] {
  const { ready, restarts, createdAtMs } = pod;
  if (ready && nowMs >= changedAtMs(pod) + memoryMs) return [];

  const atMs = Math.max(hasLostReadiness(pod) ? unreadySinceMs(pod) : 0, restarts?.lastAtMs ?? 0);
  const lastMs = before.at(-1) ?? 0;
  if (atMs <= lastMs || (restarts && atMs < createdAtMs + startUpMs)) return before;
  // A pod that has not been Ready since its last break is still in that one.
  const isSameBreak = !ready && unreadySinceMs(pod) <= lastMs;
  return [...(isSameBreak ? before.slice(0, -1) : before), atMs].slice(-HARMFUL_BREAKS);
}
