// What a notification says, as JSON and as a Slack message.
import * as z from 'zod';
import { NOTIFICATION_EVENTS, type NotificationEvent } from '../config/config.js';
import { oneLine } from '../primitives/text.js';

export interface Subscription {
  name: string;
  events: readonly NotificationEvent[];
  stuckAfterMs: number;
}

const text = z.string();

/** One thing that happened. */
export const reportSchema = z.object({
  /** A sentence for people. */
  message: text,
  node: z.object({ name: text, uid: text, instanceId: text, labels: z.record(text, text) }).optional(),
  rollout: text.optional(),
  blocker: z
    .object({
      kind: text,
      subject: text,
      owner: text.optional(),
      message: text,
      sinceMs: z.number(),
      clearsByItself: z.boolean(),
      fix: text.optional(),
      undo: text.optional(),
    })
    .optional(),
  workflowId: text.optional(),
  workflowUrl: text.optional(),
});

export const messageSchema = z.object({
  /** The message's `Idempotency-Key`. */
  id: text,
  event: z.enum(NOTIFICATION_EVENTS),
  atMs: z.number(),
  /** A summary has the first few of `total`. */
  reports: z.array(reportSchema),
  total: z.number(),
});

export type Report = z.output<typeof reportSchema>;
export type Message = z.output<typeof messageSchema>;

const SUMMARIES: Record<NotificationEvent, string> = {
  stuck: 'nodes or rollouts are stuck',
  unstuck: 'nodes or rollouts are no longer stuck',
  terminated: 'nodes have been terminated',
  'rollout-started': 'rollouts have started',
  'approval-needed': 'rollouts wait for approval',
  'rollout-halted': 'rollouts have halted',
  'rollout-complete': 'rollouts are complete',
  repair: 'repairs have begun or stopped',
  leak: 'resources have leaked',
};

export function jsonOf({ event, atMs, reports, total }: Message, cluster: string): object {
  const common = { event, cluster, atMs };
  return total === 1
    ? { ...common, ...reports[0] }
    : { ...common, message: `${total} ${SUMMARIES[event]}.`, count: total, items: reports };
}

/** Markup is off, and the three characters with which Slack would still make a link or a mention are escaped. */
// https://docs.slack.dev/messaging/formatting-message-text#escaping
export function slackOf(message: Message, cluster: string): object {
  const [first = '', ...rest] =
    message.total === 1 ? message.reports.flatMap(linesOf) : summaryLines(message);
  const plain = [`[${cluster}] ${first}`, ...rest].map((line) => oneLine(line, 2000)).join('\n');
  return {
    text: plain.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;'),
    mrkdwn: false,
    link_names: false,
    unfurl_links: false,
  };
}

function linesOf({ message, blocker, workflowUrl, workflowId }: Report): string[] {
  const workflow = workflowUrl ?? workflowId;
  const lines = [
    message,
    blocker && `${blocker.kind} on ${blocker.subject}: ${blocker.message}`,
    blocker?.fix && `Fix: ${blocker.fix}`,
    blocker?.undo && `Undo: ${blocker.undo}`,
    workflow && `Workflow: ${workflow}`,
  ];
  return lines.filter((line) => line !== undefined);
}

function summaryLines({ event, reports, total }: Message): string[] {
  return [
    `${total} ${SUMMARIES[event]}.`,
    ...reports.map(
      ({ message, blocker }) => `• ${message}${blocker ? ` ${blocker.kind} on ${blocker.subject}.` : ''}`,
    ),
    ...(total > reports.length ? [`• And ${total - reports.length} more.`] : []),
    ...(event === 'stuck' ? ['For all of them, run: mortise status'] : []),
  ];
}
