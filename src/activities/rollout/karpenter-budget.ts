// Karpenter's own drift has no canary, so it waits until a rollout has proved the new version.
import { isDeepStrictEqual } from 'node:util';
import { ifUnchanged } from '../../clients/kubernetes/errors.js';
import { NODE_POOLS, readCustom } from '../../clients/kubernetes/karpenter.js';
import { DRIFT_PAUSED_BY } from '../../domain/names/names.js';
import { isDriftPaused, NO_DRIFT } from '../../domain/node-pool/karpenters.js';
import type { NodePool } from '../../domain/node-pool/node-pool.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { isStopping } from '../../domain/replacement/replacement.js';
import { Conflict } from '../shared/writers.js';
import type { RolloutScope } from './scope.js';

/** A GitOps controller may take the budget out again, and Karpenter looks for drifted nodes every ten seconds. */
const RECHECK_MS = 3 * SECOND_MS;

export async function holdBackKarpenter(scope: RolloutScope): Promise<void> {
  if (scope.nowMs < scope.budgetsCheckedAtMs + RECHECK_MS) return;
  for (const pool of await readPools(scope))
    if (pool.spec && !isDriftPaused(pool.spec))
      await writeBudgets(scope, pool, [...pool.spec.disruption.budgets, NO_DRIFT], scope.rollout.name);
  scope.budgetsCheckedAtMs = scope.nowMs;
}

/** After a halt or an abort the budget stays, since Karpenter would otherwise put the untried version on every node. */
export async function releaseKarpenter(scope: RolloutScope): Promise<void> {
  for (const pool of await readPools(scope)) {
    if (!pool.spec || !(DRIFT_PAUSED_BY in pool.annotations)) continue;
    const budgets = pool.spec.disruption.budgets.filter((budget) => !isDeepStrictEqual(budget, NO_DRIFT));
    if (!isStopping(scope.rollout)) await writeBudgets(scope, pool, budgets, null);
    else
      scope.event(
        'Warning',
        'DriftPaused',
        `NodePool ${pool.name} keeps a budget of zero for drift, so that Karpenter does not go on with this version. The next rollout that completes removes it.`,
      );
  }
}

async function readPools({ services, rollout, signal }: RolloutScope): Promise<NodePool[]> {
  const { karpenterPools = [] } = rollout.status;
  const pools = await Promise.all(
    karpenterPools.map((name) => readCustom(services.api, NODE_POOLS, name, signal)),
  );
  return pools.filter((pool) => pool !== undefined);
}

async function writeBudgets(
  { services, signal }: RolloutScope,
  { name, resourceVersion }: NodePool,
  budgets: readonly object[],
  pausedBy: string | null,
): Promise<void> {
  const patch = {
    metadata: { resourceVersion, annotations: { [DRIFT_PAUSED_BY]: pausedBy } },
    spec: { disruption: { budgets } },
  };
  if (!(await ifUnchanged(services.api.patch(`${NODE_POOLS.path}/${name}`, 'merge', patch, { signal }))))
    throw new Conflict();
}
