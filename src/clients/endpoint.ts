import { type Agent, type IncomingMessage, request as httpRequest } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { unescape } from 'node:querystring';
import type { HttpOutcome } from '../domain/hooks/answers.js';
import { formatDuration, MINUTE_MS, SECOND_MS } from '../domain/primitives/time.js';
import { proxyAgent, proxyFor } from './proxy.js';

export const REQUEST_TIMEOUT_MS = 10 * SECOND_MS;
/** How far back Prometheus looks for a sample by default. */
const LOOKBACK_MS = 5 * MINUTE_MS;
const MAX_REPLY_BYTES = 256 * 1024;

interface Post {
  body: string;
  headers: Record<string, string>;
  /** This is appended to the URL's path, unless the path already ends with it. */
  path?: string;
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** An HTTP endpoint of the user's. Its URL and headers are secrets, so they are in no field, no error and no reply. */
export class Endpoint {
  readonly #url: URL;
  readonly #headers: Record<string, string>;
  readonly #ca: string | undefined;
  readonly #agent: Agent | undefined;

  constructor(url: string, headers: Record<string, string>, ca?: string) {
    this.#url = new URL(url);
    this.#headers = headers;
    this.#ca = ca;
    const proxy = proxyFor(this.#url, process.env);
    this.#agent = proxy ? proxyAgent(this.#url, proxy) : undefined;
  }

  postJson(
    value: object,
    idempotencyKey: string,
    options: Pick<Post, 'timeoutMs' | 'signal'> = {},
  ): Promise<HttpOutcome> {
    return this.post({
      ...options,
      body: JSON.stringify(value),
      headers: { 'content-type': 'application/json', 'idempotency-key': idempotencyKey },
    });
  }

  /** The server ignores the samples that are older than `maxAgeMs`, wherever the query names no range of its own. */
  query(
    query: string,
    maxAgeMs: number,
    options: Pick<Post, 'timeoutMs' | 'signal'> = {},
  ): Promise<HttpOutcome> {
    const headers = { 'content-type': 'application/x-www-form-urlencoded' };
    return this.post({
      ...options,
      path: '/api/v1/query',
      body: new URLSearchParams({
        query,
        ...(maxAgeMs < LOOKBACK_MS && {
          lookback_delta: `${Math.max(1, Math.floor(maxAgeMs / SECOND_MS))}s`,
        }),
      }).toString(),
      headers,
    });
  }

  /** Rejects only if the signal aborts. */
  private async post({ timeoutMs = REQUEST_TIMEOUT_MS, signal, ...post }: Post): Promise<HttpOutcome> {
    const timeout = AbortSignal.timeout(Math.max(1, Math.ceil(timeoutMs)));
    try {
      const response = await this.send(post, signal ? AbortSignal.any([signal, timeout]) : timeout);
      const { text, isCut } = await readCapped(response);
      const status = response.statusCode ?? 0;
      // The body of a 200 is only ever parsed, and never shown.
      return {
        status,
        body: status === 200 ? text : this.redact(text),
        isCut,
        retryAfter: response.headers['retry-after'],
      };
    } catch (error) {
      signal?.throwIfAborted();
      // An error's message names the host, so only its code is kept.
      const { code = 'unknown error' } = error as NodeJS.ErrnoException;
      return {
        problem: timeout.aborted
          ? `no answer in ${formatDuration(timeoutMs)}`
          : `the request failed (${code})`,
      };
    }
  }

  private send({ body, headers, path }: Post, signal: AbortSignal): Promise<IncomingMessage> {
    const url = new URL(this.#url);
    if (path && !url.pathname.endsWith(path)) url.pathname = url.pathname.replace(/\/$/, '') + path;
    const options = {
      method: 'POST',
      headers: {
        'user-agent': 'mortise',
        ...this.#headers,
        ...headers,
        'content-length': Buffer.byteLength(body),
      },
      // With no agent each request has a connection of its own, and so cannot meet one that is just being closed.
      agent: this.#agent ?? false,
      ca: this.#ca,
      signal,
    };
    return new Promise((resolve, reject) => {
      // A request that is still waiting for a proxy's tunnel does not report that it was aborted.
      signal.addEventListener('abort', () => reject(signal.reason as Error));
      (url.protocol === 'https:' ? httpsRequest : httpRequest)(url, options, resolve)
        .on('error', reject)
        .end(body);
    });
  }

  /** A server may echo what it was sent, as in "Cannot POST /services/T0/B0/secret". */
  private redact(text: string): string {
    const { href, host, hostname, pathname, search, searchParams, username, password } = this.#url;
    const isToken = (word: string): boolean => word.length >= 16 || (word.length >= 8 && /\d/.test(word));
    const basic = username && Buffer.from(unescape(`${username}:${password}`)).toString('base64');
    const values = [...Object.values(this.#headers), ...searchParams.values()];
    const secrets = [
      href,
      host,
      hostname.includes('.') ? hostname : '',
      pathname,
      search,
      ...[username, password].flatMap((part) => [part, unescape(part)]),
      basic,
      ...values,
      ...values.map((value) => value.split(' ').at(-1) ?? ''),
      ...pathname.split('/').filter(isToken),
    ];
    return secrets
      .filter((secret) => secret.length >= 4)
      .sort((a, b) => b.length - a.length)
      .reduce((redacted, secret) => redacted.replaceAll(secret, '[redacted]'), text);
  }
}

/** The status is the answer, so a body that breaks off is only a short one. */
async function readCapped(response: IncomingMessage): Promise<{ text: string; isCut: boolean }> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of response as AsyncIterable<Buffer>) {
      chunks.push(chunk);
      if ((size += chunk.length) > MAX_REPLY_BYTES) break;
    }
  } catch {
    return { text: '', isCut: false };
  }
  return { text: Buffer.concat(chunks).toString(), isCut: size > MAX_REPLY_BYTES };
}
