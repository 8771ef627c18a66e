import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { buildSync } from 'esbuild';

/** Bundles `seeds.ts`, and returns its URL. Under tsx, naming each closure as it is made would take much of the time. */
export function bundleSimulator() {
  const path = resolve('node_modules/.cache/simulator/seeds.mjs');
  const { outputFiles } = buildSync({
    entryPoints: ['test/simulator/seeds.ts'],
    bundle: true,
    platform: 'node',
    format: 'esm',
    target: 'node20',
    packages: 'external',
    write: false,
  });
  // Another run may be loading the file just now, so it is replaced in one step.
  mkdirSync('node_modules/.cache/simulator', { recursive: true });
  writeFileSync(`${path}.${process.pid}`, outputFiles[0].text);
  renameSync(`${path}.${process.pid}`, path);
  return pathToFileURL(path).href;
}
