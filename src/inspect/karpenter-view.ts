import { z } from 'zod';
import type { KubeApi } from '../clients/kubernetes/api.js';
import { Mirror, type AnyMirror, type Resource } from '../clients/kubernetes/mirror.js';
import { epochMs, listOf, metadata } from '../clients/kubernetes/schemas.js';
import type { Log } from '../clients/log.js';
import { qualifiedName } from '../domain/objects.js';
import { KARPENTER_LEASE, standbyReason } from '../domain/standby.js';
import { NODE_CLAIMS } from '../clients/kubernetes/node-claims.js';
import { NODE_CLASSES } from '../clients/kubernetes/node-classes.js';
import type { NodeClaim } from '../domain/node-claim/node-claim.js';
import type { NodeClass } from '../domain/node-class/node-class.js';
import { NODE_POOLS } from '../clients/kubernetes/node-pools.js';
import type { NodePool } from '../domain/node-pool/node-pool.js';

const deploymentSchema = z.object({
  metadata,
  spec: z.object({
    replicas: z.number().default(1),
    template: z.object({
      spec: z.object({ containers: listOf(z.object({ image: z.string().default('') })) }),
    }),
  }),
});

// All of them, since a Karpenter that was not installed by its chart need not have the chart's label.
const DEPLOYMENTS: Resource<{ name: string; replicas: number; isKarpenter: boolean }> = {
  path: '/apis/apps/v1/deployments',
  parse(raw) {
    const { metadata, spec } = deploymentSchema.parse(raw);
    const isKarpenter =
      [metadata.name, metadata.labels['app.kubernetes.io/name']].includes('karpenter') ||
      spec.template.spec.containers.some(({ image }) => /karpenter\/controller([:@]|$)/.test(image));
    return { name: qualifiedName(metadata), replicas: spec.replicas, isKarpenter };
  },
  keyOf: ({ name }) => name,
  groupOf: ({ isKarpenter }) => (isKarpenter ? 'karpenter' : undefined),
};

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
export class KarpenterView {
  readonly classes: Mirror<NodeClass>;
  readonly claims: Mirror<NodeClaim>;
  readonly pools: Mirror<NodePool>;
  /** Set by a command that reads these objects where no Mortise is in charge of them. */
  isObserved = false;
  private readonly deployments;
  private readonly leases;

  constructor(api: KubeApi) {
    this.classes = new Mirror(api, NODE_CLASSES);
    this.claims = new Mirror(api, NODE_CLAIMS);
    this.pools = new Mirror(api, NODE_POOLS);
    this.deployments = new Mirror(api, DEPLOYMENTS);
    this.leases = new Mirror(api, LEASES);
  }

  async run(log: Log, signal: AbortSignal): Promise<void> {
    await Promise.all([...this.objects, ...this.signs].map((mirror) => mirror.run(log, signal)));
  }

  get objects(): AnyMirror[] {
    return [this.classes, this.claims, this.pools];
  }

  get signs(): AnyMirror[] {
    return [this.deployments, this.leases];
  }

  /** The sign of a Karpenter, if one is seen. */
  get sign(): string | undefined {
    return standbyReason(
      { deployments: this.deployments.group('karpenter'), leases: this.leases.all() },
      Date.now(),
    );
  }

  get standbyReason(): string | undefined {
    const unreadable = this.deployments.problem ?? this.leases.problem;
    const signs = { deployments: this.deployments.group('karpenter'), leases: this.leases.all(), unreadable };
    // A drain takes its deadline from the claim.
    return (
      standbyReason(signs, Date.now()) ??
      (this.claims.problem && `it cannot watch NodeClaims (${this.claims.problem})`)
    );
  }
}
