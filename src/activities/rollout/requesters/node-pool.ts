import { NODE_CLAIMS, NODE_CLASSES, NODE_POOLS, readCustom } from '../../../clients/kubernetes/karpenter.js';
import { baselinesOn } from '../../../domain/judge/baselines.js';
import type { Node } from '../../../domain/kubernetes/objects.js';
import { NODE_POOL_LABEL } from '../../../domain/names/names.js';
import type { NodeClaim } from '../../../domain/node-claim/node-claim.js';
import type { NodeClass } from '../../../domain/node-class/node-class.js';
import type { NodePool } from '../../../domain/node-pool/node-pool.js';
import { judgeReplacement, type ReplacementVerdict } from '../../../domain/node-pool/replacing.js';
import { rolloutFactsOf } from '../../../domain/node-pool/revision.js';
import { allFinished } from '../../../domain/primitives/all-finished.js';
import { withUncordoned } from '../../../domain/replacement/record.js';
import { factsReader } from '../shared/judging.js';
import { type ReplacementScope, STOPPED } from '../shared/scope.js';
import type { Requester } from './requester.js';
import { endUnplanned, markOldNode } from './unplanned.js';

export const nodePoolRequester: Requester = {
  hasHooks: true,
  async takeOldNode(scope) {
    await recordBaselines(scope);
    await markOldNode(scope);
  },
  reconsider,
  end: endUnplanned,
};

/** A pool has no plan, so its first replacement counts the services of all its nodes. */
async function recordBaselines(scope: ReplacementScope): Promise<void> {
  if (scope.rollout.status.services !== undefined) return;
  const nodes = scope.services.cache.nodes
    .all()
    .filter(({ labels }) => labels[NODE_POOL_LABEL] === scope.rollout.name);
  const factsOf = await factsReader(scope);
  await scope.update((set) => ({
    ...set.status,
    services: set.status.services ?? baselinesOn(factsOf(set), nodes),
  }));
}

async function reconsider(scope: ReplacementScope, old: Node): Promise<typeof STOPPED | undefined> {
  const { api, cache } = scope.services;
  const { karpenter } = cache;
  const { replacement, signal, rollout } = scope;
  const { claimName } = replacement;
  const [oldClaim] = cache.claimsOf(old);
  const judge = (
    pool?: NodePool,
    nodeClass?: NodeClass,
    claim?: NodeClaim,
    fresh?: NodeClaim,
  ): ReplacementVerdict =>
    pool?.spec && claim
      ? judgeReplacement(
          replacement,
          {
            ...rolloutFactsOf(pool, nodeClass),
            old: { claim, facts: cache.factsOf(old) },
            fresh,
            timeoutMs: rollout.settings.healthTimeoutMs,
          },
          scope.nowMs,
        )
      : { action: 'go-on' };

  const seen = karpenter?.pools.get(rollout.name);
  if (
    judge(
      seen,
      karpenter?.classes.get(seen?.className ?? ''),
      oldClaim,
      karpenter?.claims.get(claimName ?? ''),
    ).action === 'go-on'
  )
    return undefined;

  // Four watches need not agree with each other. A class is read after its claims, so that it is the newer.
  const [claim, fresh] = await allFinished(
    [oldClaim?.name, claimName].map(async (name) =>
      name === undefined ? undefined : readCustom(api, NODE_CLAIMS, name, signal),
    ),
  );
  const pool = await readCustom(api, NODE_POOLS, rollout.name, signal);
  const verdict = judge(
    pool,
    await readCustom(api, NODE_CLASSES, pool?.className ?? '', signal),
    claim,
    fresh,
  );
  if (verdict.action === 'go-on') return undefined;
  if (verdict.action === 'halt') return scope.halt(verdict.harm);
  if (verdict.untilMs !== undefined) {
    const entry = { uid: old.uid, untilMs: verdict.untilMs, isForPdb: true };
    await scope.update(({ status }) => withUncordoned(status, entry, scope.nowMs));
  }
  scope.event('Normal', 'ReplacementCalledOff', `${old.name} stays. ${verdict.message}`);
  return STOPPED;
}
