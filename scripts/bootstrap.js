// Lets `npm start` and `npm test` work from a bare clone. It runs before any package is installed.
import { spawnSync } from 'node:child_process';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';

const modifiedMs = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

function refresh(product, sources, ...npmArgs) {
  if (sources.every((source) => modifiedMs(source) <= modifiedMs(product))) return;
  console.error(`> npm ${npmArgs.join(' ')}`);
  if (spawnSync('npm', npmArgs, { stdio: 'inherit' }).status !== 0) process.exit(1);
}

const installed = 'node_modules/.package-lock.json';
refresh(installed, ['package-lock.json'], 'ci', '--include=dev');

const sources = readdirSync('src', { recursive: true }).map((file) => join('src', file));
refresh(
  'dist/workflow-bundle.js',
  [installed, 'tsconfig.json', 'src', ...sources],
  'run',
  '--silent',
  'build',
);
