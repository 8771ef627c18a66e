// How long a new node has to join.
import type { Replacement, RolloutStatus } from '../api/node-rollout.js';
import { awaitsLaunch } from '../replacement/group.js';

/** These are a launch, its loss and a second launch. With no limit, a group that keeps replacing dead instances would never time out. */
const MAX_RESTARTS = 3;

/** An instance that is launched late, or in place of a lost one, gets the whole timeout too. */
export function restartJoinClock({ joinClock }: Replacement, nowMs: number): Replacement['joinClock'] {
  const restarts = (joinClock?.restarts ?? 0) + 1;
  return restarts > MAX_RESTARTS ? joinClock : { sinceMs: nowMs, restarts };
}

/** Any of a group's launches may go to any of its replacements, so those that have no instance yet may get the one just asked for. */
export function withLaunchAsked(status: RolloutStatus, group: string, nowMs: number): RolloutStatus {
  const underWay = status.underWay.map((one) =>
    one.group === group && one.askedAtMs !== undefined && awaitsLaunch(one)
      ? { ...one, joinClock: { sinceMs: nowMs, restarts: one.joinClock?.restarts ?? 0 } }
      : one,
  );
  return underWay.some((one, index) => one !== status.underWay[index]) ? { ...status, underWay } : status;
}

export function joiningSinceMs({ askedAtMs = Infinity, joinClock }: Replacement): number {
  return Math.max(askedAtMs, joinClock?.sinceMs ?? 0);
}
