import { isDying, isStopped } from '../instance.js';
import type { Node } from '../objects.js';
import { asksForTermination, finalizerOf } from '../ownership.js';
import { byText, counted } from '../text.js';
import type { Facts, Fleet, Limit } from './facts.js';
import type { Plan } from './plan.js';
import { decidePod, type DrainClock } from './pods.js';

/** Deletion times are whole seconds, so until this much later a Node can still appear ahead of ours. */
const ORDER_SETTLES_MS = 1250;

export function fleetOf(nodes: readonly Node[]): Fleet {
  const asking = nodes.filter(asksForTermination);
  const isDraining = ({ progress }: Node): boolean =>
    progress.cordonedAtMs !== undefined && (progress.drainedAtMs ?? progress.shutdownAtMs) === undefined;
  // A node that could not use its turn must not keep the others from theirs.
  const isWaiting = ({ progress, blocked }: Node): boolean =>
    progress.cordonedAtMs === undefined &&
    (blocked?.blockers ?? []).every(({ kind }) => kind === 'WaitingForTurn');
  return {
    managed: nodes.filter((node) => node.finalizers.includes(finalizerOf(node))).length,
    draining: asking.filter(isDraining).length,
    waiting: asking.filter(isWaiting).sort(oldestFirst),
  };
}

function oldestFirst(left: Node, right: Node): number {
  return (left.deletedAtMs ?? 0) - (right.deletedAtMs ?? 0) || byText(left.name, right.name);
}

function slotsOf(limit: Limit, managed: number): number {
  return 'count' in limit ? limit.count : Math.ceil((managed * limit.percent) / 100);
}

export function planTurn(
  { node, pods, fleet, policy, instance }: Facts,
  clock: DrainClock,
): Plan | undefined {
  if (!policy.maxDraining || isStopped(instance) || isDying(instance)) return undefined;

  // A deadline outranks the queue: waiting past this moment would cut into a pod's grace.
  const graces = pods.filter((pod) => decidePod(pod, clock).action !== 'leave').map((pod) => pod.graceMs);
  const mustStartAtMs =
    clock.deadlineMs === undefined ? undefined : clock.deadlineMs - Math.max(0, ...graces);
  if (clock.nowMs >= (mustStartAtMs ?? Infinity)) return undefined;

  const { managed, draining, waiting } = fleet();
  const slots = slotsOf(policy.maxDraining, managed);
  const ahead = waiting.filter((other) => oldestFirst(other, node) < 0).length;
  if (draining + ahead < slots) {
    const settledAtMs = (node.deletedAtMs ?? 0) + ORDER_SETTLES_MS;
    return clock.nowMs < settledAtMs ? { phase: 'Queued', wakeAtMs: settledAtMs } : undefined;
  }
  const message = `Waiting for its turn: --max-draining allows ${counted(slots, 'node')} at a time, oldest deletion first. The turns are with the nodes that are SchedulingDisabled, which may be blocked themselves.`;
  return {
    phase: 'Queued',
    wakeAtMs: mustStartAtMs,
    findings: [{ kind: 'WaitingForTurn', subject: `node/${node.name}`, message, clearsByItself: true }],
  };
}
