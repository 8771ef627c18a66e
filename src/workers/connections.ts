import { Evictor } from '../activities/shared/evictor.js';
import { HookRequests } from '../activities/shared/hook-requests.js';
import { PdbQueues } from '../activities/shared/pdb-queues.js';
import type { Services } from '../activities/shared/services.js';
import { connectEc2 } from '../clients/aws/call.js';
import { Queue } from '../clients/aws/queue.js';
import { awsClients } from '../clients/aws/resources.js';
import { systemClock } from '../clients/clock.js';
import type { Config } from '../clients/config-file.js';
import { KubeApi } from '../clients/kubernetes/api.js';
import { type KubeconfigChoice, loadKubeConfig } from '../clients/kubernetes/config.js';
import { EventRecorder } from '../clients/kubernetes/events.js';
import { Informer } from '../clients/kubernetes/informer.js';
import { readClusterUid } from '../clients/kubernetes/installation.js';
import { PodWarnings } from '../clients/kubernetes/pod-warnings.js';
import { POLICIES } from '../clients/kubernetes/policies.js';
import { RolloutStore } from '../clients/kubernetes/rollout-store.js';
import type { Log } from '../clients/log.js';
import { pause, persist } from '../clients/retry.js';
import { AccessDenied } from '../domain/primitives/errors.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import { ClusterCache } from '../inspect/cluster-cache.js';
import { ControllerCache } from '../inspect/controller-cache.js';
import { KarpenterCache } from '../inspect/karpenter-cache.js';

const REFUSAL_LASTS_MS = 5 * SECOND_MS;

export type Connections = Services & { queue?: Queue };

interface ConnectionSettings extends KubeconfigChoice {
  clusterName: string;
  karpenterApi: 'observe' | 'own';
  interruptionQueue?: string;
  config: Config;
}

export async function connect(
  { clusterName, karpenterApi, interruptionQueue, kubeconfig, context, config }: ConnectionSettings,
  log: Log,
): Promise<Connections> {
  const api = new KubeApi(loadKubeConfig(process.env, { kubeconfig, context }));
  const ec2 = await connectEc2();
  const karpenter = karpenterApi === 'own' ? new KarpenterCache(api) : undefined;
  return {
    api,
    log,
    clock: systemClock,
    config,
    hookRequests: new HookRequests(),
    cache: new ClusterCache(api, karpenter),
    events: new EventRecorder(api, log),
    pdbQueues: new PdbQueues(),
    evictor: new Evictor(api),
    rollouts: new RolloutStore(api, karpenter?.pools),
    policies: new Informer(api, POLICIES),
    controllers: new ControllerCache(api, log),
    podWarnings: new PodWarnings(api),
    ...awsClients(ec2, clusterName),
    queue: interruptionQueue ? new Queue(ec2, interruptionQueue) : undefined,
  };
}

/** Resolves to the cluster's UID. */
export function reachKubernetes({ api, cache, log }: Services, signal: AbortSignal): Promise<string> {
  async function check(): Promise<string> {
    const clusterUid = await readClusterUid(api, signal);
    await cache.checkAccess(signal);
    return clusterUid;
  }
  return reach('Kubernetes', check, log, signal);
}

/** A denial is retried once: an API server that is starting denies everyone, and an IAM change takes time to spread. */
export function reach<T>(
  service: string,
  check: () => Promise<T>,
  log: Log,
  signal: AbortSignal,
): Promise<T> {
  const ask = (): Promise<T> => persist(`reach ${service}`, check, log, signal);
  return ask().catch(async (error: unknown) => {
    if (!(error instanceof AccessDenied)) throw error;
    log.warn({ error: error.message }, `${service} refused; asking once more`);
    await pause(REFUSAL_LASTS_MS, signal);
    return ask();
  });
}
