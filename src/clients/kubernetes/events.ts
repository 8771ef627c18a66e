import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import * as z from 'zod';
import { parseBlockers } from '../../domain/annotations/blocked-record.js';
import { type Blocker, blockerKey, explain } from '../../domain/blockers/blocker.js';
import { BLOCKED } from '../../domain/names/names.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { oneLine } from '../../domain/primitives/text.js';
import { formatTimestamp, MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';
import type { Log } from '../log.js';
import { pause } from '../retry.js';
import { fullBucket } from '../token-bucket.js';
import type { KubeApi } from './api.js';
import { unlessStatus } from './errors.js';
import { metadata } from './schemas.js';

const MAX_BACKLOG = 20_000;
/** A mass drain has thousands of routine Events on pods, each as dear to the API server as an eviction. */
const ROUTINE_BURST = 100;
const ROUTINE_PER_SECOND = 10;
const MAX_MESSAGE_LENGTH = 1024;
const UNRECORDED = 'BlockerNotRecorded';
/** While blockers cannot be written on their object, their Event is repeated this often. */
const UNRECORDED_REPEAT_MS = 2 * MINUTE_MS;

export type EventType = 'Normal' | 'Warning';

export interface EventSubject {
  apiVersion?: string;
  kind: string;
  namespace?: string;
  name: string;
  uid: string;
}

/** An Event is named by its content, so that a retry, a restart or a second process does not repeat it. */
function hashOf({ uid }: EventSubject, reason: string, message: string): string {
  return createHash('sha256').update([uid, reason, message].join('\n')).digest('hex').slice(0, 16);
}

type KubeEvent = { involvedObject: EventSubject; metadata: object } & Record<string, unknown>;

/** The Event is dated now, however long it then waits to be sent. */
function eventOf(subject: EventSubject, type: EventType, reason: string, message: string): KubeEvent {
  const { apiVersion = 'v1', kind, namespace, name, uid } = subject;
  const now = formatTimestamp(Date.now());
  return {
    metadata: { name: `${name.slice(0, 200).replace(/[.-]+$/, '')}.${hashOf(subject, reason, message)}` },
    involvedObject: { apiVersion, kind, namespace, name, uid },
    type,
    reason,
    message: oneLine(message, MAX_MESSAGE_LENGTH),
    source: { component: 'mortise' },
    firstTimestamp: now,
    lastTimestamp: now,
    count: 1,
  };
}

/** Sends Events in the background, a few at a time. One may be lost; nothing ever waits for one. */
export class EventRecorder {
  private readonly queue = pLimit(2);
  private readonly routineQueue = pLimit(1);
  private readonly routineAllowance = fullBucket(ROUTINE_BURST, ROUTINE_PER_SECOND);
  private readonly recent = new LRUCache<string, true>({ max: 20_000, ttl: 30 * MINUTE_MS });

  constructor(
    private readonly api: KubeApi,
    private readonly log: Log,
  ) {}

  /** Records an Event, and writes it to the log too. */
  recordAndLog(
    subject: EventSubject,
    type: EventType,
    reason: string,
    message: string,
    logFields: object,
  ): void {
    if (this.record(subject, type, reason, message))
      this.log[type === 'Normal' ? 'info' : 'warn']({ ...logFields, reason }, message);
  }

  /** Returns false if this process has just said the same. */
  record(subject: EventSubject, type: EventType, reason: string, message: string): boolean {
    const hash = hashOf(subject, reason, message);
    if (this.recent.has(hash)) return false;
    this.recent.set(hash, true);
    const isRoutine = subject.kind === 'Pod' && type === 'Normal';
    const queue = isRoutine ? this.routineQueue : this.queue;
    if (queue.pendingCount >= MAX_BACKLOG) return true;

    const event = eventOf(subject, type, reason, message);
    queue(async () => {
      if (isRoutine) await this.routineAllowance.removeTokens(1);
      await this.send(event);
    }).catch((error: unknown) => {
      this.recent.delete(hash);
      this.log.debug({ reason, error: messageOf(error) }, 'Dropped an Event');
    });
    return true;
  }

  /** Tells `why` of blockers that could not be written on their object, as when a webhook refuses every write to it. */
  recordInstead(subject: EventSubject, blockers: readonly Blocker[]): void {
    const message = blockers.map(explain).join(' ');
    const hash = hashOf(
      subject,
      UNRECORDED,
      `${Math.floor(Date.now() / UNRECORDED_REPEAT_MS)} ${blockers.map(blockerKey).join()}`,
    );
    if (this.recent.has(hash)) return;
    this.recent.set(hash, true);
    const metadata = { name: `mortise.${hash}`, annotations: { [BLOCKED]: JSON.stringify(blockers) } };
    const event = { ...eventOf(subject, 'Warning', UNRECORDED, message), metadata };
    this.queue(() => this.send(event)).catch(() => this.recent.delete(hash));
  }

  /** Sends an Event and waits for it. This is for the rare one that is the whole effect of a notice. */
  deliver(subject: EventSubject, type: EventType, reason: string, message: string): Promise<void> {
    return this.send(eventOf(subject, type, reason, message));
  }

  /** Gives the backlog a moment before the process ends. */
  async flush(): Promise<void> {
    const drained = [this.queue, this.routineQueue].map((queue) => queue(() => undefined));
    await Promise.race([Promise.all(drained), pause(SECOND_MS)]);
  }

  private async send(event: KubeEvent): Promise<void> {
    const path = `/api/v1/namespaces/${event.involvedObject.namespace ?? 'default'}/events`;
    await unlessStatus(this.api.create(path, event), 409);
  }
}

const unrecordedSchema = z.object({ metadata, involvedObject: z.object({ uid: z.string() }) });

/** The blockers that workers have lately sent as Events, by the UID of their object. */
export async function readUnrecordedBlockers(
  api: KubeApi,
): Promise<Map<string, { atMs: number; blockers: Blocker[] }>> {
  const query = { fieldSelector: `reason=${UNRECORDED},source=mortise` };
  const { items } = await api.list(
    '/api/v1/namespaces/default/events',
    (raw) => unrecordedSchema.parse(raw),
    { query },
  );
  const sinceMs = api.now() - UNRECORDED_REPEAT_MS - MINUTE_MS;
  return new Map(
    items
      .filter(({ metadata }) => metadata.creationTimestamp > sinceMs)
      .sort((a, b) => a.metadata.creationTimestamp - b.metadata.creationTimestamp)
      .map(({ metadata, involvedObject }) => [
        involvedObject.uid,
        { atMs: metadata.creationTimestamp, blockers: parseBlockers(metadata.annotations[BLOCKED]) },
      ]),
  );
}
