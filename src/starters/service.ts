// Wires one process together: checks its surroundings, then runs the worker, the operator or both.
import type { Services } from '../activities/services.js';
import { publishInstallation } from '../clients/kubernetes/installation.js';
import { createLog, type Log, type LogLevel } from '../clients/log.js';
import { every, persist } from '../clients/retry.js';
import { checkNamespace, createTemporalClient, temporalProblem } from '../clients/temporal/client.js';
import { loadTemporalSettings, type TemporalSettings } from '../clients/temporal/settings.js';
import { messageOf, UserError } from '../domain/errors.js';
import type { Installation } from '../domain/installation.js';
import type { InterruptionPolicy } from '../domain/interruptions/response.js';
import { formatSelector, type Selector } from '../domain/selector.js';
import { standbyFinding } from '../domain/standby.js';
import { taskQueueOf } from '../domain/temporal-names.js';
import { SECOND_MS } from '../domain/time.js';
import type { KarpenterView } from '../inspect/karpenter-view.js';
import {
  type EmbeddedOptions,
  type EmbeddedTemporal,
  startEmbeddedTemporal,
} from '../workers/embedded-temporal.js';
import type { HealthServer } from '../workers/health.js';
import { type Addresses, listen, type Servers } from '../workers/servers.js';
import { WorkerHost } from '../workers/worker.js';
import { acknowledgeSteering } from './acknowledge.js';
import { activitiesOf, type WorkerSettings } from './activities.js';
import { connect, type Connections, reach, reachKubernetes } from './connections.js';
import { InterruptionReader } from './interruptions.js';
import { Launcher } from './launcher.js';
import { type Intervals, runOperator } from './operator.js';

export type Role = 'worker' | 'operator';

export interface ServiceSettings extends WorkerSettings, Intervals, Addresses {
  roles: Role[];
  nodeSelector: Selector;
  karpenterApi: 'observe' | 'own';
  interruptionQueue?: string;
  spotDrain: InterruptionPolicy['spotDrain'];
  logLevel: LogLevel;
  temporalUiUrl?: string;
  embedded: Omit<EmbeddedOptions, 'namespace'>;
}

/** Resolves after the signal has stopped it. A wrong setting rejects it before anything is changed. */
export async function runService(settings: ServiceSettings, signal: AbortSignal): Promise<void> {
  const log = createLog(settings.logLevel);
  const { namespace, connection } = loadTemporalSettings();
  if (!connection && settings.roles.length === 1) {
    throw new UserError(
      'A worker and an operator that run apart must share a Temporal; set TEMPORAL_ADDRESS, or use "mortise run".',
    );
  }
  const services = await connect(
    {
      ...settings,
      interruptionQueue: settings.roles.includes('operator') ? settings.interruptionQueue : undefined,
    },
    log,
  );
  const servers = await listen(settings, log);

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
    if (settings.roles.includes('worker')) {
      const uiUrl = settings.temporalUiUrl ?? embedded?.uiUrl;
      await publish(
        settings,
        { namespace, uiUrl, embeddedAddress: embedded?.settings.connection.address },
        services,
        signal,
      );
    }
    await serve(settings, services, { temporal, clusterUid }, servers, signal);
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    await services.events.flush();
    await embedded?.stop();
    servers.health.close();
    servers.metrics.close();
  }
  log.info('Stopped');
}

/** Without it the command line only needs more flags, so a refusal stops nothing. */
async function publish(
  { clusterName, karpenterApi, nodeSelector, policy, interruptionQueue }: ServiceSettings,
  temporal: Installation['temporal'],
  { api, log }: Services,
  signal: AbortSignal,
): Promise<void> {
  const installation = {
    clusterName,
    karpenterApi,
    nodeSelector: formatSelector(nodeSelector),
    policy,
    interruptionQueue,
    temporal,
  };
  await publishInstallation(api, installation, signal).catch((error: unknown) =>
    log.warn({ error: messageOf(error) }, 'Cannot publish the settings for the command line'),
  );
}

async function serve(
  settings: ServiceSettings,
  services: Connections,
  { temporal, clusterUid }: { temporal: TemporalSettings; clusterUid: string },
  { health, metrics }: Servers,
  signal: AbortSignal,
): Promise<void> {
  const { roles, clusterName, nodeSelector } = settings;
  const { log, view } = services;
  const taskQueue = taskQueueOf(clusterName, clusterUid);
  const client = createTemporalClient(temporal);
  await persist(
    `reach Temporal at ${temporal.connection.address}`,
    () => client.withAbortSignal(signal, () => checkNamespace(client, temporal)),
    log,
    signal,
  );

  const launcher = new Launcher(client, taskQueue, log);
  if (roles.includes('operator'))
    await persist('check the search attributes', () => launcher.registry.usable(), log, signal);

  const running = [view.run(log, signal)];
  health.checks = [() => (signal.aborted ? 'stopping' : view.problem), () => temporalProblem(client)];
  if (view.karpenter) running.push(reportStandby(view.karpenter, health, log, signal));
  if (roles.includes('worker')) {
    const activities = activitiesOf(settings, services, launcher, clusterUid);
    const worker = new WorkerHost({ temporal, taskQueue, log, activities });
    health.checks.push(() => worker.problem);
    acknowledgeSteering(services, async () => worker.problem ?? temporalProblem(client), signal);
    running.push(worker.run(signal));
  }
  if (roles.includes('operator')) {
    metrics.view = view;
    const shim = { ...services, launcher, clusterName, nodeSelector, signal };
    running.push(runOperator(shim, settings));
    if (services.queue) {
      const reader = new InterruptionReader(shim, services.queue, {
        ...settings.policy,
        spotDrain: settings.spotDrain,
      });
      health.checks.push(() => reader.problem);
      running.push(reader.run());
    }
  }
  log.info(
    {
      roles,
      cluster: clusterName,
      kubernetes: services.api.server,
      temporal: temporal.connection.address,
      taskQueue,
    },
    'Started',
  );
  await Promise.all(running);
}

/** Standing by is not unreadiness: plain Nodes are still served, and a rollout must not stall on it. */
function reportStandby(
  karpenter: KarpenterView,
  health: HealthServer,
  log: Log,
  signal: AbortSignal,
): Promise<void> {
  let logged: string | undefined = '';
  health.remark = () => karpenter.standbyReason && standbyFinding(karpenter.standbyReason).message;
  const logChange = (): void => {
    const remark = health.remark();
    if (remark !== logged) log[remark ? 'warn' : 'info'](remark ?? "In charge of Karpenter's objects");
    logged = remark;
  };
  return every(SECOND_MS, logChange, signal);
}
