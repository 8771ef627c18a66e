import { EventEmitter } from 'node:events';
import { LRUCache } from 'lru-cache';
import type { KubeApi } from '../clients/kubernetes/api.js';
import { type AnyInformer, Informer, type Resource } from '../clients/kubernetes/informer.js';
import { explainAccess } from '../clients/kubernetes/installation.js';
import { NODES } from '../clients/kubernetes/nodes.js';
import { PODS } from '../clients/kubernetes/pods.js';
import {
  ATTACHMENTS,
  DEPLOYMENTS,
  mattersToDrains,
  PDBS,
  SERVICES,
  VOLUMES,
  WITH_NODE_PORTS,
} from '../clients/kubernetes/workloads.js';
import type { Log } from '../clients/log.js';
import type { Policy } from '../domain/annotations/policy.js';
import { type Instance, parseProviderId } from '../domain/aws/instance.js';
import type { ClusterView, Controller, Workload } from '../domain/judge/workload.js';
import {
  type Attachment,
  type Deployment,
  isBlockedBy,
  type Node,
  type Pdb,
  type Pod,
  qualifiedName,
  selects,
  type Service,
  type Volume,
  workloadKeyOf,
} from '../domain/kubernetes/objects.js';
import type { Unreadable } from '../domain/kubernetes/unreadable.js';
import type { NodeClaim } from '../domain/node-claim/node-claim.js';
import type { Member } from '../domain/node-pool/members.js';
import { currentFirst, supersedes } from '../domain/ownership/current-node.js';
import { asksForTermination, mortiseMayEnd, type Owner, ownerOf } from '../domain/ownership/owner.js';
import type {
  ClusterFacts,
  EndpointChanges,
  Facts,
  Fleet,
  Replicas,
  Surging,
} from '../domain/termination/facts.js';
import { changesEndpoint, withChange } from '../domain/termination/kube-proxy.js';
import { RECREATION_MS } from '../domain/termination/last-replica.js';
import { fleetOf } from '../domain/termination/pacing.js';
import { isLocalTo } from '../domain/termination/volumes.js';
import type { KarpenterCache } from './karpenter-cache.js';

/** The one reader of a node's Kubernetes facts. A process needs seven watches, however many nodes it drains. */
export class ClusterCache extends EventEmitter<{ touched: [nodeName: string] }> {
  readonly nodes: Informer<Node>;
  readonly pods: Informer<Pod>;
  readonly pdbs: Informer<Pdb>;
  private readonly attachments: Informer<Attachment>;
  readonly volumes: Informer<Volume>;
  readonly services: Informer<Service>;
  readonly deployments: Informer<Deployment>;
  private readonly byNode = new EventEmitter<Record<string, []>>();
  private fleet: Fleet | undefined;
  private endpointChanges: EndpointChanges | undefined;
  /** The UIDs of the pods whose eviction this process has just sent. */
  readonly evicting = new LRUCache<string, true>({ max: 20_000, ttl: RECREATION_MS });
  /** By workload, when one of its pods last began to terminate or went. */
  private readonly losses = new LRUCache<string, number>({ max: 20_000, ttl: RECREATION_MS });

