// Runs `tearDownCluster` on a worker of its own, and on an embedded Temporal unless one is configured.
import { once } from 'node:events';
import { join } from 'node:path';
import { type Client, WorkflowFailedError, type WorkflowHandle } from '@temporalio/client';
import { rootCause } from '@temporalio/common';
import { teardownActivities } from '../../activities/teardown/index.js';
import { createCommandLog } from '../../clients/log.js';
import { every, pause } from '../../clients/retry.js';
import { checkNamespace, createTemporalClient, loadTemporalSettings } from '../../clients/temporal/client.js';
import { blockerKey, explain } from '../../domain/blockers/blocker.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { counted, markdownText } from '../../domain/primitives/text.js';
import { formatDuration, SECOND_MS } from '../../domain/primitives/time.js';
import {
  type TeardownResult,
  type TeardownTarget,
  teardownWorkflowIdOf,
} from '../../domain/teardown/step.js';
import type { Journal } from '../../domain/temporal/journal.js';
import { STATUS_QUERY } from '../../domain/temporal/names.js';
import type { TeardownConnections } from '../../inspect/teardown/connect.js';
import { type EmbeddedTemporal, startEmbeddedTemporal } from '../../workers/embedded-temporal.js';
import { installRuntime, WorkerHost } from '../../workers/worker.js';
import { dataDirOf } from '../run/command.js';
import { interruption } from '../shared/interrupt.js';
import { print } from '../shared/print.js';
import type { TeardownFlags } from './flags.js';

const PROGRESS_MS = SECOND_MS;
const MAX_SHOWN_BLOCKERS = 3;

/** If an earlier run of the same teardown is still open, this carries on with it. */
export async function runTeardown(
  target: TeardownTarget,
  connections: TeardownConnections,
  flags: TeardownFlags,
): Promise<TeardownResult> {
  const interrupted = interruption();
  const log = createCommandLog();
  const { namespace, connection } = loadTemporalSettings();
  // A `mortise run` on this machine has the cluster's own folder locked.
  const dataDir = join(dataDirOf(flags, target.cluster), 'teardown');
  let embedded: EmbeddedTemporal | undefined;
  const temporal = connection
    ? { namespace, connection }
    : (embedded = await startEmbeddedTemporal({ dataDir, namespace, port: 0, uiPort: 0 }, log, interrupted))
        .settings;

  const stopping = new AbortController();
  let working: Promise<void> | undefined;
  try {
    const client = createTemporalClient(temporal);
    await checkNamespace(client, temporal).catch((error: unknown) => {
      throw error instanceof UserError
        ? error
        : new UserError(
            `Cannot reach Temporal at ${temporal.connection.address} (${messageOf(error)}); check TEMPORAL_ADDRESS, or unset it to use an embedded one.`,
          );
    });
    installRuntime(log);
    const workflowId = teardownWorkflowIdOf(target);
    const activities = teardownActivities({ ...connections, say: (line) => print([line]) });
    working = new WorkerHost({ temporal, client, taskQueue: workflowId, activities, log })
      .run(stopping.signal)
      .catch(() => undefined);

    const handle = await start(client, target);
    void showBlockers(handle, stopping.signal);
    const stop = (cause: string) => (): never => {
      throw new UserError(`${cause} The teardown is not complete; run it again to carry on.`);
    };
    return await Promise.race([
      (handle.result() as Promise<TeardownResult>).catch(explainFailure),
      (interrupted.aborted ? Promise.resolve() : once(interrupted, 'abort')).then(stop('Interrupted.')),
      ...(flags.timeout === undefined
        ? []
        : [pause(flags.timeout).then(stop(`${formatDuration(flags.timeout)} have passed.`))]),
      ...(embedded ? [embedded.lost] : []),
    ]);
  } finally {
    stopping.abort();
    await working;
    await embedded?.stop();
  }
}

function start(client: Client, target: TeardownTarget): Promise<WorkflowHandle> {
  const workflowId = teardownWorkflowIdOf(target);
  return client.workflow.start('tearDownCluster', {
    workflowId,
    taskQueue: workflowId,
    args: [{ target }],
    workflowIdConflictPolicy: 'USE_EXISTING',
    // No worker serves a run that was abandoned, so nothing else would ever close it.
    workflowExecutionTimeout: '30 days',
    staticSummary: markdownText(`Tear down ${target.cluster} in ${target.region}`),
  });
}

function explainFailure(error: unknown): TeardownResult {
  if (error instanceof WorkflowFailedError) return { refusals: [rootCause(error.cause) ?? error.message] };
  throw error;
}

/** Prints the blockers whenever they change. */
function showBlockers(handle: WorkflowHandle, signal: AbortSignal): Promise<void> {
  let shown = '';
  async function showProgress(): Promise<void> {
    const { first = [], total = 0 } =
      (await handle.query<Journal>(STATUS_QUERY).catch(() => undefined))?.blockers ?? {};
    const lines =
      first[0]?.kind === 'InstanceShuttingDown'
        ? [`Waiting for ${counted(total, 'instance')} to shut down`]
        : first
            .slice(0, MAX_SHOWN_BLOCKERS)
            .map((blocker) => `Blocked by ${blocker.kind}: ${explain(blocker)}`);
    const key = `${total} ${first.map(blockerKey).join()}`;
    if (key !== shown && !signal.aborted) print(lines);
    shown = key;
  }
  return every(PROGRESS_MS, showProgress, signal);
}
