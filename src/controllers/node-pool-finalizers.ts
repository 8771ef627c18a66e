// Takes Mortise's finalizer off the pools that it has given up. Karpenter would never remove it.
import {
  NODE_POOLS,
  patchCustom,
  removePoolFinalizers,
  withoutPoolFinalizer,
} from '../clients/kubernetes/karpenter.js';
import { every } from '../clients/retry.js';
import { WorkQueue } from '../clients/work-queue.js';
import { isFinalizerLeftOver } from '../domain/node-pool/deletion.js';
import type { NodePool } from '../domain/node-pool/node-pool.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import type { ClusterContext } from './context.js';

const POLL_MS = SECOND_MS;

/** In own mode it follows releases and a Karpenter's return. In observe mode it clears up after an earlier own mode. */
export async function removeLeftOverFinalizers(context: ClusterContext, resyncMs: number): Promise<void> {
  const {
    api,
    cache: { karpenter },
    log,
    signal,
  } = context;

  async function remove(pool: NodePool): Promise<void> {
    if (await patchCustom(api, NODE_POOLS, pool, withoutPoolFinalizer(pool), signal))
      log.info({ nodepool: pool.name }, 'Removed the finalizer of a NodePool that Mortise no longer manages');
  }

  const tasks = new WorkQueue<() => Promise<void>>(context, "remove a NodePool's finalizer", 4, (task) =>
    task(),
  );
  if (!karpenter) {
    // During a rolling update, a worker that is still in own mode puts the finalizer back.
    const removeAll = (): void => tasks.add('all', () => removePoolFinalizers(api, signal));
    removeAll();
    return every(resyncMs, removeAll, signal);
  }

  // After a conflict the next poll tries again.
  const poll = (): void => {
    const isHandedBack = karpenter.sign !== undefined;
    for (const pool of karpenter.pools.all())
      if (isFinalizerLeftOver(pool, isHandedBack)) tasks.add(pool.uid, () => remove(pool));
  };
  return every(POLL_MS, poll, signal);
}
