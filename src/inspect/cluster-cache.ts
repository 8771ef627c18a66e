import { EventEmitter } from 'node:events';
import * as z from 'zod';
import type { KubeApi } from '../clients/kubernetes/api.js';
import { type AnyInformer, Informer, type Resource } from '../clients/kubernetes/informer.js';
import { explainAccess } from '../clients/kubernetes/installation.js';
import { NODE_CLAIMS, NODE_CLASSES, NODE_POOLS } from '../clients/kubernetes/karpenter.js';
import { NODES } from '../clients/kubernetes/nodes.js';
import { deploymentGroupOf, PODS } from '../clients/kubernetes/pods.js';
import { epochMs, metadata } from '../clients/kubernetes/schemas.js';
import {
  ATTACHMENTS,
  DEPLOYMENTS,
  mattersToDrains,
  PDBS,
  SERVICES,
  VOLUMES,
} from '../clients/kubernetes/workloads.js';
import type { Log } from '../clients/log.js';
import { type Instance, parseProviderId } from '../domain/aws/instance.js';
import {
  type Attachment,
  type Deployment,
  type Node,
  type Pdb,
  type Pod,
  qualifiedName,
  type Service,
  type Volume,
} from '../domain/kubernetes/objects.js';
import type { NodeClaim } from '../domain/node-claim/node-claim.js';
import type { NodeClass } from '../domain/node-class/node-class.js';
import type { Member } from '../domain/node-pool/members.js';
import type { NodePool } from '../domain/node-pool/node-pool.js';
import { asksForTermination, mortiseMayEnd, type Owner, ownerOf } from '../domain/ownership/owner.js';
import { KARPENTER_LEASE, standbyReason } from '../domain/ownership/standby.js';
import type { ClusterFacts, Fleet, Surging } from '../domain/termination/facts.js';
import { fleetOf } from '../domain/termination/pacing.js';
import { isLocalTo } from '../domain/termination/volumes.js';

/** The one reader of a node's Kubernetes facts. A process needs seven watches, however many nodes it drains. */
export class ClusterCache extends EventEmitter<{ touched: [nodeName: string] }> {
  readonly nodes: Informer<Node>;
  readonly pods: Informer<Pod>;
  private readonly pdbs: Informer<Pdb>;
  private readonly attachments: Informer<Attachment>;
  private readonly volumes: Informer<Volume>;
  private readonly services: Informer<Service>;
  private readonly deployments: Informer<Deployment>;
  private readonly byNode = new EventEmitter<Record<string, []>>();
  private fleet: Fleet | undefined;

