import { once } from 'node:events';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { Connection } from '@temporalio/client';
import { lock } from 'proper-lockfile';
import which from 'which';
import type { Log } from '../clients/log.js';
import { install, type Toolset } from '../clients/programs/conda.js';
import { expectOk, Program } from '../clients/programs/program.js';
import { persist } from '../clients/retry.js';
import { createTemporalClient, type TemporalSettings } from '../clients/temporal/client.js';
import { messageOf, UserError } from '../domain/primitives/errors.js';
import { HOUR_MS, SECOND_MS } from '../domain/primitives/time.js';
import { checkPort, freePort, LOOPBACK } from './ports.js';

export const TEMPORAL_TOOLSET: Toolset = { name: 'temporal', packages: ['temporalio-cli=1.7.0'] };

// As shipped, the server spends most of a step waiting on fsync and on its own polling.
const SQLITE_PRAGMAS = ['journal_mode=wal', 'synchronous=normal'];
const DYNAMIC_CONFIG = [
  'system.enableActivityEagerExecution=true',
  'history.transferProcessorMaxPollRPS=1000',
  'history.timerProcessorMaxPollRPS=1000',
  'matching.numTaskqueueReadPartitions=1',
  'matching.numTaskqueueWritePartitions=1',
];

/** Has Go's collector run less often, which spends memory to save processor time. */
export const THRIFTY_GO = { GOGC: '300' };

export interface DevServerSpec {
  command: string;
  /** Holds the database and the log. */
  folder: string;
  namespace: string;
  port: number;
  uiPort: number;
  metricsPort?: number;
}

export function databaseIn(folder: string): string {
  return join(folder, 'temporal.db');
}

/** Temporal's single-process server and its UI. Neither authenticates, so both stay on loopback. */
export function startDevServer(
  { command, folder, namespace, port, uiPort, metricsPort }: DevServerSpec,
  signal?: AbortSignal,
): Promise<Program> {
  const args = [
    ...['server', 'start-dev', '--ip', LOOPBACK, '--port', String(port), '--ui-port', String(uiPort)],
    ...['--db-filename', databaseIn(folder), '--namespace', namespace, '--log-level', 'error'],
    ...(metricsPort ? ['--metrics-port', String(metricsPort)] : []),
    ...SQLITE_PRAGMAS.flatMap((pragma) => ['--sqlite-pragma', pragma]),
    ...DYNAMIC_CONFIG.flatMap((setting) => ['--dynamic-config-value', setting]),
  ];
  const program = new Program({
    command,
    args,
    env: { HOME: folder, ...THRIFTY_GO },
    logFile: join(folder, 'temporal.log'),
  });
  return program.ready(async () => {
    await expectOk(`http://${LOOPBACK}:${uiPort}/`);
    const connection = await Connection.connect({ address: `${LOOPBACK}:${port}`, connectTimeout: '2s' });
    await connection.workflowService.describeNamespace({ namespace }).finally(() => connection.close());
  }, signal);
}

export interface EmbeddedOptions {
  dataDir: string;
  namespace: string;
  port?: number;
  uiPort?: number;
}

export interface EmbeddedTemporal {
  settings: TemporalSettings;
  uiUrl: string;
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
  const unlock = await lockFolder(folder, log);
  const spec: DevServerSpec = {
    folder,
    namespace,
    port: await (options.port === undefined
      ? freePort(7233)
      : checkPort(LOOPBACK, options.port, '--temporal-port')),
    uiPort: await (options.uiPort === undefined
      ? freePort(8233)
      : checkPort(LOOPBACK, options.uiPort, '--temporal-ui-port')),
    command: await findTemporal(log, signal),
  };
  const address = `${LOOPBACK}:${spec.port}`;
  const uiUrl = `http://${LOOPBACK}:${spec.uiPort}`;
  const first = await startDevServer(spec, signal);
  await extendRetention({ namespace, connection: { address } });
  log.info({ address, ui: uiUrl, database: databaseIn(folder) }, 'Started the embedded Temporal');

  // The server has its own signal, since it must outlast the worker's shutdown.
  const stopping = new AbortController();
  const supervision = supervise(first, spec, log, stopping.signal).catch(() => undefined);
  return {
    settings: { namespace, connection: { address } },
    uiUrl,
    async stop() {
      stopping.abort();
      await supervision;
      await unlock().catch(() => undefined);
    },
  };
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
    log.error({ exit, logFile: server.spec.logFile }, 'The embedded Temporal exited; starting it again');
    server = await persist('start the embedded Temporal', () => startDevServer(spec, signal), log, signal);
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

/** Two servers on one SQLite file would corrupt each other's state. A killed owner's lock goes stale. */
async function lockFolder(folder: string, log: Log): Promise<() => Promise<void>> {
  try {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    return await lock(databaseIn(folder), {
      realpath: false,
      stale: 4 * SECOND_MS,
      retries: { retries: 24, factor: 1, minTimeout: 250 },
      onCompromised: (error) => log.warn({ error: messageOf(error) }, 'Lost the lock on the data folder'),
    });
  } catch (error) {
    const inUse = (error as NodeJS.ErrnoException).code === 'ELOCKED';
    throw new UserError(
      `Cannot use ${folder} (${inUse ? 'another mortise is running on it' : messageOf(error)}); choose another --data-dir.`,
    );
  }
}
