import { once } from 'node:events';
import { createServer } from 'node:http';
import { metrics, registry, secondsSince } from '../clients/metrics.js';
import { DEPRECATED_AMI } from '../domain/kubernetes/names.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import { recordedPhase } from '../domain/termination/forecast.js';
import { requestedAtMs } from '../domain/termination/pacing.js';
import { TERMINATION_STAGES } from '../domain/termination/stages/index.js';
import type { ClusterCache } from '../inspect/cluster-cache.js';

/** `/metrics`: ours, and after them the Temporal SDK's, which it serves by itself on a port of loopback. */
export class MetricsServer {
  /** The gauges describe the cluster, so only the operator gives them: a worker beside it would double them. */
  cache: ClusterCache | undefined;
  private readonly server = createServer((request, response) => {
    if (request.url?.split('?')[0] !== '/metrics') response.writeHead(404).end('Try /metrics.\n');
    else
      void this.scrape().then((text) =>
        response.writeHead(200, { 'content-type': registry.contentType }).end(text),
      );
  });

  constructor(private readonly sdkAddress: string) {}

  async listen(host: string, port: number): Promise<void> {
    await once(this.server.listen(port, host), 'listening');
  }

  close(): void {
    this.server.close();
    this.server.closeAllConnections();
  }

  async scrape(): Promise<string> {
    if (this.cache) measure(this.cache);
    const sdk = fetch(`http://${this.sdkAddress}/metrics`, { signal: AbortSignal.timeout(2 * SECOND_MS) })
      .then((reply) => reply.text())
      .catch(() => '');
    return (await registry.metrics()) + (await sdk);
  }
}

function measure(cache: ClusterCache): void {
  const { terminations, blocked, oldestAge, deprecatedAmis } = metrics;
  for (const gauge of [terminations, blocked, deprecatedAmis]) gauge.reset();
  for (const { phase } of TERMINATION_STAGES) terminations.set({ phase }, 0);

  const nodes = cache.nodes.group('leaving').filter((node) => cache.isOursToEnd(node));
  for (const node of nodes) {
    terminations.inc({ phase: recordedPhase(node) });
    for (const kind of new Set(node.blocked?.blockers.map((blocker) => blocker.kind))) blocked.inc({ kind });
  }
  oldestAge.set(Math.max(0, ...nodes.map((node) => secondsSince(requestedAtMs(node) ?? Date.now()))));
  for (const { pool, annotations } of cache.karpenter?.claims.all() ?? [])
    deprecatedAmis.inc({ nodepool: pool?.name ?? '' }, Number(DEPRECATED_AMI in annotations));
}
