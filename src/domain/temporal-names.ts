import type { Identity } from './objects.js';

/** The UID keeps a worker away from the nodes of another cluster that has the same name. */
export function taskQueueOf(clusterName: string, clusterUid: string): string {
  return `mortise-${clusterName}-${clusterUid.slice(0, 8)}`;
}

export function workflowIdOf(clusterName: string, kind: string, { name, uid }: Identity): string {
  return [clusterName, kind, name, uid].join('/');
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
