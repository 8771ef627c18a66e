// Runs the worker, the operator or both, on connections that have been checked.
import { activitiesOf, type WorkerSettings } from '../../activities/index.js';
import type { Services } from '../../activities/shared/services.js';
import type { Config } from '../../clients/config-file.js';
import type { KubeconfigChoice } from '../../clients/kubernetes/config.js';
import { publishInstallation } from '../../clients/kubernetes/installation.js';
import type { Log, LogLevel } from '../../clients/log.js';
import { every, settlesWithin } from '../../clients/retry.js';
import type { WorkflowClient } from '../../clients/temporal/workflow-client.js';
import { freeDeadMachines } from '../../controllers/dead-machines.js';
import { pollInstanceStatuses } from '../../controllers/instance-statuses.js';
import { InterruptionReader } from '../../controllers/interruptions.js';
import { removeLeftOverProbes } from '../../controllers/left-over-probes.js';
import { removeLeftOverFinalizers } from '../../controllers/node-pool-finalizers.js';
import { Notifier } from '../../controllers/notifications/notifier.js';
import type { Installation } from '../../domain/install/installation.js';
import type { InterruptionPolicy } from '../../domain/interruptions/response.js';
import { standbyFinding } from '../../domain/ownership/standby.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { formatSelector } from '../../domain/primitives/label-selectors.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { KarpenterCache } from '../../inspect/karpenter-cache.js';
import { type OperatorSettings, runOperator } from '../../starters/operator.js';
import { acknowledgeOverrides } from '../../workers/acknowledge.js';
import type { Connections } from '../../workers/connections.js';
import type { EmbeddedOptions } from '../../workers/embedded-temporal.js';
import type { Addresses, HealthServer, Servers } from '../../workers/servers.js';
import type { WorkerHost } from '../../workers/worker.js';

const TEMPORAL_OUTAGE_AFTER_MS = 3 * SECOND_MS;

export type Role = 'worker' | 'operator';

export interface ServiceSettings extends WorkerSettings, OperatorSettings, Addresses, KubeconfigChoice {
  roles: Role[];
  config: Config;
  karpenterApi: 'observe' | 'own';
  interruptionQueue?: string;
  spotDrain: InterruptionPolicy['spotDrain'];
  logLevel: LogLevel;
  temporalUiUrl?: string;
  /** The namespace is known only once Temporal's settings have been read. */
  temporalNamespace?: string;
  /** As `namespace/name`. */
  lease?: string;
  embedded: Omit<EmbeddedOptions, 'namespace'>;
}

export interface TemporalAccess {
  address: string;
  workflows: WorkflowClient;
  problem: () => Promise<string | undefined>;
  workerFor: (activities: object) => Pick<WorkerHost, 'problem' | 'run'>;
}

export async function runRoles(
  settings: ServiceSettings,
  services: Connections & { clusterUid: string },
  reachingTemporal: Promise<TemporalAccess>,
  { health, metrics }: Servers,
  signal: AbortSignal,
): Promise<void> {
  const { roles, clusterName, nodeSelector, policy, spotDrain } = settings;
  const { api, log, cache, queue, clusterUid } = services;
  const context = { ...services, clusterName, nodeSelector, signal };
  const isOperator = roles.includes('operator');
  const reader =
    isOperator && queue ? new InterruptionReader(context, queue, { ...policy, spotDrain }) : undefined;

  async function runWithTemporal(): Promise<void> {
    const temporal = await reachingTemporal;
    const { workflows } = temporal;
    if (isOperator) await workflows.registry.usable();
    const running = [];
    health.checks = [
      () => (signal.aborted ? 'stopping' : cache.problem),
      temporal.problem,
      () => reader?.problem,
    ];
    if (cache.karpenter) running.push(reportStandby(cache.karpenter, health, log, signal));

    if (roles.includes('worker')) {
      const worker = temporal.workerFor(activitiesOf(settings, services, workflows, clusterUid, signal));
      health.checks.push(() => worker.problem);
      acknowledgeOverrides(services, async () => worker.problem ?? temporal.problem(), signal);
      running.push(worker.run(signal));
    }
    if (isOperator) running.push(runOperator({ ...context, workflows }, settings));

    const { taskQueue } = workflows;
    log.info(
      { roles, cluster: clusterName, kubernetes: api.server, temporal: temporal.address, taskQueue },
      'Started',
    );
    await Promise.all(running);
  }

  // A wrong setting is rejected at once, and has to stop the process before it changes anything. An outage must not.
  if (await settlesWithin(TEMPORAL_OUTAGE_AFTER_MS, reachingTemporal)) await reachingTemporal;
  if (isOperator) metrics.observed = services;
  await Promise.all([
    runWithTemporal(),
    cache.run(log, signal),
    services.rollouts.informer.run(log, signal),
    isOperator && services.policies.run(log, signal),
    isOperator && freeDeadMachines(context),
    isOperator && removeLeftOverProbes(context),
    isOperator && removeLeftOverFinalizers(context, settings.resyncMs),
    isOperator && pollInstanceStatuses(context, settings.statusCheckMs),
    reader?.run(),
    isOperator &&
      services.config.channels.length > 0 &&
      new Notifier(context, policy, {
        cluster: clusterName,
        uiUrl: settings.temporalUiUrl,
        namespace: settings.temporalNamespace ?? 'default',
      }).run(),
  ]);
}

/** Without the settings the command line only needs more flags, so a refusal stops nothing. */
export async function publishSettings(
  settings: ServiceSettings,
  temporal: Installation['temporal'],
  { api, log }: Services,
  signal: AbortSignal,
): Promise<void> {
  const { clusterName, karpenterApi, policy, interruptionQueue, repair } = settings;
  const nodeSelector = formatSelector(settings.nodeSelector);
  const installation = {
    clusterName,
    karpenterApi,
    nodeSelector,
    policy,
    interruptionQueue,
    repair,
    probeNamespace: settings.probe?.namespace,
    probeImage: settings.probe?.image,
    probePullSecrets: settings.probe?.pullSecrets,
    temporal,
  };
  await publishInstallation(api, installation, signal).catch((error: unknown) =>
    log.warn({ error: messageOf(error) }, 'Cannot publish the settings for the command line'),
  );
}

/** Standing by does not fail readiness: plain Nodes are still served, and a rollout must not stall on it. */
function reportStandby(
  karpenter: KarpenterCache,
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
