// Drains nodes one after another on a simulated cluster, and tells where each pod would end up.
import type { Finding } from '../blockers/blocker.js';
import { type Node, type Pod, qualifiedName } from '../kubernetes/objects.js';
import { isRecreated } from '../kubernetes/pod-health.js';
import { HOSTNAME_LABEL } from '../names/names.js';
import { runAtOnce, type Sliced } from '../primitives/sliced.js';
import { byText } from '../primitives/text.js';
import { about } from '../termination/pod-findings.js';
import { type Placement, type PlacementFacts, SimulatedCluster } from './cluster.js';
import type { Host, Tenant } from './host.js';

/** Taints that a node gets from its state or from a drain, and that its replacement would not have. */
const PASSING_TAINT =
  /^(node\.(cloudprovider\.)?kubernetes\.io\/|karpenter\.sh\/|aws-node-termination-handler\/|eks\.amazonaws\.com\/nodegroup$|(ToBeDeleted|DeletionCandidate)(By|Of)ClusterAutoscaler$)/;

export interface Move {
  pod: Pod;
  from: string;
  placement: Placement;
  /** The pod is Pending for as long as the rest of the drain lasts, because the old node or its pods are in its way. */
  isDelayed: boolean;
  /** The pod is delayed until its old Node has been removed, and no autoscaler or preemption might place it sooner. */
  awaitsRemoval: boolean;
}

/** This blocks until it is done, so a worker uses it only for a few nodes. */
export function simulateDrains(
  facts: PlacementFacts,
  nodes: readonly Node[],
  isReplaced: (node: Node) => boolean,
): Move[] {
  return runAtOnce(simulateDrainsInSlices(facts, nodes, isReplaced));
}

/** A node that `isReplaced` gets one like it before its drain. The others are all cordoned first, since they go for good. */
export function* simulateDrainsInSlices(
  facts: PlacementFacts,
  nodes: readonly Node[],
  isReplaced: (node: Node) => boolean,
): Sliced<Move[]> {
  const cluster = yield* SimulatedCluster.of(facts);
  cluster.cordon(nodes.filter((node) => !isReplaced(node)).flatMap(({ name }) => cluster.host(name) ?? []));

  const moves: Move[] = [];
  for (const node of nodes) {
    const host = cluster.host(node.name);
    if (!host) continue;
    const replacement = isReplaced(node) ? addReplacement(cluster, host) : undefined;
    if (replacement) cluster.cordon([host]);
    moves.push(...(yield* drain(cluster, host, replacement)));
    yield;
  }
  return moves;
}

function addReplacement(cluster: SimulatedCluster, old: Host): Host {
  const name = `the replacement of ${old.name}`;
  // The hostname label is not the only one that names the node: CSI drivers for local disks add their own.
  const ownNames = [old.name, old.labels[HOSTNAME_LABEL]];
  const labels = Object.fromEntries(
    Object.entries(old.labels).map(([key, value]) => [key, ownNames.includes(value) ? name : value]),
  );
  const host = cluster.addHost({
    ...old.spec,
    name,
    labels,
    taints: old.taints.filter(({ key }) => !PASSING_TAINT.test(key)),
  });
  for (const tenant of old.tenants)
    if (tenant.pod.isDaemon || tenant.pod.isStatic) cluster.bind({ ...tenant }, host);
  return host;
}

function* drain(cluster: SimulatedCluster, host: Host, replacement: Host | undefined): Sliced<Move[]> {
  const moves = new Map<Tenant, Move>();
  for (const tenant of [...host.tenants].filter(({ pod }) => isRecreated(pod)).sort(hardestFirst)) {
    cluster.unbind(tenant, host);
    const placement = cluster.place(tenant, replacement);
    moves.set(tenant, {
      pod: tenant.pod,
      from: host.name,
      placement,
      isDelayed: false,
      awaitsRemoval: false,
    });
    yield;
  }

  // As in the scheduler's queue, a pod that did not fit is tried again when the cluster has changed.
  function* retry(isDelay: (tenant: Tenant) => boolean): Sliced<void> {
    for (let hasProgressed = true; hasProgressed;) {
      hasProgressed = false;
      for (const [tenant, move] of moves) {
        if (cluster.isBound(tenant)) continue;
        move.placement = cluster.place(tenant, replacement);
        yield;
        if (move.placement.outcome !== 'fits') continue;
        move.isDelayed = isDelay(tenant);
        hasProgressed = true;
      }
    }
  }
  yield* retry((tenant) => cluster.attractsItself(tenant) || tenant.scheduling.affinity.length === 0);

  // A pod with no controller is evicted too, so what only it keeps off need not wait for the Node to go.
  const bare = [...host.tenants].filter(({ pod }) => !pod.isDaemon && !pod.isStatic);
  for (const tenant of bare) cluster.unbind(tenant, host);
  if (bare.length > 0) yield* retry(() => true);

  const stranded = [...moves.values()].filter(({ placement }) => placement.outcome === 'nowhere');
  cluster.removeHost(host);
  yield* retry(() => true);
  for (const move of stranded) move.awaitsRemoval = move.placement.outcome === 'fits';
  return [...moves.values()];
}

/** Pods with volumes, and then large ones, go before others can take their room, and a pod with an affinity after those that it follows. */
function hardestFirst({ scheduling: a, pod: left }: Tenant, { scheduling: b, pod: right }: Tenant): number {
  const larger = (resource: string): number => (b.requests[resource] ?? 0) - (a.requests[resource] ?? 0);
  return (
    a.affinity.length - b.affinity.length ||
    b.priority - a.priority ||
    right.claimNames.length - left.claimNames.length ||
    larger('cpu') ||
    larger('memory') ||
    byText(qualifiedName(left), qualifiedName(right))
  );
}

/** What a move that does not fit comes to, for the explanation of one node. */
export function nowhereFinding({ pod, placement }: Move): Finding | undefined {
  if (placement.outcome !== 'nowhere') return undefined;
  return about(pod, 'NowhereToGo', `would have nowhere to go (${placement.reason})`, false);
}

/** A rollout removes a Node only once its pods run elsewhere, so it and such a pod would wait for each other. */
export function awaitsRemovalFinding({ pod, awaitsRemoval }: Move): Finding | undefined {
  if (!awaitsRemoval) return undefined;
  return about(
    pod,
    'PendingDuringDrain',
    'could start again only once its old Node has been removed',
    false,
    {
      advice: `A rollout keeps the drained Node, so the pod would stay Pending. ${remedyForDelay(pod)}`,
    },
  );
}

export function remedyForDelay({ scheduling }: Pod): string {
  return scheduling?.spread.some(({ honorsTaints }) => !honorsTaints)
    ? 'Set nodeTaintsPolicy: Honor on its topology spread constraints, so that a cordoned node stops counting.'
    : 'Make its pod affinity or anti-affinity a preference.';
}

export function describeUnconfirmed({ pod, placement }: Move): string | undefined {
  return placement.outcome === 'unknown'
    ? `Where pod ${qualifiedName(pod)} would go: ${placement.reason}`
    : undefined;
}
