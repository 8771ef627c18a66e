import { expectOk, Program } from '../src/clients/programs/program.js';
import { MORTISE_BIN } from '../src/workers/paths.js';

type LogLine = Partial<Record<string, string>>;

/** The real `mortise run`, `worker` or `operator`, as a child process on free ports. */
export class MortiseProcess extends Program {
  constructor(args: string[], env: NodeJS.ProcessEnv, logFile: string, nodeFlags: readonly string[]) {
    super({
      command: process.execPath,
      args: [...nodeFlags, MORTISE_BIN, ...args, '--health-port=0', '--metrics-port=0'],
      env,
      logFile,
    });
  }

  /** The first log line with this message. */
  logged(message: string): LogLine | undefined {
    const lines = this.output()
      .split('\n')
      .slice(0, -1)
      .filter((line) => line.startsWith('{'));
    return lines.map((line) => JSON.parse(line) as LogLine).find(({ msg }) => msg === message);
  }

  started(signal?: AbortSignal): Promise<this> {
    return this.ready(async () => {
      const health = this.logged('Listening')?.health;
      if (!health) throw new Error('it is not listening');
      await expectOk(`${health}/readyz`);
    }, signal);
  }
}