  /** `karpenter` is given in own mode only. */
  constructor(
    private readonly api: KubeApi,
    readonly karpenter?: KarpenterCache,
    pods: Resource<Pod> = PODS,
  ) {
    super();
    this.setMaxListeners(0); // Each step of a rollout listens.
    this.nodes = new Informer(api, NODES);
    this.pods = new Informer(api, pods);
    this.pdbs = new Informer(api, PDBS);
    this.attachments = new Informer(api, ATTACHMENTS);
    this.volumes = new Informer(api, VOLUMES);
    this.services = new Informer(api, SERVICES);
    this.deployments = karpenter?.deployments ?? new Informer(api, DEPLOYMENTS);

    this.nodes.on('change', (before, after) => {
      this.fleet = undefined;
      const node = after ?? before;
      this.touch(node?.name);
      this.touchLastReplicas();
      // A Node that has gone is no longer indexed, so `touch` cannot find its siblings.
      if (node && !after) for (const { name } of this.siblingsOf(node)) this.touch(name);
    });
    this.pods.on('change', (before, after) => {
      const isLoss = before && (!after || (after.deletion && !before.deletion));
      if (isLoss) this.losses.set(workloadKeyOf(before) ?? '', Date.now());
      if (before && changesEndpoint(before, after) && this.isBehindService(before))
        this.endpointChanges = withChange(this.endpointChanges, Date.now());
      this.touch((after ?? before)?.nodeName);
      this.touchSurged(after ?? before);
      this.touchLastReplicas();
      if ((before?.unschedulable === undefined) !== (after?.unschedulable === undefined)) this.touchLeaving();
    });
    this.attachments.on('change', (before, after) => this.touch((after ?? before)?.nodeName));
    this.pdbs.on('change', () => this.touchLeaving());
    this.volumes.on('change', () => this.touchLeaving());
    this.services.on('change', (before, after) => {
      if ([before, after].some((service) => service && mattersToDrains(service))) this.touchLeaving();
    });
    this.deployments.on('change', (before, after) => {
      if (![before, after].some((deployment) => deployment?.wantsSurge)) return;
      for (const { nodeName } of this.podsOf(after ?? before)) this.touch(nodeName);
    });
    karpenter?.claims.on('change', (before, after) => {
      for (const { name } of this.nodesOf(after ?? before)) this.touch(name);
    });
    for (const informer of this.informers) {
      informer.on('current', () => this.touchLeaving());
      informer.on('unreadable', () => this.touchLeaving());
    }
  }

  /** Access is checked first, because a finalizer on a Node that we cannot drain would only strand it. */
  async checkAccess(signal: AbortSignal): Promise<void> {
    for (const { resource } of this.informers)
      await this.api.get(resource.path, { query: { limit: '1' }, signal }).catch(explainAccess);
  }

  async run(log: Log, signal: AbortSignal): Promise<void> {
    await Promise.all([
      ...this.informers.map((informer) => informer.run(log, signal)),
      this.karpenter?.run(log, signal),
    ]);
  }

  /** The resources that a reader which does not watch loads beside the Nodes and the pods. */
  get surroundings(): AnyInformer[] {
    return [this.pdbs, this.attachments, this.volumes, this.services, this.deployments];
  }

  /** While there is a problem, nothing may be decided from this cache. */
  get problem(): string | undefined {
    const behind = this.informers.find(({ problem }) => problem !== undefined);
    return behind && `cannot watch ${behind.resource.path}: ${behind.problem ?? ''}`;
  }

  /** Whether Karpenter's Nodes are Mortise's to end just now. */
  get ownsKarpenterNodes(): boolean {
    return this.karpenter?.isObserved === false && this.karpenter.standbyReason === undefined;
  }

  ownerOf(node: Node, instance?: Instance): Owner {
    return ownerOf(node, { ownsKarpenterNodes: this.ownsKarpenterNodes, instance });
  }

  /** Whether Mortise would drain this Node if it were deleted now. */
  drainsOnDeletion(node: Node): boolean {
    const owner = this.ownerOf(node);
    return owner.mortiseTerminates && owner.isFinalizerOn(node);
  }

  /** Whether it asks for a termination that is Mortise's to carry out just now. */
  isOursToEnd(node: Node): boolean {
    return asksForTermination(node) && mortiseMayEnd(node, this.ownerOf(node));
  }

  /** The Nodes that name this instance. If there are several, the one in use comes first. */
  nodesOn(instanceId = ''): Node[] {
    return currentFirst(this.nodes.group(instanceId));
  }

  nodesOf(claim: NodeClaim | undefined): Node[] {
    return this.nodesOn(parseProviderId(claim?.status.providerID)?.id);
  }

  /** `key` is `namespace/Kind/name`. */
  workloadOf(key: string): Workload {
    const [namespace = '', kind, name = ''] = key.split('/');
    const pods = this.pods.group(`workload/${key}`);
    if (kind !== 'Deployment') return { pods };
    const {
      replicas = 0,
      minReadyMs = 0,
      wantsSurge,
    } = this.deployments.get(qualifiedName({ namespace, name })) ?? {};
    return { pods, replicas, minReadyMs, wantsSurge };
  }

