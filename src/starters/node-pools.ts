import { isDeepStrictEqual } from 'node:util';
import type { OperatorContext } from '../controllers/context.js';
import { blockerKey } from '../domain/blockers/blocker.js';
import { OVERRIDES, ROLLOUT, ROLLOUT_MARK, SOAK } from '../domain/names/names.js';
import { driftReasonOf } from '../domain/node-claim/drift.js';
import type { NodeClaim } from '../domain/node-claim/node-claim.js';
import { hasPoolWorkflow } from '../domain/node-pool/deletion.js';
import { isInitialized, isServing, protectionOf, whyDue } from '../domain/node-pool/members.js';
import type { NodePool } from '../domain/node-pool/node-pool.js';
import { lastingBlockers } from '../domain/node-pool/replacing.js';
import { isLeaving, isReleased } from '../domain/ownership/owner.js';
import { isFreeFor } from '../domain/replacement/choice.js';
import type { KarpenterCache } from '../inspect/karpenter-cache.js';
import { KarpenterStarter } from './karpenter-objects.js';
import { hasClassChanged } from './node-classes.js';

/** Wake-ups are batched, since a large pool's claims change all the time and each reconcile lists them all. */
const GATHER_MS = 200;
const GATHER_MS_PER_CLAIM = 5;

/** Wakes a pool's workflow when the pool or its class is edited, or the state of one of its claims changes. */
export function watchPools(
  operator: OperatorContext,
  { pools, classes, claims }: KarpenterCache,
): KarpenterStarter<NodePool> {
  const { cache } = operator;
  const starter = new KarpenterStarter(operator, 'NodePool', pools, hasPoolWorkflow);
  const gathering = new Set<string>();
  /** By claim name. */
  const signatures = new Map<string, string>();

  function wake(name: string | undefined): void {
    if (name === undefined || gathering.has(name)) return;
    gathering.add(name);
    setTimeout(
      () => {
        gathering.delete(name);
        const pool = pools.get(name);
        if (pool && hasPoolWorkflow(pool, pool)) starter.wake(pool);
      },
      GATHER_MS + GATHER_MS_PER_CLAIM * (pools.get(name)?.status.nodes ?? 0),
    ).unref();
  }

  function consider(claim: NodeClaim): void {
    if (!claim.pool) return;
    const member = cache.memberOf(claim);
    const node = member.facts?.node;
    // While a pool is halted, a node that has not drifted may be due all the same.
    const isDue = (whyDue(member, Date.now()) ?? pools.get(claim.pool.name)?.halt) !== undefined;
    const signature = JSON.stringify([
      [
        claim.uid,
        claim.pool,
        claim.status.providerID,
        claim.deletedAtMs,
        driftReasonOf(claim),
        isReleased(claim),
      ],
      [
        isInitialized(member),
        isServing(member),
        isDue && protectionOf(member, Date.now())?.message,
        isDue && node && [isLeaving(node), isFreeFor('NodePool', node)],
        claim.annotations[ROLLOUT_MARK],
      ],
    ]);
    if (signatures.get(claim.name) !== signature) wake(claim.pool.name);
    signatures.set(claim.name, signature);
  }

  for (const { name } of pools.all()) wake(name);
  pools.on('change', (before, after) => {
    if (after && !isDeepStrictEqual(before && inputsOf(before), inputsOf(after))) starter.wake(after);
    else if (after && !isDeepStrictEqual(before && progressOf(before), progressOf(after))) wake(after.name);
  });
  classes.on('change', (before, after) => {
    if (!hasClassChanged(before, after)) return;
    for (const { name, className } of pools.all()) if (className === (after ?? before)?.name) wake(name);
  });
  claims.on('change', (before, after) => {
    if (before && before.pool?.name !== after?.pool?.name) {
      signatures.delete(before.name);
      wake(before.pool?.name);
    }
    if (after) consider(after);
  });
  cache.on('touched', (nodeName) => cache.claimsOf(cache.nodes.get(nodeName)).forEach(consider));
  return starter;
}

/** The parts of a pool that others write, and so the changes that call for a reconcile. */
function inputsOf({ uid, generation, deleting, finalizers, launches, annotations }: NodePool): unknown {
  return [
    uid,
    generation,
    deleting,
    finalizers,
    launches,
    annotations[ROLLOUT.halted],
    annotations[OVERRIDES.released],
    annotations[SOAK],
  ];
}

/** What its replacements report that its next choice or its status rests on. */
function progressOf({ record }: NodePool): unknown {
  const { underWay = [], halt, canaryPassed, trials = [] } = record?.status ?? {};
  return [
    underWay.map((one) => [one.uid, one.healthyAtMs, lastingBlockers(one).map(blockerKey)]),
    trials.map(({ key }) => key),
    halt?.atMs,
    canaryPassed?.atMs,
  ];
}
