// Wires one process together: checks its surroundings, then runs the worker, the operator or both.
import { isIPv6 } from 'node:net';
import { createLog, type Log } from '../../clients/log.js';
import { persist } from '../../clients/retry.js';
import {
  checkNamespace,
  createTemporalClient,
  loadTemporalSettings,
  temporalProblem,
  type TemporalSettings,
} from '../../clients/temporal/client.js';
import { WorkflowClient } from '../../clients/temporal/workflow-client.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { taskQueueOf } from '../../domain/temporal/names.js';
import { connect, type Connections, reach, reachKubernetes } from '../../workers/connections.js';
import { type EmbeddedTemporal, startEmbeddedTemporal } from '../../workers/embedded-temporal.js';
import { Lease } from '../../workers/lease.js';
import { checkPort, freePort, LOOPBACK } from '../../workers/ports.js';
import { type Addresses, HealthServer, MetricsServer, type Servers } from '../../workers/servers.js';
import { installRuntime, WorkerHost } from '../../workers/worker.js';
import { publishSettings, runRoles, type ServiceSettings, type TemporalAccess } from './roles.js';

/** Resolves after the signal has stopped it. A wrong setting rejects it before anything is changed. */
export async function runService(settings: ServiceSettings, signal: AbortSignal): Promise<void> {
  const log = createLog(settings.logLevel);
  const { namespace, connection } = loadTemporalSettings();
  if (!connection && settings.roles.length === 1) {
    throw new UserError(
      'A worker and an operator that run apart must share a Temporal; set TEMPORAL_ADDRESS, or use "mortise run".',
    );
  }
  const interruptionQueue = settings.roles.includes('operator') ? settings.interruptionQueue : undefined;
  const services = await connect({ ...settings, interruptionQueue }, log);
  const servers = await listen(settings, log);

  const lease = settings.lease === undefined ? undefined : new Lease(services.api, settings.lease, log);
  const holding = new AbortController();
  let embedded: EmbeddedTemporal | undefined;
  try {
    const clusterUid = await reachKubernetes(services, signal);
    const { queue } = services;
    if (queue) await reach('SQS', () => queue.open(), log, signal);
    else if (settings.policy.lifecycleHook && settings.roles.includes('operator'))
      log.warn(
        'Without --interruption-queue the lifecycle hook starts no drain; it is only completed for deleted Nodes',
      );
    const temporal = connection
      ? { namespace, connection }
      : (embedded = await startEmbeddedTemporal({ ...settings.embedded, namespace }, log, signal)).settings;
    if (lease) {
      servers.health.checks = [() => awsProblem(services)];
      await lease.acquire(signal);
      lease.hold(holding.signal).catch((error: unknown) => {
        // An orderly stop would let the activities go on acting beside the next holder's.
        log.error(messageOf(error));
        process.exit(1);
      });
    }
    const uiUrl = settings.temporalUiUrl ?? embedded?.uiUrl;
    if (settings.roles.includes('worker')) {
      const embeddedAddress = embedded?.settings.connection.address;
      await publishSettings(settings, { namespace, uiUrl, embeddedAddress }, services, signal);
    }
    const access = reachTemporal(
      temporal,
      taskQueueOf(settings.clusterName, clusterUid),
      embedded,
      log,
      signal,
    );
    await Promise.race([
      runRoles(
        { ...settings, temporalUiUrl: uiUrl, temporalNamespace: namespace },
        { ...services, clusterUid },
        access,
        servers,
        signal,
      ),
      embedded?.lost ?? new Promise(() => undefined),
    ]);
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    await services.events.flush();
    await embedded?.stop();
    holding.abort();
    await lease?.release();
    servers.health.close();
    servers.metrics.close();
  }
  log.info('Stopped');
}

/** A pod that stands by is Ready once it could take over, so that the holder is never evicted for one that cannot. */
async function awsProblem({ instances }: Connections): Promise<string | undefined> {
  const answer = await instances.read({ id: 'i-00000000000000000', zone: '' });
  return answer.state === 'unreadable' ? `cannot read AWS: ${answer.failure.message}` : undefined;
}

async function reachTemporal(
  temporal: TemporalSettings,
  taskQueue: string,
  embedded: EmbeddedTemporal | undefined,
  log: Log,
  signal: AbortSignal,
): Promise<TemporalAccess> {
  const { address } = temporal.connection;
  const client = createTemporalClient(temporal);
  const check = (): Promise<void> => client.withAbortSignal(signal, () => checkNamespace(client, temporal));
  await persist(`reach Temporal at ${address}`, check, log, signal);
  return {
    address,
    workflows: new WorkflowClient(client, taskQueue, log),
    problem: async () => (await embedded?.problem()) ?? temporalProblem(client),
    workerFor: (activities) => new WorkerHost({ temporal, client, taskQueue, log, activities }),
  };
}

async function listen({ bindAddress, healthPort, metricsPort }: Addresses, log: Log): Promise<Servers> {
  const host = isIPv6(bindAddress) ? `[${bindAddress}]` : bindAddress;
  const health = new HealthServer();
  const boundHealthPort = await checkPort(bindAddress, healthPort, '--health-port');
  await health.listen(bindAddress, boundHealthPort);
  const boundMetricsPort = await checkPort(bindAddress, metricsPort, '--metrics-port');
  const sdkAddress = `${LOOPBACK}:${await freePort()}`;
  const metrics = new MetricsServer(sdkAddress);
  await metrics.listen(bindAddress, boundMetricsPort);
  installRuntime(log, sdkAddress);
  log.info(
    { health: `http://${host}:${boundHealthPort}`, metrics: `http://${host}:${boundMetricsPort}/metrics` },
    'Listening',
  );
  return { health, metrics };
}
