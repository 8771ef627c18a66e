// Whether a node's services would have somewhere to go.
import { NODE_POOLS, readCustom } from '../../../clients/kubernetes/karpenter.js';
import type { Node } from '../../../domain/kubernetes/objects.js';
import { isService } from '../../../domain/kubernetes/pod-health.js';
import { NODE_POOL_LABEL } from '../../../domain/names/names.js';
import type { PlacementFacts } from '../../../domain/placement/cluster.js';
import { awaitsRemovalFinding, nowhereFinding, simulateDrains } from '../../../domain/placement/drains.js';
import { SECOND_MS } from '../../../domain/primitives/time.js';
import { holdsTurn, isGoingBack, isStopping } from '../../../domain/replacement/replacement.js';
import { waitingAmong } from '../../../domain/rollout/order.js';
import { type NotYet, notYet, type ReplacementScope } from './scope.js';

const FIT_POLL_MS = 2 * SECOND_MS;

/**
 * Finds the node's pods that would fit nowhere else. A pod whose placement is unknown passes, and is judged by its health.
 * With `withLikeNode`, the cluster is taken to have one more node just like this one.
 */
export async function findUnschedulablePods(
  scope: ReplacementScope,
  node: Node,
  { withLikeNode = false } = {},
): Promise<NotYet> {
  const { cache, placement } = scope.services;
  const { settings, status } = scope.rollout;
  // A deadline is the user's word that the node has to go, whatever becomes of its pods.
  if (node.deadline || !cache.pods.group(node.name).some(isService)) return notYet();

  const facts = await placement.facts(scope.signal);
  const isGoingForward = !isGoingBack(scope.replacement);
  const draining = status.underWay
    .filter((one) => holdsTurn(one) && one.uid !== scope.replacement.uid)
    .flatMap((one) =>
      isGoingBack(one) ? cache.nodesOn(one.newInstanceId) : (cache.nodes.get(one.name) ?? []),
    );
  // Pods that went to another old node would have nowhere to go when its own turn came.
  const leaving = settings.drainOnly ? waitingAmong(scope.markedNodes, status.underWay) : [];
  // After a halt or an abort, every new node under way is about to be removed.
  const spares = isStopping(scope.rollout)
    ? status.underWay.flatMap((one) => cache.nodesOn(one.newInstanceId))
    : [];
  const closed = new Set([...leaving, ...spares].map(({ name }) => name));
  const nodes = facts.nodes.map((other) =>
    closed.has(other.name) ? { ...other, unschedulable: true } : other,
  );
  const autoscaler = isGoingForward ? await autoscalerFor(scope, node, facts) : facts.autoscaler;
  const moves = simulateDrains(
    { ...facts, nodes, autoscaler },
    [...draining, node],
    (one) => withLikeNode && one === node,
  ).filter(({ from, pod }) => from === node.name && isService(pod) && (isGoingForward || pod.ready));

  const findings = moves.flatMap((move) => {
    const nowhere = nowhereFinding(move);
    if (nowhere)
      return { ...nowhere, message: `${nowhere.message} Add a node that it fits.`, fix: undefined };
    return (isGoingForward ? awaitsRemovalFinding(move) : undefined) ?? [];
  });
  return { ...notYet(...findings), gapMs: FIT_POLL_MS };
}

/** Karpenter launches for pending pods, but not in a pool that has `replicas`. */
async function autoscalerFor(
  { services, signal }: ReplacementScope,
  old: Node,
  { autoscaler }: PlacementFacts,
): Promise<string | undefined> {
  const poolName = old.labels[NODE_POOL_LABEL];
  if (poolName === undefined || services.cache.ownsKarpenterNodes) return autoscaler;
  const pool = await readCustom(services.api, NODE_POOLS, poolName, signal);
  if (pool?.spec?.replicas === undefined) return 'Karpenter';
  return autoscaler === 'Karpenter' ? undefined : autoscaler;
}
