import type { AwsFailure } from '../../domain/aws/instance.js';
import { awsFinding, type Finding } from '../../domain/lifecycle/blocker.js';
import { fullBucket } from '../token-bucket.js';
import { awsFailure } from './failures.js';

export class AwsError extends Error {
  override name = 'AwsError';

  constructor(readonly failure: AwsFailure) {
    super(`${failure.action} failed (${failure.code}: ${failure.message})`);
  }
}

export function hasCode(error: unknown, ...codes: string[]): error is AwsError {
  return error instanceof AwsError && codes.includes(error.failure.code);
}

/** A refused or failed call as a blocker. Any other error is thrown on. */
export function findingOf(error: unknown, subject: string): Finding {
  if (error instanceof AwsError) return awsFinding(error.failure, subject);
  throw error;
}

export type Caller = <T>(operation: string, send: () => Promise<T>) => Promise<T>;

/** For the calls to one service that cannot be batched: keeps them under a rate, and names the action in errors. */
export function callerFor(service: string, perSecond: number, burst = perSecond * 2): Caller {
  const bucket = fullBucket(burst, perSecond);
  return async (operation, send) => {
    await bucket.removeTokens(1);
    try {
      return await send();
    } catch (error) {
      throw new AwsError(awsFailure(`${service}:${operation}`, error));
    }
  };
}

/** Every page or an error, never a part. */
export async function allPages<Page, T>(
  pages: AsyncIterable<Page>,
  itemsOf: (page: Page) => T[] | undefined,
): Promise<T[]> {
  const items: T[] = [];
  for await (const page of pages) items.push(...(itemsOf(page) ?? []));
  return items;
}

/** Resolves to nothing where AWS answers with one of these codes. */
export async function unless<T>(call: Promise<T>, ...codes: string[]): Promise<T | undefined> {
  try {
    return await call;
  } catch (error) {
    if (hasCode(error, ...codes)) return undefined;
    throw error;
  }
}
