import { once } from 'node:events';
import { createServer } from 'node:http';

/** Says what is wrong, or nothing. */
type Check = () => string | undefined | Promise<string | undefined>;

/**
 * `/healthz` says that the process responds: a restart would cure no outage.
 * `/readyz` says that it can work, or lists why not.
 */
export class HealthServer {
  checks: Check[] = [() => 'waiting for Kubernetes and Temporal'];
  /** Worth saying, but no reason to be unready. */
  remark: () => string | undefined = () => undefined;
  private readonly server = createServer((request, response) => {
    void this.answer(request.url?.split('?')[0]).then(([status, body]) => {
      response.writeHead(status, { 'content-type': 'text/plain; charset=utf-8' }).end(`${body}\n`);
    });
  });

  async listen(host: string, port: number): Promise<void> {
    await once(this.server.listen(port, host), 'listening');
  }

  close(): void {
    this.server.close();
    this.server.closeAllConnections();
  }

  async answer(path: string | undefined): Promise<[status: number, body: string]> {
    if (path === '/healthz') return [200, 'ok'];
    if (path !== '/readyz') return [404, 'Try /healthz or /readyz.'];
    const problems = (await Promise.all(this.checks.map(async (check) => check()))).filter(Boolean);
    return problems.length > 0
      ? [503, problems.join('\n')]
      : [200, ['ok', this.remark()].filter(Boolean).join('\n')];
  }
}
