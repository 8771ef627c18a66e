import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';

/** Says what is wrong, or nothing. */
type Check = () => string | undefined | Promise<string | undefined>;

/**
 * `/healthz` says that the process responds: a restart would cure no outage.
 * `/readyz` says that it can work, or lists why not.
 */
export class HealthServer {
  checks: Check[] = [() => 'waiting for Kubernetes and Temporal'];
  private readonly server = createServer(
    (request, response) => void this.answer(request.url?.split('?')[0], response),
  );

  async listen(host: string, port: number): Promise<void> {
    await once(this.server.listen(port, host), 'listening');
  }

  close(): void {
    this.server.close();
    this.server.closeAllConnections();
  }

  private async answer(path: string | undefined, response: ServerResponse): Promise<void> {
    const reply = (status: number, body: string): void => {
      response.writeHead(status, { 'content-type': 'text/plain; charset=utf-8' }).end(`${body}\n`);
    };
    if (path === '/healthz') return reply(200, 'ok');
    if (path !== '/readyz') return reply(404, 'Try /healthz or /readyz.');
    const problems = (await Promise.all(this.checks.map(async (check) => check()))).filter(Boolean);
    return problems.length > 0 ? reply(503, problems.join('\n')) : reply(200, 'ok');
  }
}
