import { DefaultLogger, Runtime } from '@temporalio/worker';

let isInstalled = false;

/** For a test that runs a Temporal worker in its own process. The SDK allows one runtime to a process. */
export function useQuietRuntime() {
  before(() => {
    const telemetryOptions = { logging: { filter: 'off', forward: {} } };
    if (!isInstalled)
      Runtime.install({
        logger: new DefaultLogger('ERROR', () => {}),
        shutdownSignals: [],
        telemetryOptions,
      });
    isInstalled = true;
  });
}
