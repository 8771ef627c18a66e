import * as z from 'zod';
import type { AwsFailure } from '../../domain/aws/instance.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { oneLine } from '../../domain/primitives/text.js';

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
