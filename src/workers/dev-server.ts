import { join } from 'node:path';
import { Connection } from '@temporalio/client';
import type { Toolset } from '../clients/programs/conda.js';
import { expectOk, Program } from '../clients/programs/program.js';
import { LOOPBACK } from './ports.js';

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

export type GoSettings = Partial<Record<'GOGC' | 'GOMAXPROCS', string>>;

/** Has Go's collector run less often, which spends memory to save processor time. */
export const THRIFTY_GO: GoSettings = { GOGC: '300' };

export interface DevServerSpec {
  command: string;
  /** Holds the database and the log. */
  folder: string;
  namespace: string;
  port: number;
  uiPort: number;
  metricsPort?: number;
  /** Settings for Go's runtime, in place of `THRIFTY_GO`. */
  go?: GoSettings;
}

export function databaseIn(folder: string): string {
  return join(folder, 'temporal.db');
}

/** Temporal's single-process server and its UI. Neither authenticates, so both stay on loopback. */
export function startDevServer(
  { command, folder, namespace, port, uiPort, metricsPort, go = THRIFTY_GO }: DevServerSpec,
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
    // Without `USER`, the server does not start under a user id that /etc/passwd lacks, as a pod's often is.
    env: { HOME: folder, TMPDIR: folder, USER: 'temporal', ...go },
    logFile: join(folder, 'temporal.log'),
  });
  return program.ready(async () => {
    await expectOk(`http://${LOOPBACK}:${uiPort}/`);
    const connection = await Connection.connect({ address: `${LOOPBACK}:${port}`, connectTimeout: '2s' });
    await connection.workflowService.describeNamespace({ namespace }).finally(() => connection.close());
  }, signal);
}
