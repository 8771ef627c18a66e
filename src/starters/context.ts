import type { Services } from '../activities/services.js';
import type { WorkflowClient } from '../clients/temporal/workflow-client.js';
import type { Selector } from '../domain/kubernetes/objects.js';

/** What the parts of the operator share. */
export interface OperatorContext extends Services {
  workflows: WorkflowClient;
  clusterName: string;
  nodeSelector: Selector;
  signal: AbortSignal;
}