  /** `controllerOf` knows the workloads that are not Deployments. */
  viewAt(nowMs: number, controllerOf: (key: string) => Controller | undefined): ClusterView {
    return {
      nowMs,
      nodeNamed: (name) => this.nodes.get(name),
      podsOn: (name) => this.pods.group(name),
      pdbsOf: (pod) => this.pdbs.group(pod.namespace).filter((pdb) => selects(pdb, pod)),
      workloadOf: (key) => ({ ...controllerOf(key), ...this.workloadOf(key) }),
    };
  }

  /** Every object that had to be skipped. */
  get unreadable(): Unreadable[] {
    const informers = [...this.informers, ...(this.karpenter?.objects ?? [])];
    const claims = this.karpenter?.claims.all().flatMap(({ unreadable }) => unreadable ?? []) ?? [];
    return [...informers.flatMap(({ unreadable }) => [...unreadable.values()]), ...claims];
  }

  claimsOf(node: Node | undefined): NodeClaim[] {
    return this.karpenter?.claims.group(parseProviderId(node?.providerId)?.id ?? '') ?? [];
  }

  memberOf(claim: NodeClaim): Member {
    const [node] = this.nodesOf(claim);
    return { claim, facts: node && this.factsOf(node) };
  }

  factsOf(node: Node, instance?: Instance): ClusterFacts {
    const [claim, ...duplicates] = this.claimsOf(node);
    const pods = this.pods.group(node.name);
    const namespaces = new Set(pods.map(({ namespace }) => namespace));
    const siblings = this.siblingsOf(node).map((other) => ({
      node: other,
      pods: this.pods.group(other.name),
    }));
    // A volume that is pinned to a name that the kubelet has left behind is on the same disks.
    const onDisks = [{ node, pods }, ...siblings.filter((other) => !supersedes(other.node, node))];
    return {
      node,
      claim: duplicates.length === 0 ? claim : undefined,
      pods,
      unschedulable: [...namespaces].flatMap((namespace) => this.pods.group(`unschedulable/${namespace}`)),
      owner: this.ownerOf(node, instance),
      pdbs: [...namespaces].flatMap((namespace) => this.pdbs.group(namespace)),
      services: [...namespaces].flatMap((namespace) => this.services.group(namespace)),
      hasNodePorts: this.services.group(WITH_NODE_PORTS).length > 0,
      surging: this.surgingAmong(pods),
      siblings,
      unreadable: this.unreadableOn(node, pods),
      attachments: this.attachments.group(node.name).map((attachment) => ({
        ...attachment,
        claim: this.volumes.get(attachment.volumeName ?? '')?.claim,
      })),
      localVolumes: this.volumes
        .group('local')
        .filter((volume) => onDisks.some((one) => isLocalTo(volume, one.node, one.pods))),
      deploymentOf: (pod) => this.withPods(this.deploymentOf(pod)),
      replicasOf: memoized((key) => this.replicasOf(key)),
      endpoints: { isBehindService: (pod) => this.isBehindService(pod), changes: this.endpointChanges },
      podsUnder: (pdb) => this.pods.group(`namespace/${pdb.namespace}`).filter((pod) => selects(pdb, pod)),
      fleet: () =>
        (this.fleet ??= fleetOf(
          this.nodes.all().filter((other) => mortiseMayEnd(other, this.ownerOf(other))),
        )),
    };
  }

  /** For a reader that does not ask EC2: the instance and the flags are as the worker last recorded them. */
  recordedFactsOf(node: Node, cluster: string, policy: Policy): Facts {
    const state = node.progress.shutdownAtMs === undefined ? 'running' : 'shutting-down';
    return {
      ...this.factsOf(node),
      target: { cluster, node, instance: parseProviderId(node.providerId) ?? { id: '', zone: '' } },
      policy: node.blocked?.policy ?? policy,
      instance: node.blocked?.instance ?? { state, inCluster: true },
      joining: node.blocked?.joining,
    };
  }

  /** Calls back whenever this node's facts may have changed, until the returned function is called. */
  follow(nodeName: string, listener: () => void): () => void {
    // The name has a prefix because an emitter treats some names, "error" among them, as its own.
    this.byNode.on(`node/${nodeName}`, listener);
    return () => this.byNode.off(`node/${nodeName}`, listener);
  }

