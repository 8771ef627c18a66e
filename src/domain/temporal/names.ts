import type { Identity } from '../kubernetes/objects.js';

/** Asks for a reconcile. The signal carries no data, so duplicates and reordering are harmless. */
export const WAKE_UP_SIGNAL = 'lookAgain';

/** Every workflow but the sweep answers this with its state. */
export const STATUS_QUERY = 'status';

/** `use` answers with a `Provision`. `retire` answers after the next try at deleting, with what is in the way. */
export const TEMPLATE_UPDATES = { use: 'use', retire: 'retire' } as const;

/** The outcome of a halted rollout, and the type of the failure that closes its run. */
export const HALTED = 'Halted';

export const SEARCH_ATTRIBUTES = {
  cluster: { name: 'MortiseCluster', type: 'KEYWORD' },
  node: { name: 'MortiseNode', type: 'KEYWORD' },
  instance: { name: 'MortiseInstance', type: 'KEYWORD' },
  phase: { name: 'MortisePhase', type: 'KEYWORD' },
  blocker: { name: 'MortiseBlocker', type: 'KEYWORD_LIST' },
} as const;

/**
 * Raise a workflow's number when its steps change so that an earlier release's histories no longer replay. Each run
 * has the number in its memo, and a worker that starts has any open run with another number begin again.
 */
export const REVISIONS: Partial<Record<string, number>> = {
  terminateNode: 1,
  manageNodeClaim: 1,
  manageNodeClass: 1,
  manageNodePool: 1,
};

/** A task of this priority goes ahead of whatever else waits for a worker. */
export const URGENT = { priorityKey: 1 };

/** The UID keeps a worker away from the nodes of another cluster that has the same name. */
export function taskQueueOf(clusterName: string, clusterUid: string): string {
  return `mortise-${clusterName}-${clusterUid.slice(0, 8)}`;
}

export function workflowIdOf(clusterName: string, kind: string, { name, uid }: Identity): string {
  return [clusterName, kind, name, uid].join('/');
}

export function rolloutWorkflowIdOf(clusterName: string, rollout: Identity): string {
  return workflowIdOf(clusterName, 'noderollout', rollout);
}

export function replacementWorkflowIdOf(clusterName: string, rollout: Identity, node: Identity): string {
  return [clusterName, 'replacement', node.name, rollout.uid].join('/');
}

/** A template's name is a hash of all that it is, so it needs no UID. */
export function templateWorkflowIdOf(clusterName: string, templateName: string): string {
  return [clusterName, 'launch-template', templateName].join('/');
}

export function sweepScheduleIdOf(taskQueue: string): string {
  return `${taskQueue}-sweep`;
}

export function workflowUrl(uiUrl: string, namespace: string, workflowId: string): string {
  return `${uiUrl}/namespaces/${encodeURIComponent(namespace)}/workflows/${encodeURIComponent(workflowId)}`;
}
