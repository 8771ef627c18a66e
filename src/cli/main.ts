#!/usr/bin/env node
import { runProgram } from './program.js';

await runProgram(
  process.argv[1]?.endsWith('kubectl-mortise') ? 'kubectl mortise' : 'mortise',
  process.argv.slice(2),
);
// A request to a dead server must not keep a finished command alive. The write lets a pipe drain first.
process.stdout.write('', () => process.exit());
