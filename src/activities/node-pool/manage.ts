// One round of holding a static pool's replicas and replacing its nodes.
import { randomInt } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { unlessStatus } from '../../clients/kubernetes/api.js';
import { NODE_CLAIMS, NODE_POOLS } from '../../clients/kubernetes/karpenter.js';
import { readNode } from '../../clients/kubernetes/nodes.js';
import { erasing } from '../../clients/kubernetes/overrides.js';
import { listPodsOn } from '../../clients/kubernetes/pods.js';
import { karpenterMetrics } from '../../clients/metrics.js';
import { holding } from '../../domain/kubernetes/conditions.js';
import { PENDING_CLAIMS, PENDING_REMOVALS, ROLLOUT } from '../../domain/kubernetes/names.js';
import type { Finding } from '../../domain/lifecycle/blocker.js';
import { type Member, type Pair, type PoolFacts, rosterOf } from '../../domain/node-pool/members.js';
import {
  haltAnnotations,
  type NodePool,
  type NodePoolStatus,
  type PendingClaim,
} from '../../domain/node-pool/node-pool.js';
import { judgePair, planRollout } from '../../domain/node-pool/rollout.js';
import { planScaling, type Removal } from '../../domain/node-pool/scaling.js';
import { claimManifest, claimNameOf } from '../../domain/node-pool/template.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { asStored } from '../../domain/primitives/json.js';
import { counted } from '../../domain/primitives/text.js';
import { earliest, SECOND_MS } from '../../domain/primitives/time.js';
import { Handle, unlessConflict } from '../handle.js';
import { ClaimHandle } from '../node-claim/claim-handle.js';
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
    const erased = erasing(Object.keys(this.pool.status.resources ?? {}));
    await this.patch({ status: { ...status, resources: { ...erased, ...status.resources } } });
  }

  private async create(manifest: object, reason: string): Promise<void> {
    this.assertInCharge();
    const creation = this.services.api.create(NODE_CLAIMS.path, manifest, { signal: this.signal });
    if (await unlessStatus(creation, 409))
      karpenterMetrics.claimsCreated.inc({ reason, nodepool: this.pool.name });
  }
}

/** The operator's watch of Nodes may be ahead of ours, so its signal can come too early. */
const PAIR_POLL_MS = 10 * SECOND_MS;

export interface Round {
  /** Claims were made or deleted, so the rest of this is out of date. */
  hasActed: boolean;
  due: number;
  scaling: Finding[];
  rollout: Finding[];
  wakeAtMs?: number;
}

export async function manage(handle: PoolHandle, facts: PoolFacts): Promise<Round> {
  const nowMs = Date.now();
  const roster = rosterOf(facts);
  const scaling = planScaling(facts, roster, nowMs);
  const rollout = planRollout(facts, roster, nowMs);
  const round = {
    hasActed: true,
    due: rollout.due,
    scaling: scaling.finding ? [scaling.finding] : [],
    rollout: rollout.findings,
    wakeAtMs: earliest(
      scaling.wakeAtMs,
      rollout.wakeAtMs,
      roster.pairs.length > 0 ? nowMs + PAIR_POLL_MS : undefined,
    ),
  };

  // One kind of change in a round, since each alters what the next should be.
  if (scaling.removals.length > 0) {
    // So that an attempt which runs beside this one, with another cache of the pods, takes the same claims.
    await handle.patch({
      metadata: {
        annotations: { [PENDING_REMOVALS]: scaling.removals.map(({ member }) => member.claim.uid).join() },
      },
    });
    await allFinished(scaling.removals.map((removal) => remove(handle, removal)));
    return round;
  }
  await handle.annotate({ [PENDING_REMOVALS]: null });
  const ripe = roster.pairs.filter((pair) => judgePair(pair, facts, nowMs).action !== 'wait');
  let settled = 0;
  for (const pair of ripe) settled += Number(await settle(handle, pair, facts));
  if (settled > 0) return round;

  const wishes = [
    ...Array.from({ length: scaling.additions }, () => ({})),
    ...rollout.starts.map(({ claim }) => ({ replaces: claim.uid })),
  ];
  await handle.addClaims(facts, wishes);
  for (const { claim } of rollout.starts)
    handle.announce('Normal', 'DisruptionLaunching', `Launching a replacement for ${claim.name}.`);
  if (scaling.additions > 0)
    handle.services.log.info(
      { nodepool: facts.pool.name },
      `Adding ${counted(scaling.additions, 'NodeClaim')}`,
    );

  // So that the next rollout starts with a canary of its own.
  const isOver = rollout.due === 0 && facts.readiness.state === 'ready';
  if (isOver) await handle.annotate({ [ROLLOUT.proven]: null, [ROLLOUT.halted]: null });
  return { ...round, hasActed: wishes.length > 0 };
}

/** Judged again on the API server's own word about both nodes, since deleting one cannot be undone. */
async function settle(handle: PoolHandle, pair: Pair, facts: PoolFacts): Promise<boolean> {
  const { revision } = facts;
  const [old, fresh] = await allFinished([reread(handle, pair.old), reread(handle, pair.fresh)]);
  const verdict = judgePair({ old, fresh }, facts, Date.now());
  if (verdict.action === 'wait') return false;
  await handle.fence();

  if (verdict.action === 'discard' && verdict.halt) await handle.annotate(haltAnnotations(verdict.halt));
  if (verdict.action === 'finish' && fresh.claim.annotations[ROLLOUT.revision] === revision)
    await handle.annotate({ [ROLLOUT.proven]: revision });
  await remove(handle, verdict);
  return true;
}

async function reread({ services: { api, cache }, signal }: PoolHandle, { claim }: Member): Promise<Member> {
  const { nodeName } = claim.status;
  const node = nodeName === undefined ? undefined : await readNode(api, nodeName, signal);
  return {
    claim,
    facts: node && { ...cache.factsOf(node), pods: await listPodsOn(api, node.name, signal) },
  };
}

async function remove({ services, signal }: PoolHandle, { member, ...cause }: Removal): Promise<void> {
  const handle = new ClaimHandle(services, member.claim, signal);
  const deletion = async (): Promise<void> => {
    if (cause.reason === 'Drifted')
      await handle.setConditions([holding('DisruptionReason', 'Drifted', 'Drifted')]);
    await handle.delete('Normal', cause);
  };
  await unlessConflict(deletion());
}
