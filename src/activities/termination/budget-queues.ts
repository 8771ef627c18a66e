import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import type { Removal } from '../../clients/kubernetes/pods.js';
import type { Eviction } from '../../domain/termination/plan.js';
import { SECOND_MS } from '../../domain/time.js';

/** The gate tells when a budget opens. This only keeps the refusal's wording recent. */
const REFUSAL_LASTS_MS = 10 * SECOND_MS;

/**
 * Takes the evictions under one budget in turn, across every node of the process. At once they would collide on
 * its status, which the API server retries only after half a second, and all but a few would be refused.
 */
export class BudgetQueues {
  private readonly queues = new LRUCache<string, BudgetQueue>({
    max: 10_000,
    memoMethod: () => new BudgetQueue(),
  });

  /** Calls `evict`, unless another pod's refusal answers for this one. */
  inTurn(eviction: Eviction, evict: () => Promise<Removal>): Promise<Removal> {
    const { budgetUid } = eviction;
    return budgetUid ? this.queues.memo(budgetUid).inTurn(eviction, evict) : evict();
  }
}

class BudgetQueue {
  private readonly oneAtATime = pLimit(1);
  private refused: { removal: Removal; gate: string; askedAtMs: number } | undefined;

  inTurn({ pod, gate }: Eviction, evict: () => Promise<Removal>): Promise<Removal> {
    const queuedAtMs = performance.now();
    return this.oneAtATime(async () => {
      // A budget treats its ready pods alike, but may let an unready one go.
      if (!pod.ready) return evict();
      const { refused } = this;
      const sinceMs = refused?.gate === gate ? queuedAtMs - REFUSAL_LASTS_MS : queuedAtMs;
      if (refused && refused.askedAtMs > sinceMs) return refused.removal;

      const askedAtMs = performance.now();
      const removal = await evict();
      if (removal.outcome === 'refused' && removal.byBudget) this.refused = { removal, gate, askedAtMs };
      return removal;
    });
  }
}
