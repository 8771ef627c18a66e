// Karpenter's own drift and consolidation have no canary, so they wait until a rollout has proved the new version.
import { isDeepStrictEqual } from 'node:util';
import { ifUnchanged } from '../../clients/kubernetes/errors.js';
import { NODE_POOLS, readCustom } from '../../clients/kubernetes/karpenter.js';
import { DRIFT_PAUSED_BY, NODE_POOL_LABEL } from '../../domain/names/names.js';
import { isDriftPaused, NO_DRIFT } from '../../domain/node-pool/karpenters.js';
import type { NodePool } from '../../domain/node-pool/node-pool.js';
import { isStopping } from '../../domain/replacement/replacement.js';
import { waitingAmong } from '../../domain/rollout/order.js';
import { Conflict } from '../shared/writers.js';
import { type RolloutScope, writeEach } from './shared/scope.js';

/** Consolidation would otherwise move an old node's pods onto the canary. No GitOps controller reverts a Node's annotation. */
export async function protectFromKarpenter(scope: RolloutScope): Promise<void> {
  const { karpenterPools, underWay } = scope.rollout.status;
  const exposed = (karpenterPools ? waitingAmong(scope.markedNodes, underWay) : []).filter(
    ({ labels, doNotDisrupt }) => !doNotDisrupt && karpenterPools?.includes(labels[NODE_POOL_LABEL] ?? ''),
  );
  if (exposed.length > 0)
    await writeEach(exposed, (node) => scope.mark(node, node.rollout, { isUnderWay: true }));
}

/** A budget outlasts the rollout, which the Nodes' annotations do not. */
export async function pauseDrift(scope: RolloutScope): Promise<void> {
  for (const pool of await readPools(scope))
    if (pool.spec && !isDriftPaused(pool.spec))
      await writeBudgets(scope, pool, [...pool.spec.disruption.budgets, NO_DRIFT], scope.rollout.name);
}

/** After a halt or an abort the budget stays, since Karpenter would otherwise put the untried version on every node. */
export async function concludeDriftPause(scope: RolloutScope): Promise<void> {
  const isStopped = isStopping(scope.rollout);
  if (isStopped) await pauseDrift(scope);
  for (const pool of await readPools(scope)) {
    if (!pool.spec || !(DRIFT_PAUSED_BY in pool.annotations)) continue;
    const budgets = pool.spec.disruption.budgets.filter((budget) => !isDeepStrictEqual(budget, NO_DRIFT));
    if (!isStopped) await writeBudgets(scope, pool, budgets, null);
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
