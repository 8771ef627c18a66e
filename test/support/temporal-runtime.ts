import { DefaultLogger, Runtime } from '@temporalio/worker';

let runtime;

/** For a test that runs a Temporal worker in its own process. The SDK allows one runtime to a process. */
export function installQuietRuntime() {
  const telemetryOptions = { logging: { filter: 'off', forward: {} } };
  runtime ??= Runtime.install({
    logger: new DefaultLogger('ERROR', () => {}),
    shutdownSignals: [],
    telemetryOptions,
  });
}

export function useQuietRuntime() {
  before(installQuietRuntime);
}
