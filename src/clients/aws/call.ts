// What the AWS clients share: configuration, rate limits, paging, tags, and sorting failures.
import { EC2Client, type Filter } from '@aws-sdk/client-ec2';
import { NodeHttpHandler } from '@smithy/node-http-handler';
import * as z from 'zod';
import type { AwsFailure } from '../../domain/aws/instance.js';
import { awsFinding, type Finding } from '../../domain/blockers/blocker.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { oneLine, quoted } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { metrics } from '../metrics.js';
import { proxyAgent, proxyFor } from '../proxy.js';
import { fullBucket } from '../token-bucket.js';
import { credentialsFrom } from './credentials.js';

// The SDK's warning is about releases later than the pinned one, and would break up our logs and errors.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';

const TIMEOUTS = {
  connectionTimeout: 3 * SECOND_MS,
  requestTimeout: 15 * SECOND_MS,
  throwOnRequestTimeout: true,
};

/** The SDK ignores `HTTPS_PROXY`. This chooses for each host, since `NO_PROXY` often exempts a VPC endpoint. */
function proxyingHandler(env: NodeJS.ProcessEnv): Pick<NodeHttpHandler, 'handle' | 'destroy'> {
  const handlers = new Map<string, NodeHttpHandler>();
  return {
    async handle(request, options) {
      const { protocol, hostname, port } = request;
      const url = new URL(`${protocol}//${hostname}${port ? `:${port}` : ''}`);
      let handler = handlers.get(url.origin);
      if (!handler) {
        const proxy = proxyFor(url, env);
        const agent = proxy && {
          [protocol === 'https:' ? 'httpsAgent' : 'httpAgent']: proxyAgent(url, proxy),
        };
        handlers.set(url.origin, (handler = new NodeHttpHandler({ ...TIMEOUTS, ...agent })));
      }
      return handler.handle(request, options);
    },
    destroy: () => handlers.forEach((handler) => handler.destroy()),
  };
}

interface ClientConfig {
  maxAttempts: number;
  requestHandler: ReturnType<typeof proxyingHandler>;
}

/** Mortise retries by itself, so that it can check the facts first and show the failure as a blocker. */
function clientConfig(): ClientConfig {
  return { maxAttempts: 1, requestHandler: proxyingHandler(process.env) };
}

export interface Ec2 {
  client: EC2Client;
  region: string;
}

/** Gives another service's client the same region, credentials and timeouts. */
export function configOf({
  client,
  region,
}: Ec2): ClientConfig & Pick<typeof client.config, 'credentials'> & { region: string } {
  return { ...clientConfig(), region, credentials: client.config.credentials };
}

/** Resolves the region and the credentials now, so that their absence is an error at start and not mid-drain. */
export async function connectEc2(): Promise<Ec2> {
  const endpoint = process.env.AWS_ENDPOINT_URL;
  if (endpoint && !(/^https?:/.test(endpoint) && URL.canParse(endpoint))) {
    throw new UserError(
      `AWS_ENDPOINT_URL is ${quoted(endpoint)}; write a URL that starts with https:// or http://.`,
    );
  }
  // The AWS CLI reads AWS_DEFAULT_REGION, and the SDK does not.
  const given = [process.env.AWS_REGION, process.env.AWS_DEFAULT_REGION].find(Boolean);
  const credentials = credentialsFrom(process.env, { requestHandler: proxyingHandler(process.env) });
  const client = counted('ec2', new EC2Client({ ...clientConfig(), credentials, region: given }));
  const region = await client.config.region().catch((error: unknown) => {
    throw new UserError(`No usable AWS region (${oneLine(messageOf(error))}); set AWS_REGION.`);
  });
  await client.config.credentials().catch((error: unknown) => {
    throw new UserError(
      `No AWS credentials (${oneLine(messageOf(error))}); set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the pod an IAM role.`,
    );
  });
  return { client, region };
}

