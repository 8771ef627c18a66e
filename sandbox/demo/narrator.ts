import { styleText } from 'node:util';
import { SECOND_MS } from '../../src/domain/primitives/time.js';
import type { Sandbox } from '../sandbox.js';
import { until } from '../until.js';

type Style = Parameters<typeof styleText>[0];

/** Prints a story as a timeline. A tick is printed only for what a server has confirmed. */
export class Narrator {
  private readonly startedAtMs = Date.now();

  constructor(private readonly signal: AbortSignal) {}

  chapter(title: string): void {
    console.log(`\n${styled('bold', title)}`);
  }

  /** Runs a command, and shows its output. */
  async runs(sandbox: Sandbox, command: string): Promise<void> {
    this.command(command);
    for (const line of (await sandbox.shell(command)).trimEnd().split('\n')) this.note(line);
  }

  command(text: string): void {
    this.line(styled('cyan', `$ ${text}`));
  }

  note(text: string): void {
    this.line(`  ${text}`);
  }

  /** Waits for it to come true. */
  async sees<T>(claim: string, probe: () => Promise<T>): ReturnType<typeof until<T>> {
    try {
      const value = await until(claim, probe, { signal: this.signal, everyMs: 100 });
      this.line(`${styled('green', '✓')} ${claim}`);
      return value;
    } catch (error) {
      if (!this.signal.aborted) this.line(`${styled('red', '✗')} ${claim}`);
      throw error;
    }
  }

  /** It must be true already. */
  checks(claim: string, holds: boolean): void {
    this.line(`${holds ? styled('green', '✓') : styled('red', '✗')} ${claim}`);
    if (!holds) throw new Error(`This did not hold: ${claim}`);
  }

  private line(text: string): void {
    const elapsed = `${((Date.now() - this.startedAtMs) / SECOND_MS).toFixed(1)}s`.padStart(6);
    console.log(`${styled('dim', elapsed)}  ${text}`);
  }
}

function styled(style: Style, text: string): string {
  return process.stdout.isTTY && !process.env.NO_COLOR ? styleText(style, text) : text;
}
