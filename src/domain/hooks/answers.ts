// What a reply means.
import * as z from 'zod';
import type { HookAnswer } from '../annotations/hook-run.js';
import { parseJson } from '../primitives/json.js';
import { counted, quoted } from '../primitives/text.js';
import { HOUR_MS, SECOND_MS } from '../primitives/time.js';

export type HttpOutcome =
  { status: number; body: string; isCut: boolean; retryAfter?: string } | { problem: string };

const MAX_QUOTED = 200;

function describeReply(reply: HttpOutcome): string {
  if ('problem' in reply) return reply.problem;
  const isRedirect = reply.status >= 300 && reply.status < 400;
  if (isRedirect) return `HTTP ${reply.status}, a redirect, which is not followed`;
  return `HTTP ${reply.status}${reply.body.trim() ? ` ${quoted(reply.body, MAX_QUOTED)}` : ''}`;
}

function failureOf(reply: HttpOutcome): HookAnswer {
  const mayPass = 'problem' in reply || [202, 408, 429].includes(reply.status) || reply.status >= 500;
  return { status: mayPass ? 'not-yet' : 'refused', text: describeReply(reply) };
}

export function answerOfHttp(reply: HttpOutcome): HookAnswer {
  const isDone = 'status' in reply && (reply.status === 200 || reply.status === 204);
  return isDone ? { status: 'done', text: `HTTP ${reply.status}` } : failureOf(reply);
}

// https://prometheus.io/docs/prometheus/latest/querying/api/#expression-query-result-formats
const sampleValue = z
  .tuple([z.number(), z.string()])
  .transform(([, text]) => Number(text.replace('Inf', 'Infinity')));
const queryResult = z.object({
  warnings: z.array(z.string()).default([]),
  data: z.union([
    z.object({ resultType: z.literal('scalar'), result: sampleValue.transform((value) => [value]) }),
    z.object({
      resultType: z.literal('vector'),
      result: z.array(z.object({ value: sampleValue }).transform(({ value }) => value)),
    }),
    z.object({
      resultType: z.literal('matrix'),
      result: z
        .array(z.object({ values: z.array(sampleValue) }))
        .transform((series) => series.flatMap(({ values }) => values)),
    }),
  ]),
});

/** No data means "not yet": a broker that is down reports nothing at all. NaN is no proof either. */
export function answerOfQuery(reply: HttpOutcome): HookAnswer {
  if ('problem' in reply || reply.status !== 200) return failureOf(reply);
  if (reply.isCut) return { status: 'refused', text: 'the result is too large; aggregate it, as with min()' };

  const { data, warnings: [warning] = [] } = queryResult.safeParse(parseJson(reply.body)).data ?? {};
  const values = data?.result;
  if (!values) return { status: 'refused', text: 'the reply is not a result of the Prometheus API' };
  // Thanos answers with a warning when some of its stores have not. The text may name their addresses.
  if (warning !== undefined)
    return { status: 'not-yet', text: 'the result has warnings, so it may be partial' };
  if (values.length === 0) return { status: 'not-yet', text: 'no data' };
  const failing = values.filter((value) => value === 0 || Number.isNaN(value)).length;
  return failing > 0
    ? { status: 'not-yet', text: `zero or NaN in ${failing} of ${counted(values.length, 'sample')}` }
    : { status: 'done', text: counted(values.length, 'sample') };
}

export function answerOfDelivery(reply: HttpOutcome): HookAnswer {
  const isDelivered = 'status' in reply && reply.status >= 200 && reply.status < 300;
  return isDelivered ? { status: 'done', text: `HTTP ${reply.status}` } : failureOf(reply);
}

/** How long the receiver has asked to be left alone. `Retry-After` is a number of seconds or a date. */
export function retryAfterMsOf(reply: HttpOutcome, nowMs: number): number {
  const { retryAfter = '' } = 'problem' in reply ? {} : reply;
  const waitMs = /^\d+$/.test(retryAfter) ? Number(retryAfter) * SECOND_MS : Date.parse(retryAfter) - nowMs;
  return waitMs > 0 ? Math.min(waitMs, HOUR_MS) : 0;
}
