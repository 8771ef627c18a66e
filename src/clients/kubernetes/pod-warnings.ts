// Why a pod does not start is often only in an Event.
import { LRUCache } from 'lru-cache';
import * as z from 'zod';
import type { Pod, PodWarning } from '../../domain/kubernetes/objects.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { KubeApi } from './api.js';
import { epochMs, metadata } from './schemas.js';

const REREAD_MS = 5 * SECOND_MS;

const PROGRESS = ['Pulling', 'Pulled', 'Created', 'Started'];

const eventSchema = z.object({
  metadata,
  type: z.string().default(''),
  reason: z.string().default(''),
  message: z.string().default(''),
  lastTimestamp: epochMs.nullish(),
});

export class PodWarnings {
  private readonly reads = new LRUCache<string, Promise<PodWarning | undefined>>({
    max: 1000,
    ttl: REREAD_MS,
  });

  constructor(private readonly api: KubeApi) {}

  /** The pod's last warning Event. A failure is no error, since an install may lack the permission. */
  lastOf(pod: Pod): Promise<PodWarning | undefined> {
    const read = this.reads.get(pod.uid) ?? this.read(pod).catch(() => undefined);
    if (!this.reads.has(pod.uid)) this.reads.set(pod.uid, read);
    return read;
  }

  private async read({ namespace, uid }: Pod): Promise<PodWarning | undefined> {
    const { items } = await this.api.list(
      `/api/v1/namespaces/${namespace}/events`,
      (raw) => eventSchema.parse(raw),
      { query: { fieldSelector: `involvedObject.uid=${uid}` }, retryForMs: 0 },
    );
    const events = items.map((event) => ({
      ...event,
      atMs: event.lastTimestamp ?? event.metadata.creationTimestamp,
    }));
    // The kubelet's notes that it is backing off repeat the pod's status, and would hide the Event with the cause.
    const [last] = events
      .filter(
        ({ type, reason, message }) =>
          type === 'Warning' && reason !== 'BackOff' && !/^Error: \w+$/.test(message),
      )
      .sort((a, b) => b.atMs - a.atMs);
    if (!last) return undefined;
    const isOvercome = events.some(({ reason, atMs }) => PROGRESS.includes(reason) && atMs >= last.atMs);
    return { reason: last.reason, message: last.message, isOvercome };
  }
}
