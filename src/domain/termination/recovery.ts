// Voluntary work stops when it does harm. A retirement records what was running before it began, and the next one
// waits until that is running again.
import * as z from 'zod';
import type { JoiningInstance } from '../aws/instance.js';
import { isFinished, isJobPod, type Node, type Pod, workloadKeyOf } from '../kubernetes/objects.js';
import type { Finding } from '../lifecycle/blocker.js';
import { oneLine, quoted, shell } from '../primitives/text.js';
import { HOUR_MS } from '../primitives/time.js';
import { forceCommand } from './deadline.js';
import type { Facts } from './facts.js';
import { describeJoining, JOIN_TIMEOUT_MS } from './joining.js';
import { requestedAtMs } from './pacing.js';

export const retirementSchema = z.object({
  node: z.object({ name: z.string(), uid: z.string() }),
  instanceId: z.string(),
  startedAtMs: z.number(),
  /** How many Ready pods each workload had, by `namespace/Kind/name`. */
  workloads: z.record(z.string(), z.number()),
  /** Its Auto Scaling group, and how many members that had as Ready Nodes. */
  group: z.object({ name: z.string(), ready: z.number() }).optional(),
});

export type Retirement = z.output<typeof retirementSchema>;

export interface Workload {
  /** On every node. */
  pods: readonly Pod[];
  /** Known only for a Deployment or a StatefulSet. */
  replicas?: number;
}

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

function readyIn({ pods }: Workload): number {
  return pods.filter(({ ready, deletion }) => ready && !deletion).length;
}

/** A Job, a bare pod and a DaemonSet's are not expected to come back. */
export function retirementOf(
  { node, target, pods }: Facts,
  workloadOf: (key: string) => Workload,
  group: { name: string; state: GroupState } | undefined,
  nowMs: number,
): Retirement {
  const moving = pods.filter((pod) => !pod.isDaemon && !pod.isStatic && !isFinished(pod) && !isJobPod(pod));
  const keys = new Set(moving.flatMap((pod) => workloadKeyOf(pod) ?? []));
  return {
    node: { name: node.name, uid: node.uid },
    instanceId: target.instance.id,
    startedAtMs: nowMs,
    workloads: Object.fromEntries([...keys].map((key) => [key, readyIn(workloadOf(key))])),
    group: group && { name: group.name, ready: group.state.ready + 1 },
  };
}

/** The workloads that have fewer Ready pods than before. One that has been scaled down or deleted since needs fewer. */
export function unrecoveredWorkloads(
  last: Retirement,
  workloadOf: (key: string) => Workload,
  next: Node,
  nowMs: number,
): Finding[] {
  return Object.entries(last.workloads).flatMap(([key, before]) => {
    const workload = workloadOf(key);
    const live = workload.pods.filter((pod) => !isFinished(pod));
    // Pods may be missing because nothing can create them. Only after a while is that taken for a scale-down.
    const mayBeMissing = nowMs < Math.max(last.startedAtMs, requestedAtMs(next) ?? 0) + JOIN_TIMEOUT_MS;
    const [ready, expected] = [
      readyIn(workload),
      Math.min(before, workload.replicas ?? (mayBeMissing ? Infinity : live.length)),
    ];
    if (ready >= expected) return [];

    const [namespace = '', kind = '', name = ''] = key.split('/');
    const [unready] = live.filter((pod) => !pod.ready).sort((a, b) => a.createdAtMs - b.createdAtMs);
    const state = unready?.unschedulable
      ? `cannot be scheduled (${quoted(unready.unschedulable, 300)})`
      : 'is not Ready';
    const problem = `${kind} ${namespace}/${name} has ${ready} Ready of the ${expected} that it had before ${last.node.name} was retired${unready ? `; ${unready.name} ${state}` : ''}.`;
    const isRecent = nowMs < (unready?.createdAtMs ?? last.startedAtMs) + JOIN_TIMEOUT_MS;
    return {
      ...recoveryFinding(next, `${kind.toLowerCase()}/${namespace}/${name}`, problem, isRecent),
      owner: `${kind}/${name}`,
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
    fix: clearsByItself ? undefined : forceCommand(next),
  };
}
