import { setMaxListeners } from 'node:events';
import { KubeApi, type Query } from '../clients/kubernetes/api.js';
import { type KubeconfigChoice, loadKubeConfig } from '../clients/kubernetes/config.js';
import { hasStatus, KubeError } from '../clients/kubernetes/errors.js';
import { type AnyInformer, Informer } from '../clients/kubernetes/informer.js';
import { installationIn, readPublished } from '../clients/kubernetes/installation.js';
import { assumedNode } from '../clients/kubernetes/nodes.js';
import { POLICIES } from '../clients/kubernetes/policies.js';
import { repairsIn } from '../clients/kubernetes/repairs.js';
import { NODE_ROLLOUTS } from '../clients/kubernetes/rollouts.js';
import { PODS_WITH_SCHEDULING } from '../clients/kubernetes/scheduling.js';
import { withDeadline } from '../clients/retry.js';
import { OWNERS } from '../domain/explain/explanation.js';
import type { Repairs } from '../domain/explain/health.js';
import type { NodeFacts } from '../domain/explain/node.js';
import type { Installation } from '../domain/install/installation.js';
import { ambiguousName, nodesKnownAs } from '../domain/kubernetes/node-names.js';
import { isBlockedBy, type Node, type Pod } from '../domain/kubernetes/objects.js';
import { isService } from '../domain/kubernetes/pod-health.js';
import { describeUnreadable } from '../domain/kubernetes/unreadable.js';
import { DEFAULT_NODE_SELECTOR } from '../domain/names/names.js';
import type { RolloutPolicy } from '../domain/policy/policy.js';
import { messageOf, UserError } from '../domain/primitives/errors.js';
import {
  formatSelector,
  matches,
  parseSelector,
  type Selector,
} from '../domain/primitives/label-selectors.js';
import { unknownName } from '../domain/primitives/nearest.js';
import { byText, oneLine, quoted } from '../domain/primitives/text.js';
import { MINUTE_MS, SECOND_MS } from '../domain/primitives/time.js';
import type { NodeRollout } from '../domain/rollout/rollout.js';
import { awaitOtherReplica } from '../domain/termination/last-replica.js';
import { pdbCoverageOf } from '../domain/termination/pdbs.js';
import { ClusterCache } from './cluster-cache.js';
import { KarpenterCache } from './karpenter-cache.js';

const REACH_MS = 5 * SECOND_MS;
/** Past this many nodes, one list of all pods is cheaper than a list for each. */
const MAX_POD_LISTS = 40;
const DEFAULT_POLICY = {
  minDrainMs: 5 * SECOND_MS,
  volumeDetachTimeoutMs: 10 * MINUTE_MS,
  maxRetiring: { count: 1 },
  surgeTimeoutMs: 10 * MINUTE_MS,
};

/** What flags can say in place of a worker's published settings. */
export interface Given extends KubeconfigChoice {
  clusterName?: string;
  karpenterApi?: Installation['karpenterApi'];
  temporalUiUrl?: string;
}

/** The cluster as one command sees it: listed once, with no watch, and with whatever could not be read noted. */
export class Snapshot {
  readonly karpenter: KarpenterCache;
  readonly cache: ClusterCache;
  /** Empty until `loadRollouts` is called. */
  readonly rollouts: Informer<NodeRollout>;
  /** Empty until `loadPolicies` is called. */
  readonly policies: Informer<RolloutPolicy>;
  installation: Installation | undefined;
  repairs: Repairs | undefined;
  private readonly signal = new AbortController().signal;
  /** What the answer lacks, as sentences. */
  readonly missing: string[] = [];
  /** Set once `loadOnly` has been called. */
  onlyNamespace: string | undefined;
  onPodRead: (() => void) | undefined;
  /** The nodes whose pods have been loaded. */
  private loaded: Set<string> | 'all' = new Set();

  private constructor(
    readonly api: KubeApi,
    private readonly given: Given,
  ) {
    setMaxListeners(0, this.signal);
    this.karpenter = new KarpenterCache(api);
    this.rollouts = new Informer(api, NODE_ROLLOUTS);
    this.policies = new Informer(api, POLICIES);
    const parse = (raw: unknown): Pod => {
      this.onPodRead?.();
      return PODS_WITH_SCHEDULING.parse(raw);
    };
    this.cache = new ClusterCache(api, this.karpenter, { ...PODS_WITH_SCHEDULING, parse });
  }

  /** Reads only the settings, which also proves that the API server answers. */
  static async connect(given: Given): Promise<Snapshot> {
    const snapshot = new Snapshot(new KubeApi(loadKubeConfig(process.env, given)), given);
    // A credential plugin has a time limit of its own.
    await snapshot.api.credentials.current();
    try {
      const published = await withDeadline(REACH_MS, undefined, (bounded) =>
        readPublished(snapshot.api, bounded),
      );
      snapshot.installation = published && installationIn(published);
      snapshot.repairs = published && {
        settings: snapshot.installation?.repair,
        records: repairsIn(published),
      };
    } catch (error) {
      throw new UserError(
        `Cannot reach Kubernetes at ${snapshot.api.server} (${messageOf(error)}); check that kubectl works.`,
      );
    }
    snapshot.karpenter.isObserved = snapshot.mode !== 'own';
    return snapshot;
  }

