// A fix stays a program and its arguments until it is shown or stored.
import { shellWord } from '../primitives/text.js';

export interface Command {
  program: string;
  args: string[];
}

/** The least harmful commands that clear a blocker. */
export interface Fix {
  /** Whole sentences that say what the commands do, and who loses what if they give up a protection. */
  effect?: string;
  run: Command[];
  /** These put back what `run` changed. */
  undo?: Command[];
}

/** A tag for templates. Each value becomes exactly one argument, and each item of a list does too. */
export function command(parts: TemplateStringsArray, ...values: (string | readonly string[])[]): Command {
  const [program = '', ...args] = parts.flatMap((part, index) => [
    ...part.split(' ').filter(Boolean),
    ...[values[index] ?? []].flat(),
  ]);
  return { program, args };
}

/** One line to paste into a shell, which stops at the first command that fails. */
export function commandLine(commands: readonly Command[]): string {
  return commands.map(({ program, args }) => [program, ...args].map(shellWord).join(' ')).join(' && ');
}
