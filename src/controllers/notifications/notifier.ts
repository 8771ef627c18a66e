// Sends notifications from the operator. It needs neither Temporal nor a worker, and nothing waits for it.
import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import type { Channel } from '../../clients/config-file.js';
import { REQUEST_TIMEOUT_MS } from '../../clients/endpoint.js';
import { readLedger, type StoredLedger, writeLedger } from '../../clients/kubernetes/notifications.js';
import { metrics } from '../../clients/metrics.js';
import { isWorthLogging, pause, reconnectDelayMs } from '../../clients/retry.js';
import type { Policy } from '../../domain/annotations/policy.js';
import { answerOfDelivery, retryAfterMsOf } from '../../domain/hooks/answers.js';
import type { Links } from '../../domain/notifications/events.js';
import {
  advanceChannel,
  type ChannelLedger,
  GATHER_MS,
  type Ledger,
} from '../../domain/notifications/ledger.js';
import { jsonOf, type Message, slackOf } from '../../domain/notifications/message.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { asStored } from '../../domain/primitives/json.js';
import { MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';
import type { ClusterContext } from '../context.js';
import { Observer } from './observer.js';

const TICK_MS = 500;

/** What a worker or another operator has written is seen this late at most. */
const REREAD_MS = 10 * SECOND_MS;

/** An operator sends only while its lease has a whole request's time left, so two never send the same message at once. */
const LEASE_MS = REQUEST_TIMEOUT_MS + 10 * SECOND_MS;
const MAX_RETRY_GAP_MS = 5 * MINUTE_MS;

/** A receiver that keeps calling this one message malformed would otherwise hold up all that follow. */
const MAX_REFUSALS = 5;

export class Notifier {
  private readonly holder = randomUUID();
  private readonly observer: Observer;
  private stored: StoredLedger | undefined;
  private readAtMs = 0;
  /** By notification: the message that is being tried. */
  private readonly tries = new Map<
    string,
    { id: string; failures: number; refusals: number; againAtMs: number; isOver: boolean }
  >();

  constructor(
    private readonly context: ClusterContext,
    policy: Policy,
    links: Links,
  ) {
    this.observer = new Observer(context, policy, links);
  }

  async run(): Promise<void> {
    const { cache, log, signal } = this.context;
    for (let failures = 0; !signal.aborted;) {
      const startedAtMs = Date.now();
      try {
        if (cache.problem === undefined) await this.reconcile();
        failures = 0;
      } catch (error) {
        this.stored = undefined;
        if (isWorthLogging(++failures))
          log.warn({ error: messageOf(error) }, 'Cannot record notifications; trying again');
      }
      // In a mass drain a pass takes longer, and the operator has more urgent work.
      const gapMs = Math.min(Math.max(TICK_MS, 10 * (Date.now() - startedAtMs)), GATHER_MS - SECOND_MS);
      await pause(failures > 0 ? reconnectDelayMs(failures) : gapMs, signal);
    }
  }

  private async reconcile(): Promise<void> {
    const { api, config, signal } = this.context;
    if (!this.stored || Date.now() >= this.readAtMs + REREAD_MS)
      [this.stored, this.readAtMs] = [await readLedger(api, signal), Date.now()];

    const { resourceVersion, ledger: before } = this.stored;
    const wantsTerminations = config.channels.some(({ events }) => events.includes('terminated'));
    const seen = await this.observer.observe(this.stored, wantsTerminations);
    const nowMs = Date.now();
    const { lease = { holder: this.holder, untilMs: 0 } } = before;
    if (lease.holder !== this.holder && nowMs < lease.untilMs) return;

    const channels = config.channels.map(
      (channel) =>
        [
          channel.name,
          advanceChannel(this.withoutSent(before, channel.name), channel, seen, nowMs, randomUUID),
        ] as const,
    );
    const after = asStored({
      ...before,
      leaving: wantsTerminations ? this.observer.leaving() : {},
      channels: Object.fromEntries(channels),
    });
    const isLeaseShort =
      lease.holder !== this.holder || lease.untilMs < nowMs + REQUEST_TIMEOUT_MS + SECOND_MS;
    const due = config.channels.flatMap((channel) => {
      const [message] = after.channels[channel.name]?.queue ?? [];
      const last = this.tries.get(channel.name);
      return message && (last?.id !== message.id || nowMs >= last.againAtMs) ? { channel, message } : [];
    });

    if (!isDeepStrictEqual(after, before) || (due.length > 0 && isLeaseShort)) {
      this.stored = await writeLedger(
        api,
        resourceVersion,
        { ...after, lease: { holder: this.holder, untilMs: nowMs + LEASE_MS } },
        signal,
      );
      if (this.stored) this.reportDropped(before, after);
      if (!this.stored || Date.now() > nowMs + LEASE_MS - REQUEST_TIMEOUT_MS) return;
    }
    for (const { channel, message } of due)
      this.send(channel, message).catch(() => 'the operator is stopping');
  }

  private reportDropped(before: Ledger, after: Ledger): void {
    for (const [notification, { queue }] of Object.entries(after.channels)) {
      const dropped =
        this.withoutSent(before, notification)?.queue.filter(
          ({ id }) => !queue.some((kept) => kept.id === id),
        ) ?? [];
      for (const { event } of dropped) {
        metrics.notifications.inc({ notification, result: 'dropped' });
        this.context.log.error({ notification, event }, 'Gave up on a notification');
      }
    }
  }

  private withoutSent({ channels }: Ledger, name: string): ChannelLedger | undefined {
    const [channel, last] = [
      Object.hasOwn(channels, name) ? channels[name] : undefined,
      this.tries.get(name),
    ];
    return channel && last?.isOver
      ? { ...channel, queue: channel.queue.filter(({ id }) => id !== last.id) }
      : channel;
  }

  private async send({ name, format, endpoint }: Channel, message: Message): Promise<void> {
    const { clusterName, log, signal } = this.context;
    const last = this.tries.get(name);
    const attempt = {
      failures: 0,
      refusals: 0,
      isOver: false,
      ...(last?.id === message.id && last),
      id: message.id,
      againAtMs: Infinity,
    };
    this.tries.set(name, attempt);

    const body = (format === 'slack' ? slackOf : jsonOf)(message, clusterName);
    const reply = await endpoint.postJson(body, message.id, { signal });
    const { status, text } = answerOfDelivery(reply);
    const isMalformed = 'status' in reply && [400, 413, 422].includes(reply.status);
    attempt.isOver = status === 'done' || (isMalformed && ++attempt.refusals >= MAX_REFUSALS);
    const result = status === 'done' ? 'sent' : attempt.isOver ? 'dropped' : 'failed';
    metrics.notifications.inc({ notification: name, result });
    if (result === 'failed') {
      const backoffMs = Math.min(SECOND_MS * 2 ** attempt.failures++, MAX_RETRY_GAP_MS);
      attempt.againAtMs = Date.now() + Math.max(backoffMs, retryAfterMsOf(reply, Date.now()));
    }

    const fields = { notification: name, event: message.event, answer: text };
    if (result === 'dropped') log.error(fields, 'Gave up on a notification');
    else if (result === 'failed' && isWorthLogging(attempt.failures))
      log.warn(fields, 'Cannot send a notification; trying again');
  }
}