  static async take(given: Given): Promise<Snapshot> {
    const snapshot = await Snapshot.connect(given);
    await snapshot.load({ needsNodes: true });
    return snapshot;
  }

  /** Loads everything but the pods. */
  async load({ needsNodes }: { needsNodes: boolean }): Promise<void> {
    const { cache, karpenter } = this;
    await this.tryLoading([cache.nodes, ...cache.surroundings, ...karpenter.objects]);
    if (needsNodes && cache.nodes.problem) throw new UserError(`Cannot list Nodes (${cache.nodes.problem}).`);
    const hasKarpentersObjects =
      karpenter.claims.all().length + karpenter.classes.all().length + karpenter.pools.all().length > 0;
    if (hasKarpentersObjects || this.mode === 'own') await this.tryLoading(karpenter.signs);
    this.noteUnreadable();
  }

  /** For a user who may read only this namespace. It returns the Nodes of its pods, as far as those tell of them. */
  async loadOnly(namespace: string): Promise<Node[]> {
    const { cache } = this;
    this.onlyNamespace = namespace;
    this.missing.splice(
      0,
      Infinity,
      'The Nodes and the other namespaces, so placement, admission webhooks, local volumes and kubelet versions are not checked',
    );
    await this.tryLoading(
      [cache.pods, cache.pdbs, cache.services, cache.deployments].map((informer) => ({
        load: (signal) => informer.load(signal, undefined, namespace),
      })),
    );
    this.loaded = 'all';
    this.noteUnreadable();
    const names = new Set(cache.pods.all().flatMap(({ nodeName }) => nodeName ?? []));
    return [...names].sort().map(assumedNode);
  }

  /** Forgets what was loaded, for a command that looks more than once. */
  reload(): Promise<void> {
    this.loaded = new Set();
    this.missing.length = 0;
    return this.load({ needsNodes: false });
  }

  /** A role from before rollouts may not list them. That is worth saying only if a Node shows that there is one. */
  async loadRollouts(): Promise<void> {
    await this.rollouts.load(this.signal).catch((error: unknown) => {
      if (!hasStatus(error, 403) || this.cache.nodes.all().some(({ rollout }) => rollout && !rollout.kind))
        this.lacks(error);
    });
  }

  /** The same goes for policies, of which only a rollout's owner would show that there is one. */
  async loadPolicies(): Promise<void> {
    await this.policies.load(this.signal).catch((error: unknown) => {
      if (!hasStatus(error, 403) || this.rollouts.all().some(({ owner }) => owner)) this.lacks(error);
    });
  }

  /** Without either, nothing can be said of where a namespace's pods are going. */
  async loadNodesAndPodsOf(namespace: string): Promise<void> {
    const { nodes, pods } = this.cache;
    await Promise.all([nodes.load(this.signal), pods.load(this.signal, undefined, namespace)]).catch(
      (error: unknown) => {
        throw new UserError(`Cannot list the Nodes and the namespace's pods (${messageOf(error)}).`);
      },
    );
  }

  get nodeSelector(): Selector {
    return parseSelector(this.installation?.nodeSelector ?? DEFAULT_NODE_SELECTOR);
  }

  get clusterName(): string | undefined {
    return this.given.clusterName ?? this.installation?.clusterName;
  }

  /** The name that decides what a worker does, which is its own whatever this command was told. */
  get workerClusterName(): string | undefined {
    return this.installation?.clusterName ?? this.given.clusterName;
  }

  /** The flags and variables of this command that disagree with what the worker has published. */
  get disagreements(): string[] {
    const settings = [
      ['clusterName', '--cluster-name or CLUSTER_NAME'],
      ['karpenterApi', '--karpenter-api'],
    ] as const;
    return settings.flatMap(([key, flag]) => {
      const [given, published] = [this.given[key], this.installation?.[key]];
      return given && published && given !== published
        ? `${flag} is ${quoted(given)} here, which differs from the worker's, ${quoted(published)}. Check which cluster your kubeconfig selects.`
        : [];
    });
  }

  /** The time by the API server's clock, since a laptop's may be wrong. */
  now(): number {
    return this.api.now();
  }

  get mode(): Installation['karpenterApi'] {
    return this.given.karpenterApi ?? this.installation?.karpenterApi ?? 'observe';
  }

  get uiUrl(): string | undefined {
    return this.given.temporalUiUrl ?? this.installation?.temporal.uiUrl;
  }

  /** Who is in charge of Karpenter's objects. */
  get owner(): string {
    return this.cache.ownsKarpenterNodes ? OWNERS.mortise : OWNERS.karpenter;
  }

