import { once } from 'node:events';
import { setFlagsFromString } from 'node:v8';
import { activityInfo, ApplicationFailure } from '@temporalio/activity';
import type { Client } from '@temporalio/client';
import {
  DefaultLogger,
  type LogEntry,
  makeTelemetryFilterString,
  NativeConnection,
  Runtime,
  Worker,
} from '@temporalio/worker';
import type { Log } from '../clients/log.js';
import { persist } from '../clients/retry.js';
import type { TemporalSettings } from '../clients/temporal/client.js';
import { resetOutdatedRuns } from '../clients/temporal/outdated-runs.js';
import { messageOf } from '../domain/primitives/errors.js';
import { WORKFLOW_BUNDLE } from './paths.js';

/**
 * The SDK gives workflow code 5 s by the wall clock, and aborts it in a way that can take Node down. A process
 * that was only paused or starved must survive. The option is missing from its public types.
 */
const SURVIVES_A_PAUSE = { isolateExecutionTimeout: '1h' };

/**
 * After a rollback, a run may hold a history, a phase or an activity of a later release. By default Temporal would
 * retry it for ever. It fails instead, and is started again from its object, which holds all that it needs.
 */
const FAILS_WHAT_IT_CANNOT_RUN = { workflowFailureErrorTypes: { '*': ['Error'] } };

function unknownActivity(): never {
  throw ApplicationFailure.nonRetryable(
    `This worker does not know the activity ${activityInfo().activityType}.`,
  );
}

interface WorkerSpec {
  temporal: TemporalSettings;
  client: Client;
  taskQueue: string;
  activities: object;
  log: Log;
}

/** Polls Temporal until stopped. If the SDK's worker dies, another takes its place. */
export class WorkerHost {
  private worker: Worker | undefined;

  constructor(private readonly spec: WorkerSpec) {}

  get problem(): string | undefined {
    return this.worker?.getState() === 'RUNNING' ? undefined : 'the worker is not polling';
  }

  async run(signal: AbortSignal): Promise<void> {
    const { client, taskQueue, log } = this.spec;
    // This comes before the first poll, since a run that fails to replay would cancel its hook's workflow.
    await client.withAbortSignal(signal, () => resetOutdatedRuns(client, taskQueue, log));
    await persist('run the Temporal worker', () => this.runOnce(signal), log, signal);
  }

  private async runOnce(signal: AbortSignal): Promise<void> {
    const { temporal, taskQueue, activities } = this.spec;
    const connection = await NativeConnection.connect(temporal.connection);
    try {
      const worker = await Worker.create({
        ...SURVIVES_A_PAUSE,
        ...FAILS_WHAT_IT_CANNOT_RUN,
        connection,
        namespace: temporal.namespace,
        taskQueue,
        activities: { ...activities, default: unknownActivity },
        workflowBundle: { codePath: WORKFLOW_BUNDLE },
        // A step that waits costs a timer and no thread, and gives up its slot within two quiet minutes.
        maxConcurrentActivityTaskExecutions: 2000,
        // A brief step runs inside its workflow's task, and may wait there for a batch of calls to EC2.
        maxConcurrentWorkflowTaskExecutions: 200,
        maxConcurrentLocalActivityExecutions: 200,
        // Histories are short, so one that has left the cache is cheap to replay.
        maxCachedWorkflows: 250,
        // Shorter than the gap between our heartbeats, so that none is held back.
        maxHeartbeatThrottleInterval: '2s',
        // How long a workflow task waits for a worker that has died before any other may take it.
        stickyQueueScheduleToStartTimeout: '2s',
        // Every step can be redone, so only a request in flight is worth waiting for.
        shutdownGraceTime: '1s',
        shutdownForceTime: '10s',
      });
      this.worker = worker;
      if (!signal.aborted) await worker.runUntil(once(signal, 'abort'));
    } finally {
      await connection.close().catch(() => undefined); // It refuses while a failed worker still holds it.
    }
  }
}

/** Call this once, before any worker. It bounds the heap, sends the SDK's logs to ours and serves its metrics. */
export function installRuntime(log: Log, metricsAddress?: string): void {
  // On a machine with memory to spare, V8 would let the heap reach four times what is live.
  setFlagsFromString('--heap-growing-percent=30');
  // This reaches only the workflows' thread, which has yet to start, and whose objects are few and short-lived.
  setFlagsFromString('--max-semi-space-size=2');

  const forward = ({ level, message, meta = {} }: LogEntry): void => {
    const { workflowId, activityType, attempt, error } = meta as Record<string, unknown>;
    const fields = {
      workflowId,
      activityType,
      attempt,
      error: error === undefined ? undefined : messageOf(error),
    };
    log[level === 'ERROR' ? 'error' : 'warn'](fields, message);
  };
  Runtime.install({
    logger: new DefaultLogger('WARN', forward),
    // The command handles signals, so that everything stops in order.
    shutdownSignals: [],
    telemetryOptions: {
      logging: { filter: makeTelemetryFilterString({ core: 'ERROR', other: 'ERROR' }), forward: {} },
      metrics: metricsAddress
        ? {
            prometheus: {
              bindAddress: metricsAddress,
              countersTotalSuffix: true,
              useSecondsForDurations: true,
            },
          }
        : undefined,
    },
  });
}
