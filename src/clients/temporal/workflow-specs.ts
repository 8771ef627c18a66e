// How each of Mortise's workflows is started.
import type { Priority, SearchAttributePair } from '@temporalio/common';
import type { Identity } from '../../domain/kubernetes/objects.js';
import {
  SEARCH_ATTRIBUTES,
  templateWorkflowIdOf,
  URGENT,
  workflowIdOf,
} from '../../domain/lifecycle/temporal-names.js';
import type { Target } from '../../domain/termination/facts.js';

export interface WorkflowSpec {
  type: string;
  workflowId: string;
  input: object;
  /** Plain text, for the Temporal UI. */
  summary: string;
  priority?: Priority;
  searchAttributes: SearchAttributePair[];
}

/** The workflow of each of Karpenter's kinds, and the field of its target that names the object. */
const LIFECYCLES = {
  EC2NodeClass: { type: 'manageNodeClass', field: 'nodeClass' },
  NodeClaim: { type: 'manageNodeClaim', field: 'claim' },
  NodePool: { type: 'manageNodePool', field: 'pool' },
};
export type LifecycleKind = keyof typeof LIFECYCLES;

function inCluster(cluster: string): SearchAttributePair[] {
  return [{ key: SEARCH_ATTRIBUTES.cluster, value: cluster }];
}

export function terminationSpec(target: Target, isUrgent: boolean): WorkflowSpec {
  const { cluster, node, instance } = target;
  return {
    type: 'terminateNode',
    workflowId: workflowIdOf(cluster, 'node', node),
    input: { target },
    summary: `Terminate node ${node.name} (${instance.id})`,
    priority: isUrgent ? URGENT : undefined,
    searchAttributes: [
      ...inCluster(cluster),
      { key: SEARCH_ATTRIBUTES.node, value: node.name },
      { key: SEARCH_ATTRIBUTES.instance, value: instance.id },
    ],
  };
}

export function lifecycleSpec(cluster: string, kind: LifecycleKind, { name, uid }: Identity): WorkflowSpec {
  const { type, field } = LIFECYCLES[kind];
  return {
    type,
    workflowId: workflowIdOf(cluster, kind.toLowerCase(), { name, uid }),
    input: { target: { cluster, [field]: { name, uid } } },
    summary: `Manage ${kind} ${name}`,
    searchAttributes: inCluster(cluster),
  };
}

export function templateSpec(cluster: string, name: string, idleMs: number): WorkflowSpec {
  return {
    type: 'manageLaunchTemplate',
    workflowId: templateWorkflowIdOf(cluster, name),
    input: { target: { cluster, name }, idleMs },
    summary: `Manage launch template ${name}`,
    searchAttributes: inCluster(cluster),
  };
}

export function sweepSpec(
  cluster: string,
  workflowId: string,
  input: { onlyTemplates?: boolean },
): WorkflowSpec {
  return {
    type: 'sweep',
    workflowId,
    input,
    summary: 'Look for what has leaked',
    searchAttributes: inCluster(cluster),
  };
}