  /** Loads these nodes' pods, or every node's by default, and the pods that wait to be scheduled. */
  async loadPods(more?: readonly string[]): Promise<void> {
    const { loaded } = this;
    if (loaded === 'all' || more?.every((name) => loaded.has(name))) return;
    const nodeNames = more && [...new Set([...loaded, ...more])];
    const { cache } = this;
    const isFew = nodeNames !== undefined && nodeNames.length <= MAX_POD_LISTS;
    const named = isFew ? nodeNames.flatMap((name) => cache.nodes.get(name) ?? []) : [];
    const siblings = named.flatMap((node) => cache.factsOf(node).siblings.map((other) => other.node.name));
    const queries = isFew
      ? [...new Set(['', ...nodeNames, ...siblings])].map((name) => ({
          fieldSelector: `spec.nodeName=${name}`,
        }))
      : undefined;
    const load = (wanted?: Query[]): Promise<void> =>
      cache.pods.load(this.signal, wanted).catch((error: unknown) => this.lacks(error));
    await load(queries);
    this.loaded = queries ? new Set(nodeNames) : 'all';

    // A surged pod's replacement is on another node. So may be a last replica's, and the other pods of PDBs that overlap.
    const needingMore = named
      .map((node) => this.factsOf(node))
      .flatMap((facts) =>
        facts.pods.filter(
          (pod) =>
            pod.surge !== undefined ||
            pdbCoverageOf(pod, facts.pdbs).state === 'overlap' ||
            (isService(pod) && isBlockedBy(facts.node, 'LastReplica')) ||
            awaitOtherReplica(pod, facts, this.now()),
        ),
      );
    const namespaces = [...new Set(needingMore.map(({ namespace }) => namespace))];
    if (queries && namespaces.length > 0)
      await load([
        ...queries,
        ...namespaces.map((name) => ({ fieldSelector: `metadata.namespace=${name}` })),
      ]);
    this.noteUnreadable();
  }

  /** Finds a Node by its name, its instance's id, a short name or an address. It throws if that could mean several. */
  findNode(name: string): Node | undefined {
    const { cache } = this;
    const exact = cache.nodes.get(name) ?? (name.startsWith('i-') ? cache.nodesOn(name)[0] : undefined);
    const found = exact ? [exact] : nodesKnownAs(name, cache.nodes.all());
    if (found.length > 1)
      throw ambiguousName(
        name,
        found.map((node) => node.name),
      );
    return found[0];
  }

  /** The Nodes that a selector matches, by name. It throws if there is none, since that is usually a typo. */
  nodesMatching(selector: Selector): Node[] {
    const nodes = this.cache.nodes.all().filter(({ labels }) => matches(selector, labels));
    if (nodes.length === 0)
      throw new UserError(
        selector.length > 0 ? `No Node matches ${formatSelector(selector)}.` : 'The cluster has no Nodes.',
      );
    return nodes.sort((a, b) => byText(a.name, b.name));
  }

  /** As `findNode`, but it also takes the name of the Node's claim, and throws if there is no such Node. */
  node(name: string): Node {
    const { cache, karpenter } = this;
    const bare = name.replace(/^(nodes?|no|nodeclaims?)\//, '');
    const node = this.findNode(bare) ?? cache.nodesOf(karpenter.claims.get(bare))[0];
    if (node) return node;
    this.assertReadable(bare);
    throw unknownName(
      'Node',
      bare,
      cache.nodes.all().map((other) => other.name),
    );
  }

  /** An object that had to be skipped must not be reported as absent. */
  assertReadable(name: string): void {
    const skipped = this.cache.unreadable.find(({ subject }) => subject.replace(/^\w+\//, '') === name);
    if (skipped) throw new UserError(`${describeUnreadable(skipped)}.`);
  }

  /** Until EC2 has been asked, the instance is taken to be as the worker last saw it. */
  factsOf(node: Node): NodeFacts {
    const policy = this.installation?.policy ?? DEFAULT_POLICY;
    return {
      ...this.cache.recordedFactsOf(node, this.workerClusterName ?? '', policy),
      repairs: this.repairs,
    };
  }

  private async tryLoading(informers: readonly Pick<AnyInformer, 'load'>[]): Promise<void> {
    const loads = await Promise.allSettled(informers.map((informer) => informer.load(this.signal)));
    // Failures are noted in the order asked, not the order answered, so that the output is the same each time.
    for (const load of loads) if (load.status === 'rejected') this.lacks(load.reason);
  }

  private noteUnreadable(): void {
    const sentences = this.cache.unreadable.map((object) => `Kubernetes: ${describeUnreadable(object)}`);
    this.missing.push(...sentences.filter((sentence) => !this.missing.includes(sentence)));
  }

  /** Notes a refusal as something missing from the answer. Any other failure ends the command. */
  lacks(error: unknown): void {
    if (!(error instanceof KubeError)) throw new UserError(`Cannot read the cluster (${messageOf(error)}).`);
    this.missing.push(`Kubernetes: ${oneLine(error.message)}`);
  }
}

/** For a command that has the flag `--cluster-gone`. */
export async function connectOrSuggestGone(given: Given): Promise<Snapshot> {
  return Snapshot.connect(given).catch((error: unknown) => {
    throw error instanceof UserError
      ? new UserError(`${error.message} If the cluster has been deleted, pass --cluster-gone.`)
      : error;
  });
}
