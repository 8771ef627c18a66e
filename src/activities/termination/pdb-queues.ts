import { LRUCache } from 'lru-cache';
import type { Removal } from '../../clients/kubernetes/pods.js';
import { pause } from '../../clients/retry.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { Eviction } from '../../domain/termination/stage.js';

/** A change of `pdbState` shows when a PDB opens. This limit only keeps the refusal's wording recent. */
const REFUSAL_LASTS_MS = 10 * SECOND_MS;
/** After this a pod goes out of turn, so that a slow eviction holds up no other node and no deadline. */
const MAX_WAIT_MS = 5 * SECOND_MS;

/** Resolves to undefined if the eviction is no longer due. */
type Evict = () => Promise<Removal | undefined>;

/**
 * Takes the evictions under one PDB in turn, across every node of the process. At once they would collide on
 * its status, which the API server retries only after half a second, and all but a few would be refused.
 */
export class PdbQueues {
  private readonly queues = new LRUCache<string, PdbQueue>({
    max: 10_000,
    memoMethod: () => new PdbQueue(),
  });

  /** Calls `evict`, unless another pod's refusal answers for this one. */
  inTurn(eviction: Eviction, evict: Evict): ReturnType<Evict> {
    const { pdbUid } = eviction;
    return pdbUid ? this.queues.memo(pdbUid).inTurn(eviction, evict) : evict();
  }
}

class PdbQueue {
  private lastInLine: Promise<unknown> = Promise.resolve();
  private refused: { removal: Removal; pdbState: string; askedAtMs: number } | undefined;

  inTurn(eviction: Eviction, evict: Evict): ReturnType<Evict> {
    const queuedAtMs = performance.now();
    const wait = new AbortController();
    void this.lastInLine.then(() => wait.abort());
    const answer = pause(MAX_WAIT_MS, wait.signal).then(() => this.ask(eviction, evict, queuedAtMs));
    this.lastInLine = answer.catch(() => undefined);
    return answer;
  }

  private async ask({ pod, pdbState }: Eviction, evict: Evict, queuedAtMs: number): ReturnType<Evict> {
    // A PDB treats its ready pods alike, but may let an unready one go.
    if (!pod.ready) return evict();
    const { refused } = this;
    const sinceMs = refused?.pdbState === pdbState ? queuedAtMs - REFUSAL_LASTS_MS : queuedAtMs;
    if (refused && refused.askedAtMs > sinceMs) return refused.removal;

    const askedAtMs = performance.now();
    const removal = await evict();
    if (removal?.outcome === 'refused' && removal.byPdb) this.refused = { removal, pdbState, askedAtMs };
    return removal;
  }
}