  private isBehindService(pod: Pod): boolean {
    return this.services.group(`namespace/${pod.namespace}`).some((service) => selects(service, pod));
  }

  private replicasOf(key: string): Replicas {
    const { pods, replicas } = this.workloadOf(key);
    return {
      wanted: replicas,
      pods,
      lostOneAtMs: this.losses.get(key),
      nodeNamed: (name) => this.nodes.get(name),
      isBeingEvicted: ({ uid }) => this.evicting.has(uid),
    };
  }

  private podsOf(deployment: Deployment | undefined): Pod[] {
    return deployment
      ? this.pods.group(`workload/${deployment.namespace}/Deployment/${deployment.name}`)
      : [];
  }

  private siblingsOf({ uid, providerId }: Node): Node[] {
    return this.nodesOn(parseProviderId(providerId)?.id).filter((other) => other.uid !== uid);
  }

  private unreadableOn(node: Node, pods: readonly Pod[]): Unreadable[] {
    const isMounted = (claim: string): boolean =>
      pods.some(({ namespace, claimNames }) =>
        claimNames.some((name) => qualifiedName({ namespace, name }) === claim),
      );
    return [this.pods, this.attachments, this.volumes]
      .flatMap(({ unreadable }) => [...unreadable.values()])
      .filter(({ nodeName, claim }) => nodeName === node.name || (claim !== undefined && isMounted(claim)));
  }

  private deploymentOf({ namespace, controller }: Pod): Deployment | undefined {
    return controller?.kind === 'Deployment'
      ? this.deployments.get(qualifiedName({ namespace, name: controller.name }))
      : undefined;
  }

  private surgingAmong(pods: readonly Pod[]): Surging[] {
    // A Deployment that has opted out may still have a pod to take back.
    const deployments = pods
      .filter((pod) => pod.surge ?? this.deploymentOf(pod)?.wantsSurge)
      .map((pod) => this.deploymentOf(pod));
    return [...new Set(deployments)].flatMap((deployment) => this.withPods(deployment) ?? []);
  }

  private withPods(deployment: Deployment | undefined): Surging | undefined {
    if (!deployment) return undefined;
    const { namespace } = deployment;
    const pods = this.podsOf(deployment);
    // The replacement gets ephemeral claims of its own.
    const shared = pods.flatMap((pod) =>
      pod.claimNames.filter((claim) => !pod.ephemeralClaimNames.includes(claim)),
    );
    const exclusiveClaims = shared.filter(
      (claim) => !this.volumes.group(qualifiedName({ namespace, name: claim }))[0]?.isShareable,
    );
    return { deployment, pods, exclusiveClaims };
  }

  /** A pod anywhere may be the replacement that one of these waits for. */
  private touchSurged(pod: Pod | undefined): void {
    const group = pod && workloadKeyOf(pod);
    if (!group) return;
    for (const surged of this.pods.group('surged/'))
      if (workloadKeyOf(surged) === group) this.touch(surged.nodeName);
  }

  /** Any pod or Node may be what one of these waits for. A drain that has not recorded the blocker yet looks by itself. */
  private touchLastReplicas(): void {
    for (const node of this.nodes.group('leaving'))
      if (isBlockedBy(node, 'LastReplica')) this.touch(node.name);
  }

  private get informers(): AnyInformer[] {
    return [this.nodes, this.pods, ...this.surroundings];
  }

  private touch(nodeName: string | undefined): void {
    if (nodeName === undefined) return;
    const node = this.nodes.get(nodeName);
    for (const name of [nodeName, ...(node ? this.siblingsOf(node).map((other) => other.name) : [])]) {
      this.byNode.emit(`node/${name}`);
      this.emit('touched', name);
    }
  }

  private touchLeaving(): void {
    for (const { name } of this.nodes.group('leaving')) this.touch(name);
  }
}

/** The pods of one workload on a node share one reading of it. */
function memoized(read: (key: string) => Replicas): (pod: Pod) => Replicas {
  const known: Record<string, Replicas> = {};
  return (pod) => {
    const key = workloadKeyOf(pod) ?? '';
    return (known[key] ??= read(key));
  };
}
