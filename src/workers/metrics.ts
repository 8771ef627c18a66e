import { once } from 'node:events';
import { createServer } from 'node:http';
import { metrics, registry, secondsSince } from '../clients/metrics.js';
import { DEPRECATED_AMI } from '../domain/names.js';
import { PHASES } from '../domain/termination/facts.js';
import { recordedPhase } from '../domain/termination/forecast.js';
import { requestedAtMs } from '../domain/termination/pacing.js';
import { SECOND_MS } from '../domain/time.js';
import type { ClusterView } from '../inspect/cluster-view.js';

/** `/metrics`: ours, and after them the Temporal SDK's, which it serves by itself on a port of loopback. */
export class MetricsServer {
  /** The gauges describe the cluster, so only the operator gives them: a worker beside it would double them. */
  view: ClusterView | undefined;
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

  private async scrape(): Promise<string> {
    if (this.view) measure(this.view);
    const sdk = fetch(`http://${this.sdkAddress}/metrics`, { signal: AbortSignal.timeout(2 * SECOND_MS) })
      .then((reply) => reply.text())
      .catch(() => '');
    return (await registry.metrics()) + (await sdk);
  }
}

function measure(view: ClusterView): void {
  const { terminations, blocked, oldestAge, deprecatedAmis } = metrics;
  for (const gauge of [terminations, blocked, deprecatedAmis]) gauge.reset();
  for (const phase of PHASES) terminations.set({ phase }, 0);

  const nodes = view.nodes.group('leaving').filter((node) => view.isOursToEnd(node));
  for (const node of nodes) {
    terminations.inc({ phase: recordedPhase(node) });
    for (const kind of new Set(node.blocked?.blockers.map((blocker) => blocker.kind))) blocked.inc({ kind });
  }
  oldestAge.set(Math.max(0, ...nodes.map((node) => secondsSince(requestedAtMs(node) ?? Date.now()))));
  for (const { pool, annotations } of view.karpenter?.claims.all() ?? [])
    deprecatedAmis.inc({ nodepool: pool?.name ?? '' }, Number(DEPRECATED_AMI in annotations));
}
