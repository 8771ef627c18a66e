import { type ChildProcess, spawn } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { messageOf } from '../../domain/primitives/errors.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { pause } from '../retry.js';

const START_TIMEOUT_MS = 90 * SECOND_MS;

// Descriptor 3 is a pipe from us. However we die, SIGKILL included, it closes and the program's group goes too.
const TETHER = '(read _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-';

interface ProgramSpec {
  command: string;
  args: string[];
  env: NodeJS.ProcessEnv;
  /** Standard output and error are appended to it. */
  logFile: string;
}

/** A child process that cannot outlive this one. */
export class Program {
  /** Resolves to the exit code, or the name of the signal. */
  readonly exited: Promise<number | string>;
  private readonly child: ChildProcess;

  constructor(readonly spec: ProgramSpec) {
    const log = openSync(spec.logFile, 'a');
    // The child has its own process group, so that Ctrl-C reaches only us and we choose the order of stopping.
    this.child = spawn('/bin/sh', ['-c', TETHER, 'sh', spec.command, ...spec.args], {
      env: spec.env,
      detached: true,
      stdio: ['ignore', log, log, 'pipe'],
    });
    closeSync(log);
    this.exited = new Promise((resolve) => {
      this.child.once('error', (error) => resolve(error.message));
      this.child.once('exit', (code, signal) => {
        this.child.stdio[3]?.destroy();
        resolve(code ?? signal ?? 'unknown');
      });
    });
  }

  get pid(): number | undefined {
    return this.child.pid;
  }

  get running(): boolean {
    return this.child.exitCode === null && this.child.signalCode === null;
  }

  /** Resolves once `probe` does. If the program exits first, the error carries the end of its log. */
  async ready(probe: () => Promise<unknown>, signal?: AbortSignal): Promise<this> {
    const giveUpAtMs = Date.now() + START_TIMEOUT_MS;
    for (;;) {
      try {
        signal?.throwIfAborted();
        await probe();
        return this;
      } catch (error) {
        if (!this.running || signal?.aborted || Date.now() > giveUpAtMs) {
          await this.kill();
          const tail = this.output().trimEnd().split('\n').slice(-8).join('\n');
          throw new Error(
            `${basename(this.spec.command)} did not start (${messageOf(error)}). Its log ends:\n${tail}`,
            { cause: error },
          );
        }
        await pause(100, signal);
      }
    }
  }

  output(): string {
    return readFileSync(this.spec.logFile, 'utf8');
  }

  signal(name: NodeJS.Signals): void {
    this.child.kill(name);
  }

  async kill(): Promise<void> {
    this.child.kill('SIGKILL');
    await this.exited;
  }

  /** Asks first, and kills after `graceMs`. */
  async stop(graceMs: number): Promise<number | string> {
    this.child.kill('SIGTERM');
    const timer = setTimeout(() => this.child.kill('SIGKILL'), graceMs);
    return this.exited.finally(() => clearTimeout(timer));
  }
}

export async function expectOk(url: string): Promise<void> {
  const response = await fetch(url, { signal: AbortSignal.timeout(10 * SECOND_MS) });
  await response.arrayBuffer();
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
}
