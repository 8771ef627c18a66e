// Voluntary work stops when it does harm. A retirement records what was running before it began, and the next one
// waits until that is running again.
import * as z from 'zod';
import type { JoiningInstance } from '../aws/instance.js';
import type { Finding } from '../blockers/blocker.js';
import type { Node } from '../kubernetes/objects.js';
import { oneLine, shell } from '../primitives/text.js';
import { earliest, HOUR_MS } from '../primitives/time.js';
import { forcing } from '../termination/deadline.js';
import type { Facts } from '../termination/facts.js';
import { describeJoining, JOIN_TIMEOUT_MS } from '../termination/joining.js';
import { requestedAtMs } from '../termination/pacing.js';
import {
  type ClusterView,
  describeShortage,
  expectedOf,
  servicesAmong,
  subjectOfWorkload,
  workloadStateOf,
} from './workload.js';

export const retirementSchema = z.object({
  node: z.object({ name: z.string(), uid: z.string() }),
  instanceId: z.string(),
  startedAtMs: z.number(),
  /** How many Ready pods each workload had, by `namespace/Kind/name`. */
  workloads: z.record(z.string(), z.number()),
  /** The node's Auto Scaling group, and how many Ready Nodes the group had. */
  group: z.object({ name: z.string(), ready: z.number() }).optional(),
});

export type Retirement = z.output<typeof retirementSchema>;

/** An Auto Scaling group, leaving out the instance that is retired. */
export interface GroupState {
  ready: number;
  running: number;
  joining: readonly JoiningInstance[];
  /** Absent where Mortise's role may not read it. */
  desired?: number;
}

/** Trouble that is seen this long after a retirement began has other causes. */
const BLAME_LASTS_MS = 24 * HOUR_MS;

/** The age is taken at the request, so a retirement that is waiting is never let through by time alone. */
export function concerns(last: Retirement, next: Node): boolean {
  return (requestedAtMs(next) ?? 0) < last.startedAtMs + BLAME_LASTS_MS;
}

export function retirementOf(
  { node, target, pods }: Facts,
  cluster: ClusterView,
  group: { name: string; state: GroupState } | undefined,
): Retirement {
  const readyOf = (key: string): number => workloadStateOf(cluster, key).available.length;
  return {
    node: { name: node.name, uid: node.uid },
    instanceId: target.instance.id,
    startedAtMs: cluster.nowMs,
    workloads: Object.fromEntries(servicesAmong(pods).map((key) => [key, readyOf(key)])),
    group: group && { name: group.name, ready: group.state.ready + 1 },
  };
}

/** The services that the last retirement has left short. */
export function unrecoveredWorkloads(last: Retirement, cluster: ClusterView, next: Node): Finding[] {
  return Object.entries(last.workloads).flatMap(([key, before]) => {
    const workload = workloadStateOf(cluster, key);
    const expected = expectedOf(workload, before, true);
    const problem = describeShortage(workload, expected, `before ${last.node.name} was retired`);
    if (problem === undefined) return [];

    const startsMs = workload.live.flatMap((pod) =>
      workload.available.includes(pod) ? [] : pod.createdAtMs,
    );
    const isRecent = cluster.nowMs < (earliest(...startsMs) ?? last.startedAtMs) + JOIN_TIMEOUT_MS;
    return {
      ...recoveryFinding(next, subjectOfWorkload(key), problem, isRecent),
      owner: key.split('/').slice(1).join('/'),
    };
  });
}

export function unrecoveredGroup(last: Retirement, state: GroupState, next: Node, nowMs: number): Finding[] {
  if (!last.group) return [];
  const { name, ready: before } = last.group;
  const [joining] = state.joining;
  const isRecent = nowMs < Math.max(last.startedAtMs, joining?.launchedAtMs ?? 0) + JOIN_TIMEOUT_MS;
  // Without the desired capacity, a group that has launched nothing for this long is taken to have been scaled in.
  const expected = Math.min(before, state.desired ?? (isRecent ? Infinity : state.running));
  if (state.ready >= expected) return [];

  const progress = joining
    ? `${describeJoining(joining)}, has not joined`
    : 'it has launched no replacement yet';
  const problem = `Auto Scaling group ${oneLine(name)} has ${state.ready} Ready Nodes of the ${expected} that it had before ${last.node.name} was retired; ${progress}.`;
  return [recoveryFinding(next, `asg/${name}`, problem, isRecent)];
}

/** While the wait may still end well, no override is offered to paste. */
export function recoveryFinding(
  next: Node,
  subject: string,
  problem: string,
  clearsByItself: boolean,
): Finding {
  const choices = `Retiring another node could do more harm, so this one waits. ${shell`mortise cancel ${next.name}`} withdraws it, and ${shell`mortise force ${next.name}`} goes ahead regardless.`;
  return {
    kind: 'AwaitingRecovery',
    subject,
    message: `${problem} ${choices}`,
    clearsByItself,
    fix: clearsByItself ? undefined : forcing(next),
  };
}
