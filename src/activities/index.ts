import { LRUCache } from 'lru-cache';
import { recordSweepFindings } from '../clients/kubernetes/notifications.js';
import { TemplateWorkflows } from '../clients/temporal/template-workflows.js';
import type { WorkflowClient } from '../clients/temporal/workflow-client.js';
import type { Policy } from '../domain/annotations/policy.js';
import type { Timeouts } from '../domain/node-claim/stage.js';
import type { Selector } from '../domain/primitives/label-selectors.js';
import { HOUR_MS } from '../domain/primitives/time.js';
import type { ProbeSettings } from '../domain/probe/manifest.js';
import type { RepairSettings } from '../domain/repair/settings.js';
import { clusterDetailsReader, type GivenDetails } from '../inspect/cluster-details.js';
import { hookActivities } from './hooks/await-hook-workflow.js';
import { launchTemplateActivities } from './launch-template/index.js';
import { nodeClaimActivities } from './node-claim/index.js';
import { nodeClassActivities } from './node-class/index.js';
import { nodePoolActivities } from './node-pool/index.js';
import { policyActivities } from './policy/index.js';
import { rolloutActivities } from './rollout/index.js';
import { PlacementCache } from './rollout/shared/placement-cache.js';
import type { OwnServices, Services } from './shared/services.js';
import { SpotInterruptions } from './shared/spot-interruptions.js';
import { sweepActivities } from './sweep/index.js';
import { terminationActivities } from './termination/index.js';

export interface WorkerSettings {
  clusterName: string;
  nodeSelector: Selector;
  cluster: Omit<GivenDetails, 'name'>;
  policy: Policy;
  timeouts: Timeouts;
  refreshMs: number;
  sweepMs: number;
  templateIdleMs: number;
  reservedEnis: number;
  repair?: RepairSettings;
  probe?: ProbeSettings;
}

/** Observe mode registers every activity too, so that it can end the runs that an earlier own mode left open. */
export function activitiesOf(
  {
    clusterName,
    nodeSelector,
    cluster,
    policy,
    timeouts,
    refreshMs,
    sweepMs,
    templateIdleMs,
    reservedEnis,
    repair,
    probe,
  }: WorkerSettings,
  services: Services,
  workflows: WorkflowClient,
  clusterUid: string,
  stopping: AbortSignal,
): object {
  const { api, aws, cache } = services;
  stopping.addEventListener('abort', () => services.controllers.stop());
  const own: OwnServices | undefined = cache.karpenter && {
    ...services,
    karpenter: cache.karpenter,
    account: { cluster: clusterName, clusterUid, region: aws.region },
    workflows,
    templateWorkflows: new TemplateWorkflows(workflows, clusterName, templateIdleMs),
    clusterDetails: clusterDetailsReader({ ...cluster, name: clusterName }, aws.eks, api),
    timeouts,
    refreshMs,
    sweepMs,
    reservedEnis,
    interruptions: new SpotInterruptions(services),
    noteLeaks: services.config.channels.some(({ events }) => events.includes('leak'))
      ? (kind, messages, signal) => recordSweepFindings(api, kind, messages, 3 * sweepMs + HOUR_MS, signal)
      : undefined,
  };
  return {
    ...terminationActivities({ ...services, own }, policy),
    ...rolloutActivities({
      ...services,
      own,
      policy,
      nodeSelector,
      repair,
      probe,
      placement: new PlacementCache(services, stopping),
      groupsBeingAsked: new Set(),
      taintTurns: new LRUCache({ max: 100 }),
    }),
    ...policyActivities(services, refreshMs),
    ...hookActivities(workflows),
    ...nodeClassActivities(own),
    ...launchTemplateActivities(own),
    ...nodeClaimActivities(own),
    ...nodePoolActivities(own),
    ...sweepActivities(own),
  };
}
