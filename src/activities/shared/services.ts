// What activities are given. A process has one of each client, which is how workflows share watches and batches.
import type { AwsClients } from '../../clients/aws/resources.js';
import type { Clock } from '../../clients/clock.js';
import type { Config } from '../../clients/config-file.js';
import type { KubeApi } from '../../clients/kubernetes/api.js';
import type { EventRecorder } from '../../clients/kubernetes/events.js';
import type { Informer } from '../../clients/kubernetes/informer.js';
import type { PodWarnings } from '../../clients/kubernetes/pod-warnings.js';
import type { RolloutStore } from '../../clients/kubernetes/rollout-store.js';
import type { Log } from '../../clients/log.js';
import type { TemplateWorkflows } from '../../clients/temporal/template-workflows.js';
import type { WorkflowClient } from '../../clients/temporal/workflow-client.js';
import type { Timeouts } from '../../domain/node-claim/stage.js';
import type { Account } from '../../domain/node-class/node-class.js';
import type { RolloutPolicy } from '../../domain/policy/policy.js';
import type { ClusterDetails } from '../../domain/user-data/bootstrap.js';
import type { ClusterCache } from '../../inspect/cluster-cache.js';
import type { ControllerCache } from '../../inspect/controller-cache.js';
import type { KarpenterCache } from '../../inspect/karpenter-cache.js';
import type { Evictor } from './evictor.js';
import type { HookRequests } from './hook-requests.js';
import type { PdbQueues } from './pdb-queues.js';
import type { SpotInterruptions } from './spot-interruptions.js';

interface KubernetesClients {
  api: KubeApi;
  cache: ClusterCache;
  events: EventRecorder;
  pdbQueues: PdbQueues;
  evictor: Evictor;
  rollouts: RolloutStore;
  /** Only the operator runs this watch. */
  policies: Informer<RolloutPolicy>;
  controllers: ControllerCache;
  podWarnings: PodWarnings;
}

export interface Services extends KubernetesClients, AwsClients {
  log: Log;
  clock: Clock;
  config: Config;
  hookRequests: HookRequests;
  /** Present in own mode, for the activities that run in both modes. */
  own?: OwnServices;
}

/** What own mode adds. */
export interface OwnServices extends Services {
  account: Account;
  karpenter: KarpenterCache;
  workflows: WorkflowClient;
  templateWorkflows: TemplateWorkflows;
  sweepMs: number;
  /** Passes on what a sweep has left of one kind of resource, if anyone wants to be told. */
  noteLeaks?: (kind: string, messages: readonly string[], signal: AbortSignal) => Promise<void>;
  clusterDetails: (needsCidr: boolean) => Promise<ClusterDetails>;
  refreshMs: number;
  timeouts: Timeouts;
  reservedEnis: number;
  interruptions: SpotInterruptions;
}

/** A Karpenter has appeared. The message says how we know. */
export class StandingBy extends Error {}

/** Call before every change, in Kubernetes or in AWS. */
export function assertInCharge({ karpenter }: OwnServices, signal: AbortSignal): void {
  signal.throwIfAborted();
  if (karpenter.standbyReason) throw new StandingBy(karpenter.standbyReason);
}
