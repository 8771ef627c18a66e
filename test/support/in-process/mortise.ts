import { setMaxListeners } from 'node:events';
import { Command } from 'commander';
import { pino } from 'pino';
import { until } from '../../../sandbox/until.js';
import { serviceFlags, settingsOf } from '../../../src/cli/run/command.js';
import { publishSettings, runRoles } from '../../../src/cli/run/roles.js';
import { registry } from '../../../src/clients/metrics.js';
import { connect, reachKubernetes } from '../../../src/workers/connections.js';
import { HealthServer, MetricsServer } from '../../../src/workers/servers.js';

const never = () => new Promise(() => undefined);
const ROLES = { run: ['worker', 'operator'], worker: ['worker'], operator: ['operator'] };

/** The real operator, activities and workflows in this process, against the sandbox's API server, Temporal and AWS. */
export class InProcessMortise {
  private readonly lines = [];
  private readonly stopping = new AbortController();
  /** No Temporal SDK serves metrics here, so they are fetched from a port on which nothing listens. */
  private readonly servers = { health: new HealthServer(), metrics: new MetricsServer('127.0.0.1:1') };
  private services;
  /** What would have ended a real process. */
  crash;

  async start([role, ...flags], variables, worker) {
    const { signal } = this.stopping;
    setMaxListeners(0, signal);
    const log = pino({}, { write: (line) => this.lines.push(line) });
    const [settings, services] = await withVariables(variables, async () => {
      const command = new Command().exitOverride();
      for (const option of serviceFlags()) command.addOption(option);
      const parsed = command.parse(flags, { from: 'user' }).opts();
      const settings = await settingsOf(parsed, parsed.clusterName, ROLES[role]);
      return [settings, await connect(settings, log)];
    });
    this.services = services;
    registry.resetMetrics();

    const clusterUid = await reachKubernetes(services, signal);
    await services.queue?.open();
    if (settings.roles.includes('worker'))
      await publishSettings(
        settings,
        { namespace: 'default', uiUrl: settings.temporalUiUrl },
        services,
        signal,
      );
    const temporal = Promise.resolve(worker.accessFor(signal));
    runRoles(settings, { ...services, clusterUid }, temporal, this.servers, signal).catch((error) => {
      if (!signal.aborted) this.crash = error;
    });
    await until(
      'it is ready',
      async () => this.logged('Started') && (await this.readiness()).startsWith('200'),
      { everyMs: 10 },
    );
    return this;
  }

  async readiness() {
    const [status, body] = await this.servers.health.answer('/readyz');
    return `${status} ${body}\n`;
  }

  metrics() {
    return this.servers.metrics.scrape();
  }

  output() {
    return this.lines.join('');
  }

  logged(message) {
    return this.lines.map((line) => JSON.parse(line)).find(({ msg }) => msg === message);
  }

  stop() {
    return this.kill();
  }

  /** Code that ignores cancellation runs on for a moment, so a test of a real crash has to be tagged `@e2e`. */
  async kill() {
    this.stopping.abort();
    if (!this.services) return;
    const { api, aws, groups, targetGroups, instances, queue } = this.services;
    api.close();
    // Batchers and pollers take no abort signal. Their calls would be counted by the next test.
    api.call = never;
    for (const client of [
      instances.ec2.client,
      groups.client,
      targetGroups.client,
      queue?.client,
      aws.profiles.iam,
      aws.images.ssm,
    ])
      if (client) client.send = never;
  }
}

/** The clients read their settings from the environment, once, as they connect. */
async function withVariables(variables, work) {
  const before = process.env;
  process.env = Object.fromEntries(
    Object.entries({ ...before, ...variables }).filter(([, value]) => value !== undefined),
  );
  try {
    return await work();
  } finally {
    process.env = before;
  }
}
