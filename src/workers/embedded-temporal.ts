import { once } from 'node:events';
import { join } from 'node:path';
import which from 'which';
import type { Log } from '../clients/log.js';
import { install } from '../clients/programs/conda.js';
import type { Program } from '../clients/programs/program.js';
import { persist } from '../clients/retry.js';
import { createTemporalClient, type TemporalSettings } from '../clients/temporal/client.js';
import { messageOf, UserError } from '../domain/primitives/errors.js';
import { HOUR_MS, SECOND_MS } from '../domain/primitives/time.js';
import { diskProblem, lockFolder } from './data-folder.js';
import { databaseIn, type DevServerSpec, startDevServer, TEMPORAL_TOOLSET } from './dev-server.js';
import { checkPort, freePort, LOOPBACK } from './ports.js';

export interface EmbeddedOptions {
  dataDir: string;
  namespace: string;
  command?: string;
  port?: number;
  uiPort?: number;
}

export interface EmbeddedTemporal {
  settings: TemporalSettings;
  uiUrl: string;
  /** Rejects if another process takes the data folder, since two servers would corrupt it. */
  lost: Promise<never>;
  problem(): Promise<string | undefined>;
  stop(): Promise<void>;
}

/** The server that `mortise run` brings when it is given none. It is restarted if it dies. */
export async function startEmbeddedTemporal(
  options: EmbeddedOptions,
  log: Log,
  signal: AbortSignal,
): Promise<EmbeddedTemporal> {
  const { dataDir: folder, namespace } = options;
  if (options.port && options.port === options.uiPort)
    throw new UserError('--temporal-port and --temporal-ui-port are the same; choose two ports.');
  const { lost, unlock } = await lockFolder(folder);
  const spec: DevServerSpec = {
    folder,
    namespace,
    port: await (options.port === undefined
      ? freePort(7233)
      : checkPort(LOOPBACK, options.port, '--temporal-port')),
    uiPort: await (options.uiPort === undefined
      ? freePort(8233)
      : checkPort(LOOPBACK, options.uiPort, '--temporal-ui-port')),
    command: options.command ?? (await findTemporal(log, signal)),
  };
  const address = `${LOOPBACK}:${spec.port}`;
  const uiUrl = `http://${LOOPBACK}:${spec.uiPort}`;
  const first = await startExplained(spec, signal).catch((error: unknown) => {
    throw signal.aborted ? error : new UserError(messageOf(error));
  });
  await extendRetention({ namespace, connection: { address } });
  log.info({ address, ui: uiUrl, database: databaseIn(folder) }, 'Started the embedded Temporal');
  log.warn(
    'The embedded Temporal is a development server: one process on one SQLite file, on loopback with no authentication. Losing it loses only the history. For more than one replica, set TEMPORAL_ADDRESS',
  );

  // The server has its own signal, since it must outlast the worker's shutdown.
  const stopping = new AbortController();
  const supervision = supervise(first, spec, log, stopping.signal).catch(() => undefined);
  return {
    settings: { namespace, connection: { address } },
    uiUrl,
    lost,
    problem: () => diskProblem(folder),
    async stop() {
      stopping.abort();
      await supervision;
      await unlock().catch(() => undefined);
    },
  };
}

/** Names the two causes that the server's own log hides: a full disk takes no log, and a damaged file gives a trace. */
async function startExplained(spec: DevServerSpec, signal: AbortSignal): Promise<Program> {
  const full = await diskProblem(spec.folder);
  if (full) throw new Error(`Cannot start the embedded Temporal: ${full}.`);
  try {
    return await startDevServer(spec, signal);
  } catch (error) {
    const damage = /file is not a database|database disk image is malformed|malformed database schema/.exec(
      messageOf(error),
    )?.[0];
    if (!damage) throw error;
    const database = databaseIn(spec.folder);
    const advice = `Move it and its -wal and -shm files away and start again: work under way carries on from Kubernetes, and only "mortise history" loses anything.`;
    throw new Error(`The embedded Temporal's database, ${database}, is corrupt (${damage}). ${advice}`);
  }
}

/** By default Temporal forgets a run after a day, too soon for `mortise history`. Any other setting is kept. */
async function extendRetention(settings: TemporalSettings): Promise<void> {
  const { workflowService, connection } = createTemporalClient(settings);
  const { namespace } = settings;
  try {
    const { config } = await workflowService.describeNamespace({ namespace });
    const seconds = config?.workflowExecutionRetentionTtl?.seconds;
    if (seconds?.equals((24 * HOUR_MS) / SECOND_MS))
      await workflowService.updateNamespace({
        namespace,
        config: { workflowExecutionRetentionTtl: { seconds: seconds.multiply(30) } },
      });
  } finally {
    await connection.close();
  }
}

async function supervise(
  first: Program,
  spec: DevServerSpec,
  log: Log,
  signal: AbortSignal,
): Promise<unknown> {
  const stopped = once(signal, 'abort');
  for (let server = first; ;) {
    const exit = await Promise.race([server.exited, stopped]);
    if (signal.aborted) return server.stop(3 * SECOND_MS);
    log.error(
      { exit, logFile: server.spec.logFile, cause: await diskProblem(spec.folder) },
      'The embedded Temporal exited; starting it again',
    );
    server = await persist('start the embedded Temporal', () => startExplained(spec, signal), log, signal);
  }
}

async function findTemporal(log: Log, signal: AbortSignal): Promise<string> {
  const report = (progress: string): void => log.info(progress);
  try {
    return join(await install(TEMPORAL_TOOLSET, { report, signal }), 'temporal');
  } catch (error) {
    const own = await which('temporal', { nothrow: true });
    if (own) return own;
    if (!(error instanceof UserError)) throw error;
    throw new UserError(`${error.message} Or put the temporal CLI on PATH, or set TEMPORAL_ADDRESS.`);
  }
}
