// What Temporal says of objects' workflows. It is a module of its own because the SDK is slow to load.
import { type Client, WorkflowNotFoundError } from '@temporalio/client';
import * as z from 'zod';
import { readClusterUid } from '../clients/kubernetes/installation.js';
import { within } from '../clients/retry.js';
import { parseBlockers } from '../domain/annotations/blocked-record.js';
import type { Explanation } from '../domain/explain/explanation.js';
import type { WorkflowState } from '../domain/explain/stall.js';
import { messageOf } from '../domain/primitives/errors.js';
import { oneLine } from '../domain/primitives/text.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import { STATUS_QUERY, taskQueueOf, workflowIdOf } from '../domain/temporal/names.js';
import type { Snapshot } from './snapshot.js';
import { reachTemporal } from './temporal.js';

const ANSWER_TIMEOUT_MS = 3 * SECOND_MS;
/** A worker polls again at least once a minute. Temporal lists it for five. */
const POLL_GAP_MS = 75 * SECOND_MS;

const statusSchema = z.object({ blockers: z.object({ first: z.unknown() }) });

export async function countWorkers(
  client: Client,
  taskQueue: string,
  timeoutMs = ANSWER_TIMEOUT_MS,
): Promise<number> {
  const { namespace } = client.options;
  const { pollers } = await within(
    timeoutMs,
    client.workflowService.describeTaskQueue({ namespace, taskQueue: { name: taskQueue } }),
  );
  return pollers.filter(
    ({ lastAccessTime }) => Date.now() - (lastAccessTime?.seconds?.toNumber() ?? 0) * SECOND_MS < POLL_GAP_MS,
  ).length;
}

/** One state for each item. It never rejects. */
export async function readWorkflowStates(
  snapshot: Snapshot,
  items: readonly Explanation[],
): Promise<WorkflowState[]> {
  const { api, installation, workerClusterName: cluster } = snapshot;
  let client: Client | undefined;
  try {
    if (!cluster) throw new Error('no worker has published its settings here');
    const reached = (client = (await reachTemporal(installation)).client);
    if ((await countWorkers(reached, taskQueueOf(cluster, await readClusterUid(api)))) === 0)
      return items.map(() => ({ state: 'no-worker' }));
    return await Promise.all(
      items.map((item) => stateOf(reached, workflowIdOf(cluster, item.kind.toLowerCase(), item))),
    );
  } catch (error) {
    return items.map(() => ({ state: 'unknown', problem: oneLine(messageOf(error)).replace(/\.$/, '') }));
  } finally {
    await client?.connection.close();
  }
}

async function stateOf(client: Client, workflowId: string): Promise<WorkflowState> {
  try {
    const status = await within(ANSWER_TIMEOUT_MS, client.workflow.getHandle(workflowId).query(STATUS_QUERY));
    return {
      state: 'running',
      blockers: parseBlockers(JSON.stringify(statusSchema.parse(status).blockers.first)),
    };
  } catch (error) {
    return { state: error instanceof WorkflowNotFoundError ? 'no-workflow' : 'silent' };
  }
}
