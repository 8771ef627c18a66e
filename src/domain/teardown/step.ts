// The contract between `tearDownCluster` and its activities.
import type { NamedCluster } from '../leaks/marks.js';
import type { StepRequest, StepResult } from '../temporal/step.js';

/** More would make each activity's input too large. An instance that is left out is still known for an hour after it ends. */
export const MAX_PROVEN_INSTANCES = 5000;

export interface TeardownTarget extends NamedCluster {
  accountId: string;
  /** The UID is absent if the cluster is gone. */
  clusterUid?: string;
  /** The instances that the user confirmed. Their interfaces can then be told from others for as long as the run lasts. */
  instanceIds: string[];
  passIntervalMs: number;
  /** How many passes have found something. It is carried over when the run continues as new. */
  passes?: number;
}

export const TEARDOWN_PHASES = {
  Reading: 'Looking for what the cluster has',
  DeletingNodePools: 'Deleting NodePools, which drain their nodes',
  DeletingNodeClaims: 'Deleting NodeClaims',
  Terminating: 'Terminating instances',
  AwaitingTermination: 'Waiting on EC2 to finish terminating the instances',
  DeletingNodeClasses: 'Deleting EC2NodeClasses',
  DeletingInterfaces: 'Deleting detached network interfaces',
  DeletingSecurityGroups: "Deleting EKS's cluster security group",
  DeletingTemplates: 'Deleting launch templates',
  DeletingProfiles: 'Deleting instance profiles',
  Pausing: 'Waiting before the next pass, since AWS lists changes late',
} as const;

export type TeardownPhase = keyof typeof TEARDOWN_PHASES;

/** `refusals` are the deletions that AWS has turned down. They hold up no other. */
export interface Deleted {
  refusals: string[];
}

export type TeardownStep<Value = Deleted> = (
  request: StepRequest<TeardownTarget>,
) => Promise<StepResult<Value>>;

export interface TeardownActivities {
  countClusterResources: TeardownStep<{ count: number; hasSecurityGroups: boolean }>;
  deleteNodePools: TeardownStep;
  deleteNodeClaims: TeardownStep;
  terminateClusterInstances: TeardownStep;
  awaitClusterInstances: TeardownStep;
  deleteNodeClasses: TeardownStep;
  deleteClusterInterfaces: TeardownStep;
  deleteClusterSecurityGroups: TeardownStep;
  deleteClusterTemplates: TeardownStep;
  deleteClusterProfiles: TeardownStep;
}

export interface TeardownResult {
  /** The list is empty if two passes in a row found nothing to delete. */
  refusals: string[];
}

/** The id also names the task queue, so that no worker for another account, region or cluster can take a step. */
export function teardownWorkflowIdOf({
  cluster,
  accountId,
  region,
  clusterUid = 'gone',
}: TeardownTarget): string {
  return [cluster, 'teardown', accountId, region, clusterUid].join('/');
}
