import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { stringify } from 'yaml';
import { until } from '../../sandbox/until.js';

/** Every URL has it, so that a test can look for it wherever it must not be. */
export const TOKEN = 'T0k3n-in-the-path';

/** An HTTP server on loopback that stands for a user's hook or for Slack. It stops when the test ends. */
export class Receiver {
  /** Gives a status, `[status, body, headers]`, `'hang'` or `'reset'`. */
  reply: (request) => unknown = () => 200;
  readonly requests = [];
  url = '';
  private server;

  static async start(scene, reply?, { isTls = false } = {}) {
    const receiver = new Receiver();
    if (reply) receiver.reply = reply;
    const [cert, key] = ['crt', 'key'].map((ending) =>
      readFileSync(join(scene.sandbox.folder, `apiserver.${ending}`)),
    );
    const serve = (request, response) =>
      void receiver.serve(request, response).catch(() => response.destroy());
    receiver.server = isTls ? createTlsServer({ cert, key }, serve) : createServer(serve);
    await once(receiver.server.listen(0, '127.0.0.1'), 'listening');
    receiver.url = `http${isTls ? 's' : ''}://127.0.0.1:${receiver.server.address().port}/${TOKEN}`;
    scene.ending.signal.addEventListener('abort', () => receiver.stop());
    return receiver;
  }

  stop() {
    this.server.close();
    this.server.closeAllConnections();
  }

  restart() {
    return once(this.server.listen(Number(new URL(this.url).port), '127.0.0.1'), 'listening');
  }

  /** Resolves to the first request that matches. */
  got(predicate = () => true) {
    return until(`a request has ${predicate}`, () => this.requests.find(({ body }) => predicate(body)));
  }

  /** The bodies of the requests that it has accepted. */
  get accepted() {
    return this.requests.filter(({ status }) => status === 200).map(({ body }) => body);
  }

  private async serve(request, response) {
    const sent = await text(request);
    const isForm = request.headers['content-type'] === 'application/x-www-form-urlencoded';
    const seen = {
      path: request.url,
      headers: request.headers,
      key: request.headers['idempotency-key'],
      body: isForm ? Object.fromEntries(new URLSearchParams(sent)) : JSON.parse(sent),
      atMs: Date.now(),
    };
    this.requests.push(seen);
    const [status, body, headers] = [await this.reply(seen)].flat();
    Object.assign(seen, { status });
    if (status === 'reset') response.destroy();
    else if (status !== 'hang') response.writeHead(status, headers).end(body);
  }
}

let files = 0;

/** Writes a config file, and gives the flag that names it. */
export function configFlag({ sandbox }, config) {
  const file = join(sandbox.folder, `config-${++files}.yaml`);
  writeFileSync(file, stringify(config));
  return `--config=${file}`;
}
