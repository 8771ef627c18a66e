// Gathers what placement and the pre-flight need from a snapshot.
import type { KubeApi } from '../clients/kubernetes/api.js';
import { isRefusal } from '../clients/kubernetes/errors.js';
import { readMinorVersion } from '../clients/kubernetes/installation.js';
import {
  listAcceptances,
  listHpas,
  listNamespaceAcceptances,
  WORKLOAD_PATHS,
} from '../clients/kubernetes/preflight.js';
import {
  listFailClosedWebhooks,
  listNamespaceLabels,
  listVolumeLimits,
} from '../clients/kubernetes/scheduling.js';
import {
  type Node,
  type Pod,
  qualifiedName,
  selects,
  type Service,
  workloadKeyOf,
} from '../domain/kubernetes/objects.js';
import { isRecreated } from '../domain/kubernetes/pod-health.js';
import type { PlacementFacts } from '../domain/placement/cluster.js';
import { type Move, simulateDrains } from '../domain/placement/drains.js';
import { KeyIndex, keysOfPod, keysOfScope } from '../domain/placement/scope-index.js';
import { type Acceptances, isAccepted, misspeltAcceptances } from '../domain/preflight/accept.js';
import { type Preflight, preflight } from '../domain/preflight/preflight.js';
import { type PreflightFacts, type PreflightFinding, subjectOf } from '../domain/preflight/report.js';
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

export interface CheckedPreflight extends Preflight {
  /** These are left out of `findings`. */
  accepted: PreflightFinding[];
  warnings: string[];
}

/** Throws without the pods or the PDBs, since an answer would then pass what it has not seen. */
export async function runPreflight(
  snapshot: Snapshot,
  nodes: readonly Node[],
  isReplaced: (node: Node) => boolean,
  { isDrainOnly, accept = [] }: { isDrainOnly?: boolean; accept?: readonly string[] } = {},
): Promise<CheckedPreflight> {
  const { api, cache, onlyNamespace } = snapshot;
  if (cache.pdbs.problem) throw new UserError(`Cannot list PodDisruptionBudgets (${cache.pdbs.problem}).`);
  const [placement, webhooks = [], serverMinor, hpas] = await Promise.all([
    onlyNamespace ? undefined : placementFactsOf(snapshot),
    onlyNamespace ? [] : orMissing(snapshot, listFailClosedWebhooks(api)),
    orMissing(snapshot, readMinorVersion(api)),
    orMissing(snapshot, listHpas(api, onlyNamespace)),
  ]);
  if (cache.pods.problem !== undefined)
    throw new UserError(
      `Cannot list the pods of ${onlyNamespace ?? 'all namespaces'} (${cache.pods.problem}).`,
    );

  function factsOf(node: Node): Facts {
    const facts = snapshot.factsOf(node);
    const deploymentOf: Facts['deploymentOf'] = (pod) => {
      const found = facts.deploymentOf(pod);
      return (
        found && { ...found, deployment: { ...found.deployment, hpa: hpas?.get(workloadKeyOf(pod) ?? '') } }
      );
    };
    return { ...facts, deploymentOf };
  }
  const facts = { ...workloadFactsIn(cache), placement, webhooks, serverMinor, factsOf };
  const result = preflight(facts, nodes, { isReplaced, isDrainOnly, nowMs: snapshot.now() });

  const acceptances = await readAcceptances(snapshot, result.findings);
  const accepted = new Set(result.findings.filter((finding) => isAccepted(finding, acceptances, accept)));
  return {
    ...result,
    findings: result.findings.filter((finding) => !accepted.has(finding)),
    accepted: [...accepted],
    warnings: misspeltAcceptances(acceptances),
  };
}

/** Only the kinds of object that have a finding are read. */
async function readAcceptances(
  snapshot: Snapshot,
  findings: readonly PreflightFinding[],
): Promise<Acceptances> {
  const { api, cache, onlyNamespace } = snapshot;
  if (findings.length === 0) return new Map();
  const kinds = Object.keys(WORKLOAD_PATHS).filter((kind) =>
    findings.some(({ workload }) => workload.startsWith(`${kind}/`)),
  );
  const reads = [
    listNamespaceAcceptances(api, onlyNamespace),
    ...kinds.map((kind) => listAcceptances(api, kind, onlyNamespace)),
  ];
  const ofPods = cache.pods
    .all()
    .flatMap((pod): [string, string][] =>
      pod.accepts === undefined ? [] : [[`${pod.namespace}/${subjectOf(pod).workload}`, pod.accepts]],
    );
  // A workload's own annotation comes last, and so replaces its template's.
  return new Map([
    ...ofPods,
    ...(await Promise.all(reads.map((read) => orMissing(snapshot, read)))).flatMap((list) => list ?? []),
  ]);
}

export function workloadFactsIn(
  cache: ClusterCache,
): Pick<PreflightFacts, 'pdbs' | 'workloadOf' | 'podsBehind' | 'servicesOf'> {
  const services = new Map(cache.services.all().map((service) => [qualifiedName(service), service]));
  const index = new KeyIndex<Service>();
  for (const service of services.values())
    index.add(keysOfScope({ selector: service.selector, namespaces: [service.namespace] }), service);
  return {
    servicesOf: (pod) => index.candidates(keysOfPod(pod)).filter((service) => selects(service, pod)),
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
