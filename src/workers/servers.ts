// The process's HTTP servers, for health and for metrics.
import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { Services } from '../activities/shared/services.js';
import { metrics, registry, secondsSince } from '../clients/metrics.js';
import { ROLLOUT_PHASES } from '../domain/api/node-rollout.js';
import { POLICY_PHASES } from '../domain/api/node-rollout-policy.js';
import { isOpen } from '../domain/explain/rollout.js';
import { holds } from '../domain/kubernetes/conditions.js';
import type { Node } from '../domain/kubernetes/objects.js';
import { DEPRECATED_AMI } from '../domain/names/names.js';
import { isKeptByRollout } from '../domain/ownership/owner.js';
import type { RolloutPolicy } from '../domain/policy/policy.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import { msOf } from '../domain/replacement/record.js';
import type { NodeRollout } from '../domain/rollout/rollout.js';
import { recordedPhase } from '../domain/termination/assessment/forecast.js';
import { requestedAtMs } from '../domain/termination/pacing.js';
import { TERMINATION_STAGES } from '../domain/termination/stages/index.js';
import type { ClusterCache } from '../inspect/cluster-cache.js';

abstract class HttpServer {
  protected abstract readonly server: Server;

  async listen(host: string, port: number): Promise<void> {
    await once(this.server.listen(port, host), 'listening');
  }

  close(): void {
    this.server.close();
    this.server.closeAllConnections();
  }
}

/** Says what is wrong, or nothing. */
type Check = () => string | undefined | Promise<string | undefined>;

/**
 * `/healthz` says that the process responds: a restart would cure no outage.
 * `/readyz` says that it can work, or lists why not.
 */
export class HealthServer extends HttpServer {
  checks: Check[] = [() => 'waiting for Kubernetes and Temporal'];
  /** Something to report that does not make the process unready. */
  remark: () => string | undefined = () => undefined;
  protected readonly server = createServer((request, response) => {
    void this.answer(request.url?.split('?')[0]).then(([status, body]) => {
      response.writeHead(status, { 'content-type': 'text/plain; charset=utf-8' }).end(`${body}\n`);
    });
  });

  async answer(path: string | undefined): Promise<[status: number, body: string]> {
    if (path === '/healthz') return [200, 'ok'];
    if (path !== '/readyz') return [404, 'Try /healthz or /readyz.'];
    const problems = (await Promise.all(this.checks.map(async (check) => check()))).filter(Boolean);
    return problems.length > 0
      ? [503, problems.join('\n')]
      : [200, ['ok', this.remark()].filter(Boolean).join('\n')];
  }
}

/** `/metrics`: ours, and after them the Temporal SDK's, which it serves by itself on a port of loopback. */
export class MetricsServer extends HttpServer {
  /** The gauges describe the cluster, so only the operator gives them: a worker beside it would double them. */
  observed: Pick<Services, 'cache' | 'rollouts' | 'policies'> | undefined;
  protected readonly server = createServer((request, response) => {
    if (request.url?.split('?')[0] !== '/metrics') response.writeHead(404).end('Try /metrics.\n');
    else
      void this.scrape().then((text) =>
        response.writeHead(200, { 'content-type': registry.contentType }).end(text),
      );
  });

  constructor(private readonly sdkAddress: string) {
    super();
  }

  async scrape(): Promise<string> {
    if (this.observed) {
      measure(this.observed.cache);
      measureRollouts(this.observed.rollouts.informer.all());
      measurePolicies(this.observed.policies.all());
    }
    const sdk = fetch(`http://${this.sdkAddress}/metrics`, { signal: AbortSignal.timeout(2 * SECOND_MS) })
      .then((reply) => reply.text())
      .catch(() => '');
    return (await registry.metrics()) + (await sdk);
  }
}

function measure(cache: ClusterCache): void {
  const { terminations, blocked, oldestAge, deprecatedAmis, haltedPools, unhealthyNodes } = metrics;
  for (const gauge of [terminations, blocked, deprecatedAmis, haltedPools, unhealthyNodes]) gauge.reset();
  for (const { phase } of TERMINATION_STAGES) terminations.set({ phase }, 0);

  const nodes = cache.nodes.group('leaving').filter((node) => cache.isOursToEnd(node));
  for (const node of nodes) {
    terminations.inc({ phase: recordedPhase(node) });
    for (const kind of new Set(node.blocked?.blockers.map((blocker) => blocker.kind))) blocked.inc({ kind });
  }
  // A node that someone holds is not stuck, and nor is one that only waits for its rollout, as through a soak.
  const active = nodes.filter(
    (node) => node.hold === undefined && !(isKeptByRollout(node) && awaitsOnlyRollout(node)),
  );
  oldestAge.set(Math.max(0, ...active.map((node) => secondsSince(requestedAtMs(node) ?? Date.now()))));
  for (const { pool, annotations } of cache.karpenter?.claims.all() ?? [])
    deprecatedAmis.inc({ nodepool: pool?.name ?? '' }, Number(DEPRECATED_AMI in annotations));
  for (const { name, status } of cache.karpenter?.pools.all() ?? [])
    haltedPools.set({ nodepool: name }, Number(holds(status, 'RolloutHalted')));
  for (const node of cache.nodes.group('unhealthy'))
    if (node.unhealthy && cache.drainsOnDeletion(node) && node.deletedAtMs === undefined)
      unhealthyNodes.inc({ reason: node.unhealthy.reason });
}

function awaitsOnlyRollout({ progress, blocked }: Node): boolean {
  return (
    progress.drainedAtMs !== undefined ||
    blocked?.blockers.every(({ kind }) => kind === 'AwaitingRollout') === true
  );
}

function measureRollouts(all: readonly NodeRollout[]): void {
  for (const phase of ROLLOUT_PHASES)
    metrics.rollouts.set({ phase }, all.filter(({ status }) => status.phase === phase).length);

  metrics.rolloutNodes.reset();
  for (const { name: rollout, status } of all.filter(isOpen)) {
    const counts = {
      replaced: status.replaced,
      under_way: status.underWay.length,
      waiting: Math.max(0, status.remaining - status.underWay.length),
    };
    for (const [state, count] of Object.entries(counts)) metrics.rolloutNodes.set({ rollout, state }, count);
  }
}

function measurePolicies(all: readonly RolloutPolicy[]): void {
  const { policies, oldestNode, maxNodeAge, outdatedShare } = metrics;
  for (const gauge of [policies, oldestNode, maxNodeAge, outdatedShare]) gauge.reset();
  for (const { name: policy, spec, status } of all) {
    for (const phase of POLICY_PHASES) policies.set({ policy, phase }, Number(status.phase === phase));
    if (spec?.maxNodeAge) maxNodeAge.set({ policy }, msOf(spec.maxNodeAge) / SECOND_MS);
    for (const { name: stage, nodes, outdated, oldestNodeAtMs = Infinity } of status.stages) {
      oldestNode.set({ policy, stage }, secondsSince(oldestNodeAtMs));
      outdatedShare.set({ policy, stage }, outdated / Math.max(1, nodes));
    }
  }
}

export interface Addresses {
  bindAddress: string;
  metricsPort: number;
  healthPort: number;
}

export interface Servers {
  health: HealthServer;
  metrics: MetricsServer;
}
