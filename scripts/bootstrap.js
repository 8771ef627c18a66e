// Lets `npm start`, `npm test` and an install from a git URL work from a bare clone.
// It runs before any package is installed.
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
// An install that has just run us may have written the lockfile last.
const isInstalled = process.env.npm_lifecycle_event === 'prepare' && modifiedMs(installed) > 0;
// A global install from a git URL passes its own settings down, and so installs nothing here.
const HERE = ['--global=false', '--prefix=.'];
if (!isInstalled)
  refresh(installed, ['package-lock.json'], 'ci', '--include=dev', '--ignore-scripts', ...HERE);

const sources = ['src', 'sandbox'].flatMap((folder) => [
  folder,
  ...readdirSync(folder, { recursive: true }).map((file) => join(folder, file)),
]);
refresh(
  'dist/workflow-bundle.js',
  [installed, 'scripts/build.js', 'scripts/externals.js', ...sources],
  'run',
  '--silent',
  'build',
  ...HERE,
);
