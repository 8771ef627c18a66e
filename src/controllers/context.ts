import type { Services } from '../activities/shared/services.js';
import type { WorkflowClient } from '../clients/temporal/workflow-client.js';
import type { Selector } from '../domain/primitives/label-selectors.js';

/** What the parts of the operator share. */
export interface OperatorContext extends ClusterContext {
  workflows: WorkflowClient;
}

/** All that the parts which go on without Temporal are given. */
export interface ClusterContext extends Services {
  clusterName: string;
  nodeSelector: Selector;
  signal: AbortSignal;
}
