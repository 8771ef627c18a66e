// Migrates the open runs that another release began, and that this one cannot replay.
import { type Client, type WorkflowExecutionInfo, WorkflowNotFoundError } from '@temporalio/client';
import pLimit from 'p-limit';
import { messageOf } from '../../domain/primitives/errors.js';
import { REVISIONS } from '../../domain/temporal/names.js';
import type { Log } from '../log.js';
import { boundedCall } from './client.js';

const AT_A_TIME = 8;
/** Temporal's `ResetReapplyExcludeType` for signals. The new run begins with a reconcile, which is all that they ask for. */
const SIGNALS = 1;

/**
 * Has each such run begin again from its first line, where its steps read how things stand from Kubernetes and AWS.
 * That is a reset, and not a termination, because a reset leaves a user's hook workflow running. It never rejects:
 * a run that is missed fails when it is next woken, and the operator starts it again.
 */
// https://docs.temporal.io/workflow-execution/event#reset
export async function resetOutdatedRuns(client: Client, taskQueue: string, log: Log): Promise<void> {
  const types = Object.keys(REVISIONS).map((type) => `'${type}'`);
  const query = `ExecutionStatus = 'Running' AND TaskQueue = '${taskQueue}' AND WorkflowType IN (${types.join()})`;
  const warn = (error: unknown): void =>
    log.warn({ error: messageOf(error) }, "Cannot migrate another release's workflows");

  const outdated: WorkflowExecutionInfo[] = [];
  await boundedCall(client, async () => {
    for await (const run of client.workflow.list({ query })) if (isOutdated(run)) outdated.push(run);
  }).catch(warn);
  const resets = await pLimit(AT_A_TIME).map(outdated, (run) =>
    boundedCall(client, () => reset(client, run)).catch((error: unknown) => {
      if (!(error instanceof WorkflowNotFoundError)) warn(error);
    }),
  );
  const count = resets.filter(Boolean).length;
  if (count > 0) log.info({ count }, "Migrated another release's workflows");
}

function isOutdated({ type, memo }: Pick<WorkflowExecutionInfo, 'type' | 'memo'>): boolean {
  return memo?.revision !== REVISIONS[type];
}

/** Resolves to whether the run needed it. */
async function reset(client: Client, { workflowId, runId }: WorkflowExecutionInfo): Promise<boolean> {
  // The list comes from a search index that may lag.
  const handle = client.workflow.getHandle(workflowId, runId);
  const run = await handle.describe();
  if (run.status.name !== 'RUNNING' || !isOutdated(run)) return false;
  const { events } = await handle.fetchHistory();
  const firstTask = events?.find((event) => event.workflowTaskCompletedEventAttributes);
  if (!firstTask) return false;

  await client.workflowService.resetWorkflowExecution({
    namespace: client.options.namespace,
    workflowExecution: { workflowId, runId },
    workflowTaskFinishEventId: firstTask.eventId,
    reason: 'Another release of Mortise began this run.',
    // With one id for the run, workers that start together reset it once.
    requestId: runId,
    // eslint-disable-next-line @typescript-eslint/no-unsafe-enum-assignment -- The client does not export that enum.
    resetReapplyExcludeTypes: [SIGNALS],
  });
  return true;
}
