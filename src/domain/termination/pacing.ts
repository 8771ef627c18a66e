// The queues of --max-draining and --max-retiring. They are read off the Nodes, so every worker sees the same.
import type { Limit } from '../annotations/policy.js';
import type { Node } from '../kubernetes/objects.js';
import { asksForTermination, ownerOf } from '../ownership/owner.js';
import { byText } from '../primitives/text.js';
import type { Facts, Fleet } from './facts.js';

/** When its termination was first asked for. */
export function requestedAtMs({ progress, deletedAtMs }: Node): number | undefined {
  return progress.retireRequestedAtMs ?? deletedAtMs;
}

/** Whether `--max-retiring` applies to it. */
export function isPacedRetirement({ deletedAtMs, rollout }: Node): boolean {
  return deletedAtMs === undefined && !rollout?.isDraining;
}

export function fleetOf(nodes: readonly Node[]): Fleet {
  const asking = nodes.filter(asksForTermination);
  const begun = asking.filter(({ progress }) => progress.cordonedAtMs !== undefined);
  const waiting = asking
    .filter((node) => node.progress.cordonedAtMs === undefined && !letsOthersPass(node))
    .sort(oldestFirst);
  return {
    managed: nodes.filter((node) => node.finalizers.includes(ownerOf(node).finalizer)).length,
    draining: {
      holders: begun.filter(({ progress }) => (progress.drainedAtMs ?? progress.shutdownAtMs) === undefined),
      waiting: waiting.filter((node) => !isPacedRetirement(node)),
    },
    retiring: {
      holders: begun.filter(
        ({ progress, rollout }) => progress.retireRequestedAtMs !== undefined && !rollout?.isDraining,
      ),
      waiting: waiting.filter(isPacedRetirement),
    },
  };
}

/** A node that could not use its turn must not keep the others from theirs. */
export function letsOthersPass({ blocked }: Node): boolean {
  return (
    blocked?.blockers.some(({ kind }) => kind !== 'WaitingForTurn' && kind !== 'AwaitingRecovery') ?? false
  );
}

function oldestFirst(left: Node, right: Node): number {
  const order = (node: Node): number => requestedAtMs(node) ?? Number.MAX_SAFE_INTEGER;
  return order(left) - order(right) || byText(left.name, right.name);
}

export function slotsOf(limit: Limit, managed: number): number {
  return 'count' in limit ? limit.count : Math.ceil((managed * limit.percent) / 100);
}

/** The limit that keeps this node waiting, and the nodes that hold its turns or are first in line for one. */
export function fullQueue(
  facts: Facts,
): { flag: string; slots: number; holders: readonly Node[] } | undefined {
  const { node, fleet, policy } = facts;
  const { managed, draining, retiring } = fleet();
  const isRetiring = isPacedRetirement(node);
  const older = (nodes: readonly Node[]): Node[] => nodes.filter((other) => oldestFirst(other, node) < 0);
  const queues = [
    {
      flag: '--max-retiring',
      limit: isRetiring ? policy.maxRetiring : undefined,
      holders: retiring.holders,
      ahead: older(retiring.waiting),
    },
    // A retirement can wait, so every deletion goes ahead of it.
    {
      flag: '--max-draining',
      limit: policy.maxDraining,
      holders: draining.holders,
      ahead: isRetiring ? [...draining.waiting, ...older(retiring.waiting)] : older(draining.waiting),
    },
  ];
  return queues.flatMap(({ flag, limit, holders, ahead }) => {
    const slots = limit ? slotsOf(limit, Math.max(1, managed)) : Infinity;
    return holders.length + ahead.length >= slots
      ? { flag, slots, holders: [...holders, ...ahead.slice(0, Math.max(0, slots - holders.length))] }
      : [];
  })[0];
}
