import { LRUCache } from 'lru-cache';
import type { KubeApi } from '../../clients/kubernetes/api.js';
import { Withdrawn } from '../../clients/kubernetes/errors.js';
import { evictPod, type Removal } from '../../clients/kubernetes/pods.js';
import { settlesWithin } from '../../clients/retry.js';
import type { Pod } from '../../domain/kubernetes/objects.js';
import { formatTimestamp, MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';

/** By then even a watch that lags shows the pod as terminating. */
const TAKES_EFFECT_MS = 15 * SECOND_MS;
/** How long a step waits for an eviction that is known to be slow, before it sees to its other pods. */
const SLOW_WAIT_MS = SECOND_MS;

export type EvictionAnswer = (Removal | { outcome: 'unanswered' }) & { askedAtMs: number };

interface Callbacks {
  isStillWanted: () => boolean;
  /** Called once for each request that is sent, even after its step has ended. */
  onAnswer: (removal: Removal) => void;
}

interface Request {
  askedAtMs: number;
  /** Undefined if it was withdrawn before it was sent. */
  answer: Promise<Removal | undefined>;
  isSlow: Promise<void>;
}

/**
 * Sends evictions. One can wait 30 s on an admission webhook, so it belongs to the process and not to a step: the
 * step carries on without the answer, and whichever step asks next is given it.
 */
export class Evictor {
  private readonly uncollected = new LRUCache<string, Request>({ max: 20_000, ttl: MINUTE_MS });
  /** By pod UID, the last answer, dated from when the same was first answered. */
  private readonly answers = new LRUCache<string, Removal & { askedAtMs: number }>({
    max: 20_000,
    ttl: 2 * MINUTE_MS,
  });

  constructor(private readonly api: KubeApi) {}

  /** Resolves to undefined if the eviction was no longer wanted when its turn came. */
  async evict(pod: Pod, callbacks: Callbacks): Promise<EvictionAnswer | undefined> {
    const { askedAtMs, answer, isSlow } = this.uncollected.get(pod.uid) ?? this.send(pod, callbacks);
    await Promise.race([answer.catch(() => undefined), isSlow]);
    const last = this.answers.get(pod.uid);
    if (!(await settlesWithin(SLOW_WAIT_MS, answer)))
      return last?.outcome === 'refused' && !last.byPdb ? last : { outcome: 'unanswered', askedAtMs };

    this.uncollected.delete(pod.uid);
    const removal = await answer;
    if (!removal) return undefined;
    const sinceMs = last && gistOf(last) === gistOf(removal) ? last.askedAtMs : askedAtMs;
    const dated = { ...removal, askedAtMs: sinceMs };
    this.answers.set(pod.uid, dated);
    if (removal.outcome === 'refused' || askedAtMs < sinceMs + TAKES_EFFECT_MS) return dated;
    const message = `the API server has answered "${removal.outcome}" since ${formatTimestamp(sinceMs)}, yet the watch still shows the pod running`;
    return { outcome: 'refused', byPdb: false, message, askedAtMs: sinceMs };
  }

  private send(pod: Pod, { onAnswer, isStillWanted }: Callbacks): Request {
    let onSlow: (() => void) | undefined;
    const isSlow = new Promise<void>((resolve) => (onSlow = resolve));
    const answer = evictPod(this.api, pod, { onSlow, isStillWanted }).then(
      (removal) => {
        onAnswer(removal);
        return removal;
      },
      (error: unknown) => {
        if (error instanceof Withdrawn) return undefined;
        throw error;
      },
    );
    const request = { askedAtMs: Date.now(), answer, isSlow };
    this.uncollected.set(pod.uid, request);
    return request;
  }
}

function gistOf(removal: Removal): string {
  return removal.outcome === 'refused' && removal.byPdb ? 'refused by a PDB' : removal.outcome;
}
