import { awsFinding, type Finding } from '../../domain/lifecycle/blocker.js';
import { fullBucket } from '../token-bucket.js';
import * as z from 'zod';
import { messageOf } from '../../domain/primitives/errors.js';
import { oneLine } from '../../domain/primitives/text.js';
import type { AwsFailure } from '../../domain/aws/instance.js';

export class AwsError extends Error {
  override name = 'AwsError';

  constructor(readonly failure: AwsFailure) {
    super(`${failure.action} failed (${failure.code}: ${failure.message})`);
  }
}

export function hasCode(error: unknown, ...codes: string[]): error is AwsError {
  return error instanceof AwsError && codes.includes(error.failure.code);
}

/** Turns a refused or failed call into a blocker. Any other error is rethrown. */
export function findingOf(error: unknown, subject: string): Finding {
  if (error instanceof AwsError) return awsFinding(error.failure, subject);
  throw error;
}

export interface Caller {
  <T>(operation: string, send: () => Promise<T>): Promise<T>;
  /** Collects one list from every page of a paginator. */
  list<Page, Key extends keyof Page>(
    operation: string,
    pages: AsyncIterable<Page>,
    key: Key,
  ): Promise<NonNullable<Page[Key]>>;
}

/** For the calls to one service that cannot be batched: keeps them under a rate, and names the action in errors. */
export function callerFor(service: string, perSecond: number, burst = perSecond * 2): Caller {
  const bucket = fullBucket(burst, perSecond);
  async function call<T>(operation: string, send: () => Promise<T>): Promise<T> {
    await bucket.removeTokens(1);
    try {
      return await send();
    } catch (error) {
      throw new AwsError(awsFailure(`${service}:${operation}`, error));
    }
  }
  const list: Caller['list'] = (operation, pages, key) => call(operation, () => allPages(pages, key));
  return Object.assign(call, { list });
}

/** Returns every page or throws, so that a partial list is never taken for the whole. */
export async function allPages<Page, Key extends keyof Page>(
  pages: AsyncIterable<Page>,
  key: Key,
): Promise<NonNullable<Page[Key]>> {
  const items: unknown[] = [];
  for await (const page of pages) items.push(...((page[key] ?? []) as unknown[]));
  return items as NonNullable<Page[Key]>;
}

/** Resolves to undefined where AWS answers with one of these codes. */
export async function unless<T>(call: Promise<T>, ...codes: string[]): Promise<T | undefined> {
  try {
    return await call;
  } catch (error) {
    if (hasCode(error, ...codes)) return undefined;
    throw error;
  }
}

const DENIED = /^(UnauthorizedOperation|AccessDenied|AuthFailure|OptInRequired)/;
const THROTTLED = /^(RequestLimitExceeded|Throttling|RequestThrottled|TooManyRequests)/;

const sdkError = z.object({
  name: z.string(),
  code: z.string().optional(),
  $metadata: z.object({ httpStatusCode: z.number().optional() }).optional(),
});

/** Sorts whatever an SDK call threw. The result is safe to store and to show. */
export function awsFailure(action: string, error: unknown): AwsFailure {
  const { name = 'Error', code = name, $metadata } = sdkError.safeParse(error).data ?? {};
  return codedFailure(action, code, messageOf(error), $metadata?.httpStatusCode ?? 0);
}

/** A fleet lists its errors inside a successful reply, with no status of their own. */
export function codedFailure(action: string, code: string, text: string, httpStatus = 400): AwsFailure {
  // The encoded part is a kilobyte that differs on every call.
  const message = oneLine(text.replace(/\s*Encoded authorization failure message:.*/s, ''));
  // A call can need other actions than its own, such as iam:PassRole.
  const missing = /not authorized to perform: (\w+:\w+)/.exec(message)?.[1];
  return { kind: kindOf(code, message, httpStatus), action: missing ?? action, code, message };
}

function kindOf(code: string, message: string, httpStatus: number): AwsFailure['kind'] {
  if (DENIED.test(code)) return 'denied';
  if (THROTTLED.test(code)) return 'throttled';
  if (code === 'OperationNotPermitted' && /disableApiTermination/i.test(message)) return 'protected';
  if (/^(Internal|(Service)?Unavailable)/.test(code)) return 'unavailable';
  return httpStatus >= 400 && httpStatus < 500 ? 'rejected' : 'unavailable';
}