/** Counts each request of a client, every page included. */
export function counted<C extends { middlewareStack: unknown }>(service: string, client: C): C {
  // Each SDK client has a stack of its own types, and this middleware touches none of them.
  (client.middlewareStack as EC2Client['middlewareStack']).add(
    (next, { commandName = '' }) =>
      async (args) => {
        const action = `${service}:${commandName.replace(/Command$/, '')}`;
        try {
          const reply = await next(args);
          metrics.awsCalls.inc({ action, result: 'ok' });
          return reply;
        } catch (error) {
          const { kind } = awsFailure(action, error);
          metrics.awsCalls.inc({ action, result: kind });
          if (kind === 'throttled') metrics.awsThrottles.inc({ action });
          throw error;
        }
      },
    { step: 'initialize' },
  );
  return client;
}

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
  /** Counts against the rate, but waits for no other call. */
  urgently<T>(operation: string, send: () => Promise<T>): Promise<T>;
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
  async function attempt<T>(operation: string, send: () => Promise<T>): Promise<T> {
    try {
      return await send();
    } catch (error) {
      throw new AwsError(awsFailure(`${service}:${operation}`, error));
    }
  }
  async function call<T>(operation: string, send: () => Promise<T>): Promise<T> {
    await bucket.removeTokens(1);
    return attempt(operation, send);
  }
  function urgently<T>(operation: string, send: () => Promise<T>): Promise<T> {
    bucket.content--;
    return attempt(operation, send);
  }
  const list: Caller['list'] = (operation, pages, key) => call(operation, () => allPages(pages, key));
  return Object.assign(call, { list, urgently });
}

/** Returns every page or throws, so that a partial list is never taken for the whole. */
export function allPages<Page, Key extends keyof Page>(
  pages: AsyncIterable<Page>,
  key: Key,
): Promise<NonNullable<Page[Key]>> {
  return firstItems(pages, key, Infinity);
}

/** A page can be short or empty although more follow, so this reads on until it has `count` items. */
export async function firstItems<Page, Key extends keyof Page>(
  pages: AsyncIterable<Page>,
  key: Key,
  count: number,
): Promise<NonNullable<Page[Key]>> {
  const items: unknown[] = [];
  for await (const page of pages) if (items.push(...((page[key] ?? []) as unknown[])) >= count) break;
  return items.slice(0, count) as NonNullable<Page[Key]>;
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
  // The encoded part is a kilobyte that differs on every call. Just before it comes the kind of policy that said no.
  const message = oneLine(text.replace(/\s*Encoded authorization failure message:.*/s, ''), 700);
  // A call can need other actions than its own, such as iam:PassRole.
  const missing = /not authorized to perform: (\w+:\w+)/.exec(message)?.[1];
  return { kind: kindOf(code, message, httpStatus), action: missing ?? action, code, message };
}

function kindOf(code: string, message: string, httpStatus: number): AwsFailure['kind'] {
  if (DENIED.test(code)) return 'denied';
  if (THROTTLED.test(code)) return 'throttled';
  if (code === 'OperationNotPermitted' && /disableApi(Termination|Stop)/i.test(message)) return 'protected';
  if (/^(Internal|(Service)?Unavailable)/.test(code)) return 'unavailable';
  return httpStatus >= 400 && httpStatus < 500 ? 'rejected' : 'unavailable';
}

export const MAX_FILTER_VALUES = 200;

export const tagMap = z
  .array(z.object({ Key: z.string(), Value: z.string().default('') }))
  .default([])
  .transform((tags) => new Map(tags.map(({ Key, Value }) => [Key, Value])));

export function tagList(tags: Record<string, string>): { Key: string; Value: string }[] {
  return Object.entries(tags).map(([Key, Value]) => ({ Key, Value }));
}

/** The value `*` asks only for the key. */
export function tagFilters(tags: Record<string, string> = {}): Filter[] {
  return Object.entries(tags).map(([key, value]) =>
    value === '*' ? { Name: 'tag-key', Values: [key] } : { Name: `tag:${key}`, Values: [value] },
  );
}
