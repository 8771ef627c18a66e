// Gathers what placement and the pre-flight need from a snapshot.
import type { KubeApi } from '../clients/kubernetes/api.js';
import { isRefusal } from '../clients/kubernetes/errors.js';
import {
  listFailClosedWebhooks,
  listNamespaceLabels,
  listVolumeLimits,
} from '../clients/kubernetes/scheduling.js';
import { type Node, type Pod, qualifiedName, selects } from '../domain/kubernetes/objects.js';
import { isRecreated } from '../domain/kubernetes/pod-health.js';
import type { PlacementFacts } from '../domain/placement/cluster.js';
import { type Move, simulateDrains } from '../domain/placement/drains.js';
import { type Preflight, preflight } from '../domain/preflight/preflight.js';
import type { PreflightFacts } from '../domain/preflight/report.js';
import { messageOf, UserError } from '../domain/primitives/errors.js';
import type { Labels } from '../domain/primitives/label-selectors.js';
import { byText } from '../domain/primitives/text.js';
import type { Facts } from '../domain/termination/facts.js';
import type { ClusterCache } from './cluster-cache.js';
import type { Snapshot } from './snapshot.js';

const placements = new WeakMap<Snapshot, Promise<PlacementFacts>>();

/** Loads every pod, since each takes room. Returns undefined if the pods cannot be listed. */
async function placementFactsOf(snapshot: Snapshot): Promise<PlacementFacts | undefined> {
  if (!placements.has(snapshot)) placements.set(snapshot, readPlacementFacts(snapshot));
  const facts = await placements.get(snapshot);
  return snapshot.cache.pods.problem === undefined ? facts : undefined;
}

async function readPlacementFacts(snapshot: Snapshot): Promise<PlacementFacts> {
  await snapshot.loadPods();
  return placementFactsIn(snapshot, snapshot.cache.pods.all(), (read) => orMissing(snapshot, read));
}

/** `pods` have their `scheduling`. `orUnknown` decides what becomes of a read that fails. */
export async function placementFactsIn(
  { api, cache }: { api: KubeApi; cache: ClusterCache },
  pods: readonly Pod[],
  orUnknown: <T>(read: Promise<T>) => Promise<T | undefined>,
): Promise<PlacementFacts> {
  // Each is read only if it is needed, so that a user who may not read it hears of that only when it matters.
  const needsLimits = cache.volumes.all().some(({ driver, claim }) => driver && claim);
  const needsNamespaces = pods.some(({ scheduling }) =>
    [...(scheduling?.affinity ?? []), ...(scheduling?.antiAffinity ?? [])].some(
      (term) => term.namespaceSelector?.length,
    ),
  );
  return {
    nodes: cache.nodes.all().sort((a, b) => byText(a.name, b.name)),
    pods,
    volumeOf: (claim) => cache.volumes.group(qualifiedName(claim))[0],
    volumeLimits: needsLimits ? await orUnknown(listVolumeLimits(api)) : undefined,
    namespaces: needsNamespaces ? await orUnknown(listNamespaceLabels(api)) : undefined,
    autoscaler: autoscalerOf(cache),
  };
}

function autoscalerOf({ deployments, nodes, karpenter }: ClusterCache): string | undefined {
  const running = deployments.all().filter(({ replicas }) => replicas > 0);
  if (running.some(({ isClusterAutoscaler }) => isClusterAutoscaler)) return 'cluster-autoscaler';
  if (karpenter?.sign ?? running.some(({ isKarpenter }) => isKarpenter)) return 'Karpenter';
  // EKS runs Auto Mode's Karpenter outside the cluster.
  if (nodes.all().some(({ labels }) => labels['eks.amazonaws.com/compute-type'] === 'auto'))
    return 'EKS Auto Mode';
  return deployments.problem === undefined ? undefined : 'an autoscaler, which could not be looked for,';
}

function orMissing<T>(snapshot: Snapshot, read: Promise<T>): Promise<T | undefined> {
  return read.catch((error: unknown) => {
    snapshot.lacks(error);
    return undefined;
  });
}

/** The labels of each namespace. Unless they are needed, a refusal only leaves them unknown. */
export function readNamespaces(
  { api }: Snapshot,
  { isNeeded }: { isNeeded: boolean },
): Promise<Map<string, Labels> | undefined> {
  return listNamespaceLabels(api).catch((error: unknown) => {
    if (isNeeded || !isRefusal(error)) throw new UserError(`Cannot list namespaces (${messageOf(error)}).`);
    return undefined;
  });
}

/** Throws without the pods or the PDBs, since an answer would then pass what it has not seen. */
export async function runPreflight(
  snapshot: Snapshot,
  nodes: readonly Node[],
  isReplaced: (node: Node) => boolean,
  { isDrainOnly }: { isDrainOnly?: boolean } = {},
): Promise<Preflight> {
  const { api, cache } = snapshot;
  if (cache.pdbs.problem) throw new UserError(`Cannot list PodDisruptionBudgets (${cache.pdbs.problem}).`);
  const [placement, webhooks = []] = await Promise.all([
    placementFactsOf(snapshot),
    orMissing(snapshot, listFailClosedWebhooks(api)),
  ]);
  if (!placement)
    throw new UserError(`Cannot list the pods of all namespaces (${cache.pods.problem ?? ''}).`);

  const facts = {
    ...workloadFactsIn(cache),
    placement,
    webhooks,
    factsOf: (node: Node) => snapshot.factsOf(node),
  };
  return preflight(facts, nodes, { isReplaced, isDrainOnly, nowMs: snapshot.now() });
}

export function workloadFactsIn(
  cache: ClusterCache,
): Pick<PreflightFacts, 'pdbs' | 'workloadOf' | 'podsBehind'> {
  const services = new Map(cache.services.all().map((service) => [qualifiedName(service), service]));
  return {
    pdbs: cache.pdbs.all(),
    workloadOf: (key) => cache.workloadOf(key),
    podsBehind(reference) {
      const service = services.get(qualifiedName(reference));
      return service
        ? cache.pods.group(`namespace/${service.namespace}`).filter((pod) => selects(service, pod))
        : [];
    },
  };
}

/** Where the pods of nodes would go if just these were drained now. It is empty if no pod would have to move. */
export async function movesOf(
  snapshot: Snapshot,
  nodes: readonly Node[],
  isReplaced: (node: Node) => boolean,
): Promise<Move[]> {
  const hasToMove = nodes.some(({ name }) => snapshot.cache.pods.group(name).some(isRecreated));
  const placement = hasToMove ? await placementFactsOf(snapshot) : undefined;
  return placement ? simulateDrains(placement, nodes, isReplaced) : [];
}

/** An Auto Scaling group or a NodePool supplies a node in its place. Without EC2's word, a node group's label tells. */
export function willBeReplaced({ node, owner, instance }: Facts): boolean {
  const groupLabels = [
    'eks.amazonaws.com/nodegroup',
    'alpha.eksctl.io/nodegroup-name',
    'kops.k8s.io/instancegroup',
  ];
  return owner.hasNodeClaim || 'group' in instance || groupLabels.some((label) => label in node.labels);
}
