import http, { type IncomingMessage } from 'node:http';
import https, { type RequestOptions } from 'node:https';
import { text } from 'node:stream/consumers';
import type { KubeConfig } from '@kubernetes/client-node';
import pLimit from 'p-limit';
import * as z from 'zod';
import { UserError } from '../../domain/primitives/errors.js';
import { parseJson } from '../../domain/primitives/json.js';
import { oneLine } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { withDeadline } from '../retry.js';

const REQUEST_TIMEOUT_MS = 20 * SECOND_MS;
const MAX_REQUESTS_IN_FLIGHT = 64;
const CREDENTIALS_REUSE_MS = 5 * SECOND_MS;
const PAGE_SIZE = '500';

const PATCH_TYPES = {
  merge: 'application/merge-patch+json',
  strategic: 'application/strategic-merge-patch+json',
  apply: 'application/apply-patch+yaml',
} as const;

export type Query = Record<string, string>;

interface CallOptions {
  query?: Query;
  signal?: AbortSignal;
}

interface Call extends CallOptions {
  method: string;
  path: string;
  body?: unknown;
  contentType?: string;
}

const pageSchema = z.object({
  metadata: z.object({ resourceVersion: z.string(), continue: z.string().optional() }),
  items: z.array(z.unknown()),
});

/**
 * JSON over kept-alive connections, with a deadline on every call. The library supplies TLS and credentials;
 * its generated clients are passed over because they reconnect for each call and drop fields they do not know.
 */
export class KubeApi {
  readonly server: string;
  private readonly transport: typeof http | typeof https;
  private readonly agent: http.Agent | undefined;
  private readonly inFlight = pLimit(MAX_REQUESTS_IN_FLIGHT);
  private credentials?: { options: Promise<RequestOptions>; expiresAtMs: number };

  constructor(private readonly config: KubeConfig) {
    const cluster = config.getCurrentCluster();
    this.server = cluster?.server.replace(/\/$/, '') ?? '';
    this.transport = this.server.startsWith('http:') ? http : https;
    // Behind a proxy, the library's own agent has to be used.
    this.agent = cluster?.proxyUrl ? undefined : new this.transport.Agent({ keepAlive: true });
  }

  get(path: string, options?: CallOptions): Promise<unknown> {
    return this.call({ method: 'GET', path, ...options });
  }

  create(path: string, body: object, options?: CallOptions): Promise<unknown> {
    return this.call({ method: 'POST', path, body, ...options });
  }

  patch(path: string, type: keyof typeof PATCH_TYPES, body: object, options?: CallOptions): Promise<unknown> {
    return this.call({ method: 'PATCH', path, body, contentType: PATCH_TYPES[type], ...options });
  }

  delete(path: string, body: object = {}, options?: CallOptions): Promise<unknown> {
    return this.call({ method: 'DELETE', path, body, ...options });
  }

  /** Returns every page or throws. Each page is parsed as it comes, so that only one is held raw. */
  async list<T>(
    path: string,
    parse: (raw: unknown) => T,
    { query, signal }: CallOptions = {},
  ): Promise<{ items: T[]; resourceVersion: string }> {
    const items: T[] = [];
    for (let token = ''; ;) {
      const page = pageSchema.parse(
        await this.get(path, { query: { ...query, limit: PAGE_SIZE, continue: token }, signal }),
      );
      items.push(...page.items.map(parse));
      token = page.metadata.continue ?? '';
      if (!token) return { items, resourceVersion: page.metadata.resourceVersion };
    }
  }

  /** Resolves once the server has accepted the watch. The signal is its only deadline. */
  async watch(path: string, { query, signal }: CallOptions): Promise<AsyncIterable<string>> {
    const response = await this.send({ method: 'GET', path, query: { ...query, watch: 'true' }, signal });
    return linesOf(response);
  }

  close(): void {
    this.agent?.destroy();
  }

