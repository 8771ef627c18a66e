import { createRequire } from 'node:module';
import { Command, CommanderError } from 'commander';
import { messageOf, UserError } from '../domain/primitives/errors.js';
import { oneLine } from '../domain/primitives/text.js';
import { addCommands } from './commands.js';
import { COMPLETE, printCompletions } from './completion.js';
import { fromKubectlSpelling } from './kubectl-habits.js';
import { printError, resetPrinting } from './shared/print.js';

const EXIT = { failure: 1, misuse: 2 };

const { version, description } = createRequire(import.meta.url)('../../package.json') as {
  version: string;
  description: string;
};

/** Runs one command line, and sets `process.exitCode` if it fails. `name` is what the help calls the program. */
export async function runProgram(name: string, args: string[]): Promise<void> {
  resetPrinting();
  const program = new Command(name)
    .description(description)
    .version(version)
    .exitOverride()
    .configureOutput({ outputError: (text, write) => write(`mortise: ${misuseLine(text)}\n`) });
  addCommands(program);

  try {
    if (args[0] === COMPLETE) await printCompletions(program, args.slice(1));
    else await program.parseAsync(fromKubectlSpelling(args), { from: 'user' });
  } catch (error) {
    if (error instanceof CommanderError) {
      process.exitCode = error.exitCode === 0 ? 0 : EXIT.misuse;
    } else {
      if (error instanceof UserError) printError(`mortise: ${oneLine(messageOf(error), 1000)}`);
      else console.error('mortise:', error);
      process.exitCode = EXIT.failure;
    }
  }
}

function misuseLine(text: string): string {
  const line = oneLine(text.replace(/^error: /, ''), 1000);
  return /^(unknown|too many)|argument missing$/.test(line) ? `${line}; see --help.` : line;
}
