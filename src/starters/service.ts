// Wires one process together: checks its surroundings, then runs the worker, the operator or both.
import { isIPv6 } from 'node:net';
import type { Services } from '../activities/services.js';
import { connectEc2 } from '../clients/aws/ec2.js';
import { Groups } from '../clients/aws/groups.js';
import { InstanceReader } from '../clients/aws/instance-reader.js';
import { InstanceTerminator } from '../clients/aws/instance-terminator.js';
import { Queue } from '../clients/aws/queue.js';
import { type AwsResources, awsResources } from '../clients/aws/resources.js';
import { TargetGroups } from '../clients/aws/target-groups.js';
import { KubeApi } from '../clients/kubernetes/api.js';
import { loadKubeConfig } from '../clients/kubernetes/config.js';
import { EventRecorder } from '../clients/kubernetes/events.js';
import { readClusterUid } from '../clients/kubernetes/identity.js';
import { publishInstallation } from '../clients/kubernetes/installation.js';
import { createLog, type Log, type LogLevel } from '../clients/log.js';
import { every, pause, persist } from '../clients/retry.js';
import { checkNamespace, createTemporalClient, temporalProblem } from '../clients/temporal/client.js';
import { loadTemporalSettings, type TemporalSettings } from '../clients/temporal/settings.js';
import { messageOf, UserError } from '../domain/errors.js';
import type { Installation } from '../domain/installation.js';
import type { InterruptionPolicy } from '../domain/interruptions/response.js';
import { formatSelector, type Selector } from '../domain/selector.js';
import { standbyFinding } from '../domain/standby.js';
import { taskQueueOf } from '../domain/temporal-names.js';
import { SECOND_MS } from '../domain/time.js';
import { ClusterView } from '../inspect/cluster-view.js';
import { KarpenterView } from '../inspect/karpenter-view.js';
import {
  type EmbeddedOptions,
  type EmbeddedTemporal,
  startEmbeddedTemporal,
} from '../workers/embedded-temporal.js';
import { HealthServer } from '../workers/health.js';
import { MetricsServer } from '../workers/metrics.js';
import { checkPort, freePort, LOOPBACK } from '../workers/ports.js';
import { installRuntime } from '../workers/runtime.js';
import { WorkerHost } from '../workers/worker.js';
import { acknowledgeSteering } from './acknowledge.js';
import { activitiesOf, type WorkerSettings } from './activities.js';
import { InterruptionReader } from './interruptions.js';
import { Launcher } from './launcher.js';
import { type Intervals, runOperator } from './operator.js';

const REFUSAL_LASTS_MS = 5 * SECOND_MS;

export type Role = 'worker' | 'operator';

export interface ServiceSettings extends WorkerSettings, Intervals {
  roles: Role[];
  nodeSelector: Selector;
  karpenterApi: 'observe' | 'own';
  interruptionQueue?: string;
  spotDrain: InterruptionPolicy['spotDrain'];
  bindAddress: string;
  metricsPort: number;
  healthPort: number;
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
  const services = await connect(settings, log);
  const servers = await listen(settings, log);

  let embedded: EmbeddedTemporal | undefined;
  try {
    const clusterUid = await reachKubernetes(services, signal);
    const { queue } = services;
    if (queue) await persist('reach SQS', () => queue.open(), log, signal);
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

/** An API server that is starting refuses everyone until it has read its roles, so a refusal has to last. */
async function reachKubernetes({ api, view, log }: Services, signal: AbortSignal): Promise<string> {
  async function check(): Promise<string> {
    const clusterUid = await readClusterUid(api, signal);
    await view.checkAccess(signal);
    return clusterUid;
  }
  const reach = (): Promise<string> => persist('reach Kubernetes', check, log, signal);
  return reach().catch(async (error: unknown) => {
    signal.throwIfAborted();
    log.warn({ error: messageOf(error) }, 'Kubernetes refused; asking once more');
    await pause(REFUSAL_LASTS_MS, signal);
    return reach();
  });
}

type Connections = Services & { aws: AwsResources; queue?: Queue };

async function connect(
  { clusterName, karpenterApi, roles, interruptionQueue }: ServiceSettings,
  log: Log,
): Promise<Connections> {
  const api = new KubeApi(loadKubeConfig());
  const ec2 = await connectEc2();
  return {
    api,
    log,
    view: new ClusterView(api, karpenterApi === 'own' ? new KarpenterView(api) : undefined),
    events: new EventRecorder(api, log),
    instances: new InstanceReader(ec2, clusterName),
    aws: awsResources(ec2),
    terminator: new InstanceTerminator(ec2),
    groups: new Groups(ec2),
    targetGroups: new TargetGroups(ec2),
    queue: interruptionQueue && roles.includes('operator') ? new Queue(ec2, interruptionQueue) : undefined,
  };
}

interface Servers {
  health: HealthServer;
  metrics: MetricsServer;
}

async function listen({ bindAddress, healthPort, metricsPort }: ServiceSettings, log: Log): Promise<Servers> {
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
    const worker = new WorkerHost({
      temporal,
      taskQueue,
      log,
      activities,
    });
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
