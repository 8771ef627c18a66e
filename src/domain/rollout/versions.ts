// Which Nodes are on a new version.
import { parseProviderId } from '../aws/instance.js';
import type { NewNode } from '../judge/facts.js';
import { hasDisruptedTaint, type Node } from '../kubernetes/objects.js';
import { NODE_POOL_LABEL } from '../names/names.js';
import { driftReasonOf, uncuredDrift } from '../node-claim/drift.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import { otherDrainOf } from '../ownership/other-drains.js';
import { isLeaving } from '../ownership/owner.js';
import { SECOND_MS } from '../primitives/time.js';
import { NODE_GROUP_LABEL } from '../replacement/node-group.js';
import { type ReplacementSet, versionOfReplacement } from '../replacement/replacement.js';

export interface VersionFacts {
  set: ReplacementSet;
  nodes: readonly Node[];
  claimOf: (node: Node) => NodeClaim | undefined;
}

/** The version of a Node that nobody launches for Mortise is told by its labels alone. */
function labelledVersionOf({ labels }: Node): string | undefined {
  if (NODE_GROUP_LABEL in labels) return `nodegroup/${labels[NODE_GROUP_LABEL] ?? ''}`;
  return versionOfReplacement({ pool: labels[NODE_POOL_LABEL] });
}

/** `old` are the marked nodes that have yet to go. `fresh` is by name. */
export function sortByVersion({ set, nodes, claimOf }: VersionFacts): {
  old: Node[];
  fresh: Map<string, NewNode>;
} {
  const { groups, underWay, plannedAtMs = Infinity } = set.status;
  const isMarked = ({ rollout }: Node): boolean => rollout?.uid === set.uid;
  const old = nodes.filter((node) => isMarked(node) && node.rollout?.role === 'old');
  const oldMarks = [...underWay, ...old.flatMap(({ rollout }) => rollout ?? [])];
  const hasJoinedSince = ({ createdAtMs }: Node): boolean => createdAtMs + SECOND_MS > plannedAtMs;

  const byInstance = new Map([
    ...groups.flatMap(({ name, upToDate = [] }) =>
      upToDate.map((id) => [id, versionOfReplacement({ group: name })] as const),
    ),
    ...underWay.flatMap((one) =>
      one.group === undefined
        ? []
        : [one.newInstanceId, ...(one.misplaced ?? [])].map((id) => [id, versionOfReplacement(one)] as const),
    ),
  ]);
  const pools = new Set([
    ...set.status.pools.map(({ name }) => name),
    ...oldMarks.flatMap(({ pool }) => pool ?? []),
  ]);
  const drifting = new Set(
    old.flatMap((node) => {
      const claim = pools.size > 0 ? claimOf(node) : undefined;
      return claim && driftReasonOf(claim) ? node.labels[NODE_POOL_LABEL] : [];
    }),
  );

  /** If the old nodes have only expired, the pool's other nodes are as old as they are. */
  function isNewInPool(node: Node, pool: string): boolean {
    const claim = claimOf(node);
    // Observe mode does not watch Karpenter's claims.
    if (claim ? uncuredDrift(claim) : !set.status.karpenterPools?.includes(pool)) return false;
    return (isMarked(node) && node.rollout?.role !== 'suspect') || hasJoinedSince(node) || drifting.has(pool);
  }

  const hasUnsupplied = oldMarks.some((mark) => versionOfReplacement(mark) === undefined);
  const unsupplied = new Set(old.map(labelledVersionOf));
  function asNew(node: Node): NewNode | undefined {
    const ofGroup = byInstance.get(parseProviderId(node.providerId)?.id ?? '');
    if (ofGroup !== undefined) return { node, version: ofGroup };
    const [pool = '', version] = [node.labels[NODE_POOL_LABEL], labelledVersionOf(node)];
    if (pools.has(pool)) return version && isNewInPool(node, pool) ? { node, version } : undefined;
    if (!hasUnsupplied) return undefined;

    const isSuccessor = version !== undefined && unsupplied.has(version) && hasJoinedSince(node);
    return { node, version: version ?? 'the other nodes', isOnlyDestination: !isSuccessor };
  }

  const others = nodes.filter((node) => !isMarked(node) || node.rollout?.role !== 'old');
  return {
    old,
    fresh: new Map(others.flatMap((node) => asNew(node) ?? []).map((one) => [one.node.name, one])),
  };
}

/** The nodes that EKS or Karpenter has launched in the old node's own group or pool, and is not removing again. */
export function successorsOf(old: Node, newNodes: ReadonlyMap<string, NewNode>): Node[] {
  return [...newNodes.values()]
    .filter(({ version, isOnlyDestination }) => !isOnlyDestination && version === labelledVersionOf(old))
    .map(({ node }) => node)
    .filter(
      (node) => !isLeaving(node) && !node.unschedulable && !hasDisruptedTaint(node) && !otherDrainOf(node),
    );
}
