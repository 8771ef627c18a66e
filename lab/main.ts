// npm run lab -- [MOCHA'S FLAGS], npm run lab -- shell, or npm run lab -- requests [RUNS]
import { spawnSync } from 'node:child_process';
import which from 'which';
import { AWS_CLI, HELM } from '../sandbox/user-tools.js';
import { install } from '../src/clients/programs/conda.js';
import { buildDisk } from './disk.js';

/** By program, the Debian package that has it. */
const NEEDED = {
  'qemu-system-x86_64': 'qemu-system-x86',
  mmdebstrap: 'mmdebstrap',
  mke2fs: 'e2fsprogs',
  ip: 'iproute2',
  unshare: 'util-linux',
};

process.env.PATH = `${process.env.PATH ?? ''}:/usr/sbin:/sbin`;
const lacking = Object.entries(NEEDED).flatMap(([program, name]) =>
  which.sync(program, { nothrow: true }) ? [] : name,
);
const problems = [
  lacking.length > 0 && `The lab needs some programs. On Debian, run: apt-get install ${lacking.join(' ')}`,
  process.getuid?.() !== 0 && 'The lab needs root, for a network namespace with a bridge and tap devices.',
].filter(Boolean);
if (problems.length > 0) {
  console.error(problems.join('\n'));
  process.exit(1);
}

// Nothing can be installed from inside the lab.
for (const toolset of [AWS_CLI, HELM]) await install(toolset, { report: console.error });
const env = { ...process.env, LAB_DISK: await buildDisk(console.error) };
const args = process.argv.slice(2);
const [script = '', ...rest] = args;
const command = ['requests', 'shell'].includes(script)
  ? [process.execPath, '--import=tsx/esm', `lab/${script}.ts`, ...rest]
  : ['node_modules/.bin/mocha', '--no-parallel', 'test/lab', ...args];
// The new namespace has no route out, and goes with its last process.
process.exitCode = spawnSync('unshare', ['--net', ...command], { stdio: 'inherit', env }).status ?? 1;
