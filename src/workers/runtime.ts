import { setFlagsFromString } from 'node:v8';
import { DefaultLogger, type LogEntry, makeTelemetryFilterString, Runtime } from '@temporalio/worker';
import type { Log } from '../clients/log.js';
import { messageOf } from '../domain/primitives/errors.js';

/** Once for each process, before any worker: bounds the heap, sends the SDK's logs to ours and serves its metrics. */
export function installRuntime(log: Log, metricsAddress: string): void {
  // On a machine with memory to spare, V8 would let the heap reach four times what is live.
  setFlagsFromString('--heap-growing-percent=30');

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
      metrics: {
        prometheus: { bindAddress: metricsAddress, countersTotalSuffix: true, useSecondsForDurations: true },
      },
    },
  });
}
