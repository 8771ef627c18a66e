// Lets another old node take over a replacement, with the new node that it has.
import { runsMortise } from '../../../domain/judge/soaks.js';
import { servicesAmong } from '../../../domain/judge/workload.js';
import type { Node, Pod } from '../../../domain/kubernetes/objects.js';
import { replacementOf } from '../../../domain/replacement/choice.js';
import { hasMoved } from '../../../domain/replacement/group.js';
import { isStopping } from '../../../domain/replacement/replacement.js';
import { holdOn, waitingAmong } from '../../../domain/rollout/order.js';
import type { ReplacementScope } from '../shared/scope.js';

/** The waiting old nodes that could, best first. A member in Standby cannot leave its place to another. */
export function takersOf(scope: ReplacementScope): Node[] {
  const { replacement, rollout, services } = scope;
  if (!scope.isPlanned || replacement.surge !== 'Raised') return [];
  const podsOn = ({ name }: Node): readonly Pod[] => services.cache.pods.group(name);
  const isAlike = (node: Node): boolean =>
    node.rollout?.group === replacement.group &&
    hasMoved(rollout.status, replacementOf(node, false).instanceId) === (replacement.isInPlace ?? false);
  const waiting = waitingAmong(scope.markedNodes, rollout.status.underWay);
  return waiting
    .filter((node) => isAlike(node) && !holdOn(node) && (waiting.length === 1 || !runsMortise(podsOn(node))))
    .sort((a, b) => servicesAmong(podsOn(b)).length - servicesAmong(podsOn(a)).length);
}

/** It throws `ReplacementEnded` if it succeeds, since the record then names the other node. */
export async function handOver(scope: ReplacementScope, taker: Node): Promise<void> {
  await scope.update((set) => {
    const { status } = set;
    const own = scope.replacementIn(set);
    if (isStopping(set) || waitingAmong([taker], status.underWay).length === 0) return status;
    const { isInPlace, surge, newInstanceId, misplaced, askedAtMs, joinedAtMs, losses } = own;
    const next = {
      ...replacementOf(taker, own.isCanary),
      isInPlace,
      surge,
      newInstanceId,
      misplaced,
      askedAtMs,
      joinedAtMs,
      losses,
    };
    return { ...status, underWay: status.underWay.map((one) => (one === own ? next : one)) };
  });
  scope.replacementIn(scope.rollout);
}
