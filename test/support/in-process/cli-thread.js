// Runs the built commands one after another. A thread has its own environment, standard streams and exit code.
import { Readable } from 'node:stream';
import { parentPort } from 'node:worker_threads';
import { runProgram } from '../../../dist/cli/program.js';

parentPort.on('message', async ({ args, env, input }) => {
  const output = { stdout: '', stderr: '' };
  for (const stream of ['stdout', 'stderr'])
    process[stream].write = (text) => {
      output[stream] += text;
      return true;
    };
  Object.defineProperty(process, 'stdin', { value: Readable.from([Buffer.from(input)]), configurable: true });
  for (const name of Object.keys(process.env)) delete process.env[name];
  for (const [name, value] of Object.entries(env)) if (value !== undefined) process.env[name] = value;
  process.exitCode = 0;

  await runProgram('mortise', args);
  parentPort.postMessage({ code: process.exitCode, ...output });
});
