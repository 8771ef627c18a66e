import { LRUCache } from 'lru-cache';
import { pause } from '../../clients/retry.js';
import { MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';
import type { Eviction } from '../../domain/termination/stage.js';
import type { EvictionAnswer } from './evictor.js';

/** A change of `pdbState` shows when a PDB opens. This limit only keeps the refusal's wording recent. */
const REFUSAL_LASTS_MS = 10 * SECOND_MS;
/** After this a pod goes out of turn, so that a slow eviction holds up no other node and no deadline. */
const MAX_WAIT_MS = 5 * SECOND_MS;

/** Resolves to undefined if the eviction is no longer due. */
type Evict = () => Promise<EvictionAnswer | undefined>;

/**
 * Takes the evictions under one PDB in turn, across every node of the process. At once they would collide on
 * its status, which the API server retries only after half a second, and all but a few would be refused.
 */
export class PdbQueues {
  private readonly tried = new LRUCache<string, true>({ max: 50_000, ttl: MINUTE_MS });
  private readonly queues = new LRUCache<string, PdbQueue>({
    max: 10_000,
    memoMethod: () => new PdbQueue(this.tried),
  });

  /** Calls `evict`, unless this pod has been refused lately and another pod's refusal shows that nothing has changed. */
  inTurn(eviction: Eviction, evict: Evict): ReturnType<Evict> {
    const { pdbUid } = eviction;
    return pdbUid ? this.queues.memo(pdbUid).inTurn(eviction, evict) : evict();
  }
}

class PdbQueue {
  private lastInLine: Promise<unknown> = Promise.resolve();
  private refused: { removal: EvictionAnswer; pdbState: string; askedAtMs: number } | undefined;

  /** The pods whose own eviction has been refused lately, by UID. */
  constructor(private readonly tried: LRUCache<string, true>) {}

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
    const { refused, tried } = this;
    const sinceMs = refused?.pdbState === pdbState ? queuedAtMs - REFUSAL_LASTS_MS : queuedAtMs;
    // An operator's webhook may move a pod when it sees that pod's own eviction, so each has to be tried.
    if (refused && refused.askedAtMs > sinceMs && tried.has(pod.uid)) return refused.removal;

    const askedAtMs = performance.now();
    const removal = await evict();
    if (removal?.outcome === 'refused' && removal.byPdb) {
      this.refused = { removal, pdbState, askedAtMs };
      tried.set(pod.uid, true);
    }
    return removal;
  }
}
