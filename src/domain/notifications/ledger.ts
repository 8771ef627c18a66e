// What each notification has been told and has yet to be sent. It is kept in the cluster, so that a restart neither
// repeats nor loses a message, and so that an outage of Temporal can itself be reported.
import * as z from 'zod';
import { NOTIFICATION_EVENTS, type NotificationEvent } from '../config/config.js';
import { oneLine } from '../primitives/text.js';
import { HOUR_MS, MINUTE_MS, SECOND_MS } from '../primitives/time.js';
import { type Message, messageSchema, type Report, reportSchema, type Subscription } from './message.js';

/** Events of one kind that come this close together are sent together. */
export const GATHER_MS = 3 * SECOND_MS;
const MAX_GATHER_MS = 2 * MINUTE_MS;

/** More than this at once are a summary, and so is whatever follows ten messages of one kind in five minutes. */
const MAX_SINGLE_MESSAGES = 5;
const BURST = { messages: 10, withinMs: 5 * MINUTE_MS };
const MAX_IN_SUMMARY = 10;

/** A ConfigMap holds 1 MB, so a queue that cannot be delivered is bounded in size and in age. */
const MAX_QUEUED_BYTES = 80_000;
const MAX_QUEUED_MS = 24 * HOUR_MS;

const event = z.enum(NOTIFICATION_EVENTS);

const channelSchema = z.object({
  sinceMs: z.number(),
  /** The nodes and rollouts that it has been told are stuck, by UID, each as `kind/name`. */
  stuck: z.record(z.string(), z.string()),
  /** The keys of the other events that it has been told of, and when each may be forgotten. */
  told: z.record(z.string(), z.number()),
  gathering: z.array(
    z.object({
      event,
      firstAtMs: z.number(),
      lastAtMs: z.number(),
      reports: z.array(reportSchema),
      total: z.number(),
    }),
  ),
  recent: z.array(z.object({ event, atMs: z.number() })),
  queue: z.array(messageSchema),
});

export const ledgerSchema = z.object({
  /** Only this operator writes and sends, until then. */
  lease: z.object({ holder: z.string(), untilMs: z.number() }).optional(),
  /** The nodes on their way out, by UID, as `name instanceId`. One that goes while no operator runs is found here. */
  leaving: z.record(z.string(), z.string()),
  channels: z.record(z.string(), channelSchema),
});

export type Ledger = z.output<typeof ledgerSchema>;
export type ChannelLedger = z.output<typeof channelSchema>;

export const EMPTY_LEDGER: Ledger = { leaving: {}, channels: {} };

/** A node or a rollout that is blocked. */
export interface Troubled {
  uid: string;
  /** `node/name` or `noderollout/name`. */
  subject: string;
  /** Absent while only a hold, a pause or a queue keeps it: it is not stuck then, and has not come unstuck either. */
  stuck?: { sinceMs: number; report: Report };
}

/** Something that happens once. It is remembered until `forgetAtMs`, by when nobody reports it any more. */
export interface NotifiedEvent {
  key: string;
  event: NotificationEvent;
  atMs: number;
  forgetAtMs: number;
  report: Report;
}

export interface Observation {
  troubled: readonly Troubled[];
  events: readonly NotifiedEvent[];
  /** The report for one that is no longer blocked. */
  unstuck: (uid: string, subject: string) => Report;
}

/** `newId` makes a message's key. */
export function advanceChannel(
  before: ChannelLedger | undefined,
  { events, stuckAfterMs }: Subscription,
  seen: Observation,
  nowMs: number,
  newId: () => string,
): ChannelLedger {
  const channel = structuredClone(before) ?? {
    sinceMs: nowMs,
    stuck: {},
    told: {},
    gathering: [],
    recent: [],
    queue: [],
  };
  const gather = (event: NotificationEvent, report: Report): void => {
    if (!events.includes(event)) return;
    const batch = channel.gathering.find((one) => one.event === event) ?? {
      event,
      firstAtMs: nowMs,
      lastAtMs: nowMs,
      reports: [],
      total: 0,
    };
    if (batch.total++ === 0) channel.gathering.push(batch);
    if (batch.reports.length < MAX_IN_SUMMARY) batch.reports.push(report);
    batch.lastAtMs = nowMs;
  };

  const troubled = new Set(seen.troubled.map(({ uid }) => uid));
  for (const [uid, subject] of Object.entries(channel.stuck))
    if (!troubled.has(uid)) gather('unstuck', seen.unstuck(uid, subject));
  channel.stuck = Object.fromEntries(Object.entries(channel.stuck).filter(([uid]) => troubled.has(uid)));
  for (const { uid, subject, stuck } of events.includes('stuck') || events.includes('unstuck')
    ? seen.troubled
    : []) {
    if (!stuck || uid in channel.stuck || nowMs < stuck.sinceMs + stuckAfterMs) continue;
    channel.stuck[uid] = subject;
    gather('stuck', stuck.report);
  }

  channel.told = Object.fromEntries(
    Object.entries(channel.told).filter(([, forgetAtMs]) => nowMs < forgetAtMs),
  );
  for (const { key, event, atMs, forgetAtMs, report } of seen.events) {
    // A notification that is new is not told of the rollouts of last week.
    if (!events.includes(event) || nowMs >= forgetAtMs || atMs < channel.sinceMs - MINUTE_MS) continue;
    if (!(key in channel.told)) gather(event, report);
    channel.told[key] = forgetAtMs;
  }
  return flushed(channel, nowMs, newId);
}

function flushed(channel: ChannelLedger, nowMs: number, newId: () => string): ChannelLedger {
  const recent = channel.recent.filter(({ atMs }) => nowMs < atMs + BURST.withinMs);
  const isDue = ({ event, firstAtMs, lastAtMs }: ChannelLedger['gathering'][number]): boolean =>
    (nowMs >= lastAtMs + GATHER_MS || nowMs >= firstAtMs + MAX_GATHER_MS) &&
    recent.filter((one) => one.event === event).length < BURST.messages;

  // "No longer stuck" must not overtake "stuck".
  const isStuckHeld = channel.gathering.some((batch) => batch.event === 'stuck' && !isDue(batch));
  const due = channel.gathering.filter(
    (batch) => isDue(batch) && !(batch.event === 'unstuck' && isStuckHeld),
  );
  const messages = due.flatMap(({ event, firstAtMs: atMs, reports, total }): Message[] =>
    total > MAX_SINGLE_MESSAGES
      ? [{ id: newId(), event, atMs, total, reports: reports.map(outlineOf) }]
      : reports.map((report) => ({ id: newId(), event, atMs, total: 1, reports: [report] })),
  );
  return {
    ...channel,
    gathering: channel.gathering.filter((batch) => !due.includes(batch)),
    recent: [...recent, ...messages.map(({ event }) => ({ event, atMs: nowMs }))],
    queue: newestThatFit([...channel.queue, ...messages].filter(({ atMs }) => nowMs < atMs + MAX_QUEUED_MS)),
  };
}

function newestThatFit(messages: readonly Message[]): Message[] {
  let bytes = 0;
  return messages
    .toReversed()
    .filter((message) => (bytes += Buffer.byteLength(JSON.stringify(message))) <= MAX_QUEUED_BYTES)
    .reverse();
}

function outlineOf({ node, blocker, ...report }: Report): Report {
  return {
    ...report,
    node: node && { ...node, labels: {} },
    blocker: blocker && { ...blocker, message: oneLine(blocker.message, 200) },
  };
}