  /** `karpenter` is given in own mode only. */
  constructor(
    private readonly api: KubeApi,
    readonly karpenter?: KarpenterCache,
  ) {
    super();
    this.nodes = new Informer(api, NODES);
    this.pods = new Informer(api, PODS);
    this.pdbs = new Informer(api, PDBS);
    this.attachments = new Informer(api, ATTACHMENTS);
    this.volumes = new Informer(api, VOLUMES);
    this.services = new Informer(api, SERVICES);
    this.deployments = karpenter?.deployments ?? new Informer(api, DEPLOYMENTS);

    this.nodes.on('change', (before, after) => {
      this.fleet = undefined;
      this.touch((after ?? before)?.name);
    });
    this.pods.on('change', (before, after) => {
      this.touch((after ?? before)?.nodeName);
      this.touchSurged(after ?? before);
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
    for (const informer of this.informers) informer.on('current', () => this.touchLeaving());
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

  nodesOf(claim: NodeClaim | undefined): Node[] {
    return this.nodes.group(parseProviderId(claim?.status.providerID)?.id ?? '');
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
    return {
      node,
      claim: duplicates.length === 0 ? claim : undefined,
      pods,
      unschedulable: [...namespaces].flatMap((namespace) => this.pods.group(`unschedulable/${namespace}`)),
      owner: this.ownerOf(node, instance),
      pdbs: [...namespaces].flatMap((namespace) => this.pdbs.group(namespace)),
      services: [...namespaces].flatMap((namespace) => this.services.group(namespace)),
      surging: this.surgingAmong(pods),
      attachments: this.attachments.group(node.name).map((attachment) => ({
        ...attachment,
        claim: this.volumes.get(attachment.volumeName ?? '')?.claim,
      })),
      localVolumes: this.volumes.group('local').filter((volume) => isLocalTo(volume, node, pods)),
      fleet: () =>
        (this.fleet ??= fleetOf(
          this.nodes.all().filter((other) => mortiseMayEnd(other, this.ownerOf(other))),
        )),
    };
  }

  /** Calls back whenever this node's facts may have changed, until the returned function is called. */
  follow(nodeName: string, listener: () => void): () => void {
    // The name has a prefix because an emitter treats some names, "error" among them, as its own.
    this.byNode.on(`node/${nodeName}`, listener);
    return () => this.byNode.off(`node/${nodeName}`, listener);
  }

  private podsOf(deployment: Deployment | undefined): Pod[] {
    return deployment ? this.pods.group(`deployment/${qualifiedName(deployment)}`) : [];
  }

  private surgingAmong(pods: readonly Pod[]): Surging[] {
    const names = pods.flatMap(({ namespace, controller }) =>
      controller?.kind === 'Deployment' ? qualifiedName({ namespace, name: controller.name }) : [],
    );
    return [...new Set(names)].flatMap((name) => {
      const deployment = this.deployments.get(name);
      if (!deployment) return [];
      // A Deployment that has opted out may still have a pod to take back.
      const hasSurged = pods.some((pod) => pod.surge && deploymentGroupOf(pod) === `deployment/${name}`);
      if (!deployment.wantsSurge && !hasSurged) return [];
      const { namespace } = deployment;
      const own = this.podsOf(deployment);
      // A claim that is named after its pod is ephemeral: the replacement gets its own.
      const shared = own.flatMap((pod) =>
        pod.claimNames.filter((claim) => !claim.startsWith(`${pod.name}-`)),
      );
      const exclusiveClaims = shared.filter(
        (claim) => !this.volumes.group(qualifiedName({ namespace, name: claim }))[0]?.isShareable,
      );
      return { deployment, pods: own, exclusiveClaims };
    });
  }

  /** A pod anywhere may be the replacement that one of these waits for. */
  private touchSurged(pod: Pod | undefined): void {
    const group = pod && deploymentGroupOf(pod);
    if (!group) return;
    for (const surged of this.pods.group('surged/'))
      if (deploymentGroupOf(surged) === group) this.touch(surged.nodeName);
  }

  private get informers(): AnyInformer[] {
    return [this.nodes, this.pods, ...this.surroundings];
  }

  private touch(nodeName: string | undefined): void {
    if (nodeName === undefined) return;
    this.byNode.emit(`node/${nodeName}`);
    this.emit('touched', nodeName);
  }

  private touchLeaving(): void {
    for (const { name } of this.nodes.group('leaving')) this.touch(name);
  }
}

const leaseSchema = z.object({ metadata, spec: z.object({ renewTime: epochMs.optional() }).optional() });

const LEASES: Resource<{ name: string; renewedAtMs?: number }> = {
  path: '/apis/coordination.k8s.io/v1/leases',
  query: { fieldSelector: `metadata.name=${KARPENTER_LEASE}` },
  parse(raw) {
    const { metadata, spec } = leaseSchema.parse(raw);
    return { name: qualifiedName(metadata), renewedAtMs: spec?.renewTime };
  },
  keyOf: ({ name }) => name,
};

/** Own mode's watches: Karpenter's objects, and signs of a Karpenter that is running or meant to be. */
export class KarpenterCache {
  readonly classes: Informer<NodeClass>;
  readonly claims: Informer<NodeClaim>;
  readonly pools: Informer<NodePool>;
  /** Set by a command that reads these objects where no Mortise is in charge of them. */
  isObserved = false;
  /** All Deployments are watched, since a Karpenter that was not installed by its chart may lack the chart's label. */
  readonly deployments: Informer<Deployment>;
  private readonly leases;

  constructor(api: KubeApi) {
    this.classes = new Informer(api, NODE_CLASSES);
    this.claims = new Informer(api, NODE_CLAIMS);
    this.pools = new Informer(api, NODE_POOLS);
    this.deployments = new Informer(api, DEPLOYMENTS);
    this.leases = new Informer(api, LEASES);
  }

  async run(log: Log, signal: AbortSignal): Promise<void> {
    await Promise.all([...this.objects, ...this.signs].map((informer) => informer.run(log, signal)));
  }

  get objects(): AnyInformer[] {
    return [this.classes, this.claims, this.pools];
  }

  /** The Deployments are a sign too, but the ClusterCache reads those. */
  get signs(): AnyInformer[] {
    return [this.leases];
  }

  /** The sign of a Karpenter, if one is seen. */
  get sign(): string | undefined {
    return standbyReason(this.seen, Date.now());
  }

  get standbyReason(): string | undefined {
    const unreadable = this.deployments.problem ?? this.leases.problem;
    // A drain takes its deadline from the claim.
    return (
      standbyReason({ ...this.seen, unreadable }, Date.now()) ??
      (this.claims.problem && `it cannot watch NodeClaims (${this.claims.problem})`)
    );
  }

  private get seen(): Parameters<typeof standbyReason>[0] {
    const deployments = this.deployments
      .group('karpenter')
      .map((deployment) => ({ name: qualifiedName(deployment), replicas: deployment.replicas }));
    return { deployments, leases: this.leases.all() };
  }
}
