// How all workflows use Temporal: timeouts, the length of a history, memos and search attributes.
import {
  type ActivityOptions,
  CancellationScope,
  upsertMemo,
  upsertSearchAttributes,
  workflowInfo,
} from '@temporalio/workflow';
import type { Journal } from '../../domain/temporal/journal.js';
import { REVISIONS, SEARCH_ATTRIBUTES } from '../../domain/temporal/names.js';

/** Far below Temporal's own suggestion, so that a replay is quick and the UI's history stays readable. */
const MAX_HISTORY_EVENTS = 500;
const MAX_BUSY_HISTORY_EVENTS = 4000;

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

/** Whether to continue as new even though that ends a child workflow, which the next run has to start again. */
export function isHistoryAtItsLimit(): boolean {
  const { historyLength, continueAsNewSuggested } = workflowInfo();
  return continueAsNewSuggested || historyLength >= MAX_BUSY_HISTORY_EVENTS;
}

/** The run writes this itself, because the operator that started it may be of another release. */
export function recordRevision(): void {
  const { workflowType, memo } = workflowInfo();
  const revision = REVISIONS[workflowType];
  if (revision !== undefined && memo?.revision !== revision) upsertMemo({ revision });
}

/** Runs `work`, and cancels it if `other` settles first. It then resolves to undefined. */
export async function race<T>(work: () => Promise<T>, other: () => Promise<unknown>): Promise<T | undefined> {
  const scope = new CancellationScope();
  try {
    return await scope.run(() => Promise.race([work(), other().then(() => undefined)]));
  } finally {
    scope.cancel();
  }
}

/** Each upsert is a history event, so only a change is written. */
export function showInSearch(
  phase: string,
  { blockers }: Journal,
  { node, instance }: { node?: string; instance?: string } = {},
): void {
  // The operator sets attributes only where they are registered. Upserting an unregistered one would wedge the run.
  const current = workflowInfo().typedSearchAttributes;
  if (!current.get(SEARCH_ATTRIBUTES.cluster)) return;
  const kinds = [...new Set(blockers.first.map(({ kind }) => kind))];
  const isCurrent =
    current.get(SEARCH_ATTRIBUTES.phase) === phase &&
    (current.get(SEARCH_ATTRIBUTES.blocker) ?? []).join() === kinds.join();
  if (isCurrent) return;
  upsertSearchAttributes([
    { key: SEARCH_ATTRIBUTES.phase, value: phase },
    { key: SEARCH_ATTRIBUTES.blocker, value: kinds.length > 0 ? kinds : null },
    // A claim learns these as it changes phase.
    ...(node ? [{ key: SEARCH_ATTRIBUTES.node, value: node }] : []),
    ...(instance ? [{ key: SEARCH_ATTRIBUTES.instance, value: instance }] : []),
  ]);
}
