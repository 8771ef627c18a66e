// What a rollout's evictions add to its record, and to the Events of their pods.
import { isLive, type Pod, type RolloutRef } from '../../domain/kubernetes/objects.js';
import { describeRollout } from '../../domain/ownership/rollout-names.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { withEvictions } from '../../domain/rollout/ledger.js';
import type { Services } from './services.js';

/** A drain does not wait for this, and does not fail with it. Only a NodeRollout has a report. */
export function recordEvictions(
  { rollouts, cache, clock, log }: Services,
  ref: RolloutRef | undefined,
  pods: readonly Pod[],
): void {
  if (!ref || ref.kind || pods.length === 0) return;
  const nowMs = clock.now();
  const stays = (pod: Pod): boolean => pod.ready && isLive(pod) && !pods.some(({ uid }) => uid === pod.uid);
  const counts = new Map<string, number>();
  const readyOf = (key: string): number => {
    counts.set(key, counts.get(key) ?? cache.workloadOf(key).pods.filter(stays).length);
    return counts.get(key) ?? 0;
  };
  rollouts
    .update(ref, ({ status }) => withEvictions(status, pods, readyOf, nowMs))
    .catch((error: unknown) =>
      log.warn({ rollout: ref.name, error: messageOf(error) }, 'Cannot record evictions'),
    );
}

/** Names who has asked for a drain, and why. */
export function describeCause({ rollouts }: Services, ref: RolloutRef, cause?: string): string {
  const { actions: [start] = [] } = (!ref.kind && rollouts.informer.get(ref.name)) || {};
  const reason = cause ?? start?.reason;
  return `${describeRollout(ref)}${start ? `, which ${start.by} started` : ''}.${reason ? ` Reason: ${reason}` : ''}`;
}
