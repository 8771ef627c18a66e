import * as z from 'zod';
import type { KubeApi } from '../clients/kubernetes/api.js';
import { type AnyInformer, Informer, type Resource } from '../clients/kubernetes/informer.js';
import { NODE_CLAIMS, NODE_CLASSES, NODE_POOLS } from '../clients/kubernetes/karpenter.js';
import { epochMs, metadata, parseObject } from '../clients/kubernetes/schemas.js';
import { DEPLOYMENTS } from '../clients/kubernetes/workloads.js';
import type { Log } from '../clients/log.js';
import { type Deployment, qualifiedName } from '../domain/kubernetes/objects.js';
import type { NodeClaim } from '../domain/node-claim/node-claim.js';
import type { NodeClass } from '../domain/node-class/node-class.js';
import type { NodePool } from '../domain/node-pool/node-pool.js';
import { KARPENTER_LEASE, standbyReason } from '../domain/ownership/standby.js';

const leaseSchema = z.object({ metadata, spec: z.object({ renewTime: epochMs.optional() }).optional() });

const LEASES: Resource<{ name: string; renewedAtMs?: number }> = {
  path: '/apis/coordination.k8s.io/v1/leases',
  query: { fieldSelector: `metadata.name=${KARPENTER_LEASE}` },
  parse(raw) {
    const { metadata, spec } = parseObject('lease', leaseSchema, raw);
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
    this.pools = new Informer(api, NODE_POOLS).setMaxListeners(0); // Each step of a replacement listens.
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

  /** Why it cannot be told whether Karpenter's objects are Mortise's, if no Karpenter is seen and a watch is broken. */
  get unconfirmed(): string | undefined {
    if (this.sign) return undefined;
    const unreadable = this.deployments.problem ?? this.leases.problem;
    if (unreadable) return `it cannot tell whether Karpenter is running (${unreadable})`;
    // A drain takes its deadline from the claim.
    return this.claims.problem && `it cannot watch NodeClaims (${this.claims.problem})`;
  }

  get standbyReason(): string | undefined {
    return this.sign ?? this.unconfirmed;
  }

  private get seen(): Parameters<typeof standbyReason>[0] {
    const deployments = this.deployments
      .group('karpenter')
      .map((deployment) => ({ name: qualifiedName(deployment), replicas: deployment.replicas }));
    return { deployments, leases: this.leases.all() };
  }
}
