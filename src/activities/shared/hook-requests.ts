import { LRUCache } from 'lru-cache';
import type { HookAnswer } from '../../domain/annotations/hook-run.js';
import { HOUR_MS } from '../../domain/primitives/time.js';

/**
 * An activity that a signal has cancelled runs on for a few seconds beside its successor. They share each request,
 * and a "done" is remembered until it is sure to be recorded, so that a process asks no hook twice.
 */
export class HookRequests {
  private readonly answers = new LRUCache<string, Promise<HookAnswer>>({ max: 10_000, ttl: HOUR_MS });

  async share(key: string, send: () => Promise<HookAnswer>): Promise<HookAnswer> {
    // The other's request fails only if its activity was cancelled.
    const shared = await this.answers.get(key)?.catch(() => undefined);
    if (shared) return shared;
    if (this.answers.has(key)) return this.share(key, send);

    const answer = send();
    this.answers.set(key, answer);
    try {
      if ((await answer).status !== 'done') this.answers.delete(key);
      return await answer;
    } catch (error) {
      this.answers.delete(key);
      throw error;
    }
  }
}
