import type { Groups } from '../clients/aws/groups.js';
import type { InstanceReader } from '../clients/aws/instance-reader.js';
import type { InstanceTerminator } from '../clients/aws/instance-terminator.js';
import type { AwsResources } from '../clients/aws/resources.js';
import type { TargetGroups } from '../clients/aws/target-groups.js';
import type { KubeApi } from '../clients/kubernetes/api.js';
import type { EventRecorder } from '../clients/kubernetes/events.js';
import type { Log } from '../clients/log.js';
import type { Finding } from '../domain/blocker.js';
import type { Provision, Recipe } from '../domain/launch/recipe.js';
import type { Timeouts } from '../domain/node-claim/plan.js';
import type { Account } from '../domain/node-class/profiles.js';
import type { Identity } from '../domain/objects.js';
import type { ClusterDetails } from '../domain/user-data/bootstrap.js';
import type { ClusterView } from '../inspect/cluster-view.js';
import type { KarpenterView } from '../inspect/karpenter-view.js';
import type { BudgetQueues } from './termination/budget-queues.js';

/** The connections of one process. Sharing them is what lets workflows share watches and batches. */
export interface Services {
  api: KubeApi;
  view: ClusterView;
  events: EventRecorder;
  instances: InstanceReader;
  terminator: InstanceTerminator;
  budgetQueues: BudgetQueues;
  groups: Groups;
  targetGroups: TargetGroups;
  log: Log;
}

/** How an activity reaches the workflow that owns something. Each call starts that workflow if need be. */
export interface Desk {
  /** Resets the template's idle timer. */
  use(name: string, recipe: Recipe, missingId?: string): Promise<Provision>;
  /** Resolves once the template is gone, or to what keeps it. */
  retire(name: string): Promise<Finding | undefined>;
  adopt(name: string): Promise<void>;
  wakeClaim(claim: Identity): Promise<void>;
}

export interface OwnServices extends Services {
  account: Account;
  aws: AwsResources;
  karpenter: KarpenterView;
  desk: Desk;
  clusterDetails: (needsCidr: boolean) => Promise<ClusterDetails>;
  refreshMs: number;
  sweepMs: number;
  timeouts: Timeouts;
}
