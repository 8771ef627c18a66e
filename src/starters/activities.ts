import { launchTemplateActivities } from '../activities/launch-template.js';
import { nodeClaimActivities } from '../activities/node-claim/index.js';
import { nodeClassActivities } from '../activities/node-class/index.js';
import { nodePoolActivities } from '../activities/node-pool/index.js';
import type { OwnServices, Services } from '../activities/services.js';
import { sweepActivities } from '../activities/sweep/index.js';
import { terminationActivities } from '../activities/termination/index.js';
import type { Timeouts } from '../domain/node-claim/plan.js';
import type { Policy } from '../domain/termination/facts.js';
import { clusterDetailsReader, type GivenDetails } from '../inspect/cluster-details.js';
import { TemporalDesk } from './desk.js';
import type { Launcher } from './launcher.js';

export interface WorkerSettings {
  clusterName: string;
  cluster: Omit<GivenDetails, 'name'>;
  policy: Policy;
  timeouts: Timeouts;
  refreshMs: number;
  sweepMs: number;
  templateIdleMs: number;
}

/** In observe mode too it has them all, so that it can end the runs that an earlier own mode left open. */
export function activitiesOf(
  { clusterName, cluster, policy, timeouts, refreshMs, sweepMs, templateIdleMs }: WorkerSettings,
  services: Services & Pick<OwnServices, 'aws'>,
  launcher: Launcher,
  clusterUid: string,
): object {
  const { api, aws, view } = services;
  const own = view.karpenter && {
    ...services,
    karpenter: view.karpenter,
    account: { cluster: clusterName, clusterUid, region: aws.region },
    desk: new TemporalDesk(launcher, clusterName, templateIdleMs),
    clusterDetails: clusterDetailsReader({ ...cluster, name: clusterName }, aws.eks, api),
    timeouts,
    refreshMs,
    sweepMs,
  };
  return {
    ...terminationActivities(services, policy),
    ...nodeClassActivities(own),
    ...launchTemplateActivities(own),
    ...nodeClaimActivities(own),
    ...nodePoolActivities(own),
    ...sweepActivities(own),
  };
}
