import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { basename, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { build } from 'esbuild';

/**
 * Bundles `seeds.ts`, and resolves to its URL. Under tsx, naming each closure as it is made would take much of the time.
 * `overrides` has, by the name of a file of the judge, the source of exports that take the place of that file's own.
 */
export async function bundleSimulator(overrides = {}) {
  const path = resolve(`node_modules/.cache/simulator/${['seeds', ...Object.keys(overrides)].join('-')}.mjs`);
  const { outputFiles } = await build({
    entryPoints: ['test/simulator/seeds.ts'],
    bundle: true,
    platform: 'node',
    format: 'esm',
    target: 'node20',
    packages: 'external',
    write: false,
    plugins: [{ name: 'overrides', setup: (bundler) => override(bundler, overrides) }],
  });
  // Another run may be loading the file just now, so it is replaced in one step.
  mkdirSync('node_modules/.cache/simulator', { recursive: true });
  writeFileSync(`${path}.${process.pid}`, outputFiles[0].text);
  renameSync(`${path}.${process.pid}`, path);
  return pathToFileURL(path).href;
}

function override(bundler, overrides) {
  bundler.onResolve({ filter: /^real:/ }, ({ path }) => ({
    path: path.slice('real:'.length),
    suffix: '?real',
  }));
  bundler.onLoad({ filter: /domain\/judge\// }, ({ path, suffix }) => {
    const source = suffix ? undefined : overrides[basename(path, '.ts')];
    return (
      source && { contents: `import * as real from 'real:${path}'; export * from 'real:${path}'; ${source}` }
    );
  });
}
