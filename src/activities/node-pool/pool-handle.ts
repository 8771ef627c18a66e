import { randomInt } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { hasStatus } from '../../clients/kubernetes/errors.js';
import { NODE_CLAIMS } from '../../clients/kubernetes/node-claims.js';
import { NODE_POOLS } from '../../clients/kubernetes/node-pools.js';
import { karpenterMetrics } from '../../clients/metrics.js';
import { PENDING_CLAIMS } from '../../domain/kubernetes/names.js';
import type { NodePool, NodePoolStatus, PendingClaim } from '../../domain/node-pool/node-pool.js';
import type { PoolFacts } from '../../domain/node-pool/roster.js';
import { claimManifest, claimNameOf } from '../../domain/node-pool/template.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { asStored } from '../../domain/primitives/json.js';
import { Handle } from '../handle.js';
import type { OwnServices } from '../services.js';

export class PoolHandle extends Handle<NodePool> {
  constructor(services: OwnServices, pool: NodePool, signal: AbortSignal) {
    super(services, NODE_POOLS, pool, signal);
  }

  get pool(): NodePool {
    return this.object;
  }

  /** Throws `Conflict` if the pool has changed since it was read. Call it before acting on its claims. */
  fence(): Promise<void> {
    return this.patch({ metadata: {} });
  }

  /**
   * Creates one claim for each wish. The names go on the pool first, and a name that is there already is used again,
   * so an attempt that crashed or still runs beside this one makes the very same claims.
   */
  async addClaims(
    { spec, revision, members }: PoolFacts,
    wishes: readonly Omit<PendingClaim, 'name'>[],
  ): Promise<void> {
    const existing = new Set(members.map(({ claim }) => claim.name));
    const unused = this.pool.pending.filter(({ name }) => !existing.has(name));
    const pending = wishes.map(({ replaces }): PendingClaim => {
      const index = unused.findIndex((earlier) => earlier.replaces === replaces);
      const suffix = randomInt(36 ** 7, 36 ** 8).toString(36);
      return (
        (index < 0 ? undefined : unused.splice(index, 1)[0]) ?? {
          name: claimNameOf(this.pool.name, suffix),
          replaces,
        }
      );
    });

    if (pending.length > 0)
      await this.patch({ metadata: { annotations: { [PENDING_CLAIMS]: JSON.stringify(pending) } } });
    await allFinished(
      pending.map((claim) =>
        this.create(
          claimManifest(this.pool, spec, claim, revision),
          claim.replaces ? 'drifted' : 'provisioned',
        ),
      ),
    );
    await this.annotate({ [PENDING_CLAIMS]: null });
  }

  async setStatus(status: NodePoolStatus): Promise<void> {
    if (isDeepStrictEqual(asStored(status), this.pool.status)) return;
    const erased = Object.fromEntries(
      Object.keys(this.pool.status.resources ?? {}).map((name) => [name, null]),
    );
    await this.patch({ status: { ...status, resources: { ...erased, ...status.resources } } });
  }

  private async create(manifest: object, reason: string): Promise<void> {
    this.assertInCharge();
    try {
      await this.services.api.create(NODE_CLAIMS.path, manifest, { signal: this.signal });
      karpenterMetrics.claimsCreated.inc({ reason, nodepool: this.pool.name });
    } catch (error) {
      if (!hasStatus(error, 409)) throw error;
    }
  }
}
