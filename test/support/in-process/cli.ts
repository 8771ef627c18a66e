// Loading the command costs far more than most commands do, so the tests keep threads that have loaded it.
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { isolated } from '../../../sandbox/aws/shared/environment.js';
import { startCli } from '../cli.js';

/** These start a Temporal worker, of which a process can have only one runtime. */
const SERVICES = ['run', 'worker', 'operator'];
/** Node reads these from the real environment, and not from a thread's. */
const PROCESS_VARIABLES = /^(NODE_|HOME$|TZ$)/;

const idle = [];

/** A teardown starts its worker only once someone has agreed to it. */
function mayStartWorker(args, input) {
  if (!args.includes('teardown')) return args.some((arg) => SERVICES.includes(arg));
  return !args.includes('--dry-run') && (args.includes('--yes') || args.includes('-y') || input !== '');
}

/** Runs the built command with only these variables, and resolves to its exit code and output. */
export function runCli(args, variables = {}, input = '') {
  return run(args, variables, input, mayStartWorker(args, input));
}

/** Like `runCli`, for a command that is expected to be refused before it starts a worker. */
export function runRefusedCli(args, variables = {}, input = '') {
  return run(args, variables, input, false);
}

async function run(args, variables, input, startsWorker) {
  const needsProcess = startsWorker || Object.keys(variables).some((name) => PROCESS_VARIABLES.test(name));
  if (needsProcess || process.env.E2E) {
    const { child, result } = startCli(args, variables);
    child.stdin.end(input);
    return result;
  }

  const thread = idle.pop() ?? new Worker(new URL('cli-thread.js', import.meta.url), { execArgv: [] });
  thread.postMessage({ args, env: isolated(variables), input });
  const [result] = await once(thread, 'message');
  idle.push(thread);
  return result;
}
