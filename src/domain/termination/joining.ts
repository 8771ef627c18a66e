// Instances that have been launched and are not yet Ready Nodes. Pods that cannot be scheduled may be waiting for them.
import type { InstanceDetails, JoiningInstance } from '../aws/instance.js';
import type { Node } from '../kubernetes/objects.js';
import { TAGS } from '../names/names.js';
import { isLeaving } from '../ownership/owner.js';
import { byText, oneLine } from '../primitives/text.js';
import { formatTimestamp, MINUTE_MS } from '../primitives/time.js';

/** An instance that has not joined by now is not going to. It is Karpenter's registration timeout. */
export const JOIN_TIMEOUT_MS = 15 * MINUTE_MS;
const MAX_NAMED = 5;

/** Newest first. */
export function joiningAmong(
  running: readonly InstanceDetails[],
  nodesOn: (instanceId: string) => readonly Node[],
): JoiningInstance[] {
  return running
    .filter(({ id }) => !nodesOn(id).some((node) => node.ready || isLeaving(node)))
    .map(({ id, tags, launchedAtMs }) => ({ id, group: tags.get(TAGS.group), launchedAtMs }))
    .sort((a, b) => b.launchedAtMs - a.launchedAtMs || byText(a.id, b.id))
    .slice(0, MAX_NAMED);
}

export function mayStillJoin({ launchedAtMs }: JoiningInstance, nowMs: number): boolean {
  return nowMs < launchedAtMs + JOIN_TIMEOUT_MS;
}

export function describeJoining({ id, group, launchedAtMs }: JoiningInstance): string {
  const ofGroup = group ? ` of Auto Scaling group ${oneLine(group)}` : '';
  return `instance ${oneLine(id)}${ofGroup}, launched at ${formatTimestamp(launchedAtMs)}`;
}