  private call(call: Call): Promise<unknown> {
    return this.inFlight(() =>
      withDeadline(REQUEST_TIMEOUT_MS, call.signal, async (signal) =>
        parseJson(await text(await this.send({ ...call, signal }))),
      ),
    );
  }

  private async send({ method, path, query, body, contentType, signal }: Call): Promise<IncomingMessage> {
    const credentials = await this.currentCredentials();
    const payload = body === undefined ? '' : JSON.stringify(body);
    const headers = Object.assign({}, credentials.headers, {
      accept: 'application/json',
      'content-type': contentType ?? 'application/json',
      'content-length': Buffer.byteLength(payload),
      'user-agent': 'mortise',
    });
    const url = `${this.server}${path}?${new URLSearchParams(query).toString()}`;
    const options = { ...credentials, agent: this.agent ?? credentials.agent, method, headers, signal };

    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const request = this.transport.request(url, options, resolve);
      request.on('error', (cause) => reject(new Error(`${method} ${this.server}${path} failed`, { cause })));
      request.end(payload);
    });
    const status = response.statusCode ?? 0;
    if (status >= 300) throw new KubeError(status, parseJson(await text(response)));
    return response;
  }

  /** Credentials are shared between calls, or each would run its own `aws eks get-token` when a token expires. */
  private currentCredentials(): Promise<RequestOptions> {
    if (!this.credentials || Date.now() >= this.credentials.expiresAtMs) {
      const options: RequestOptions = {};
      this.credentials = {
        expiresAtMs: Date.now() + CREDENTIALS_REUSE_MS,
        options: this.config.applyToHTTPSOptions(options).then(
          () => options,
          (cause: unknown) => {
            throw new UserError(
              "The kubeconfig's credentials cannot be loaded; check that kubectl works with it",
              { cause },
            );
          },
        ),
      };
    }
    return this.credentials.options;
  }
}

/** Unlike readline, this closes the response when its reader stops, and cannot emit an error with no listener. */
async function* linesOf(response: IncomingMessage): AsyncGenerator<string> {
  let partial = '';
  for await (const chunk of response.setEncoding('utf8') as AsyncIterable<string>) {
    const lines = (partial + chunk).split('\n');
    partial = lines.pop() ?? '';
    yield* lines;
  }
}

const statusSchema = z.object({
  code: z.number().optional(),
  message: z.string(),
  details: z.object({ causes: z.array(z.object({ reason: z.string().optional() })).optional() }).optional(),
});

/** The API server answered, and not with success. */
export class KubeError extends Error {
  override name = 'KubeError';
  readonly status: number;
  readonly causes: string[];

  constructor(httpStatus: number, body: unknown) {
    const { code, message, details } = statusSchema.safeParse(body).data ?? {};
    super(oneLine(message ?? `the API server answered HTTP ${httpStatus}`));
    this.status = code ?? httpStatus;
    this.causes = details?.causes?.flatMap(({ reason }) => reason ?? []) ?? [];
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is KubeError {
  return error instanceof KubeError && statuses.includes(error.status);
}

/** Whether a write's precondition failed: the object is gone, has changed, or was replaced by one of the same name. */
export function isConflict(error: unknown): boolean {
  return hasStatus(error, 404, 409) || (hasStatus(error, 422) && error.message.includes('metadata.uid'));
}

/** RBAC or admission said no. Webhooks and policies refuse with 400 and 422. */
export function isRefusal(error: unknown): error is KubeError {
  return hasStatus(error, 400, 401, 403, 422);
}

/** Resolves to undefined where the API server answers with one of these statuses. */
export function unlessStatus<T>(request: Promise<T>, ...statuses: number[]): Promise<T | undefined> {
  return request.catch((error: unknown) => {
    if (hasStatus(error, ...statuses)) return undefined;
    throw error;
  });
}

/** Resolves to undefined where a write's precondition fails. */
export function ifUnchanged<T>(write: Promise<T>): Promise<T | undefined> {
  return write.catch((error: unknown) => {
    if (isConflict(error)) return undefined;
    throw error;
  });
}
