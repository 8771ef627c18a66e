// The timeouts and the length of history that all workflows share.
import { type ActivityOptions, workflowInfo } from '@temporalio/workflow';

/** Far below Temporal's own suggestion, so that a replay is quick and the UI's history stays readable. */
const MAX_HISTORY_EVENTS = 500;

export const STEP_OPTIONS: ActivityOptions = {
  startToCloseTimeout: '24h',
  // How long a killed worker goes unnoticed.
  heartbeatTimeout: '8s',
  // No limit on attempts: a failed run would strand a finalizer.
  retry: { initialInterval: '500ms', maximumInterval: '10s' },
};

/** Whether to continue as new. That loses no signal, since every run begins with a reconcile. */
export function isHistoryLong(): boolean {
  const { historyLength, continueAsNewSuggested } = workflowInfo();
  return continueAsNewSuggested || historyLength >= MAX_HISTORY_EVENTS;
}
