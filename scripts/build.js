// Bundles the command, since loading its libraries file by file takes seconds at every start, and the
// workflows, so that a worker needs no bundler.
import { chmodSync, rmSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { bundleWorkflowCode, DefaultLogger } from '@temporalio/worker';
import { build } from 'esbuild';
import { EXTERNAL_SCOPE } from './externals.js';

/** Of the Kubernetes client we use the kubeconfig. Its 700 generated files do not say that they can be left out. */
const prunedKubernetesClient = {
  name: 'pruned-kubernetes-client',
  setup({ onResolve }) {
    onResolve({ filter: /^\./ }, ({ path, resolveDir }) =>
      resolveDir.includes('@kubernetes/client-node/dist')
        ? { path: resolve(resolveDir, path), sideEffects: false }
        : undefined,
    );
  },
};

rmSync('dist', { recursive: true, force: true });

await build({
  // The tests load `program.js`, to run many commands in one process.
  entryPoints: ['src/cli/main.ts', 'src/cli/program.ts'],
  // As deep as the source's folders, so that paths from `import.meta.url` hold in both.
  outdir: 'dist/cli',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  // The AWS SDK's ES modules let all but the few commands that we use be left out.
  mainFields: ['module', 'main'],
  external: [`${EXTERNAL_SCOPE}*`],
  plugins: [prunedKubernetesClient],
  // The Kubernetes client's polyfill of `URL` loads `punycode`, whose deprecation warning would land in every log.
  alias: { 'whatwg-url': 'node:url' },
  // Parsing is most of a command's time. Names stay, and lines short, so that a stack trace can be read.
  minifyWhitespace: true,
  lineLimit: 160,
  // Errors are told apart by their names.
  keepNames: true,
  banner: {
    js: "import { createRequire as requireFrom } from 'node:module'; const require = requireFrom(import.meta.url);",
  },
  logLevel: 'warning',
});
chmodSync('dist/cli/main.js', 0o755);

const workflowsPath = resolve('src/workflows/index.ts');
const { code } = await bundleWorkflowCode({
  workflowsPath,
  payloadConverterPath: resolve('src/workflows/engine/payload-converter.ts'),
  // Otherwise each run would evaluate and hold its own copy of every module. So no module may keep a run's state.
  preloadModules: ['@temporalio/workflow', '@temporalio/common', workflowsPath],
  // A worker holds several copies of the source map, and a stack trace needs only its positions.
  webpackConfigHook: (config) => ({ ...config, devtool: 'inline-nosources-source-map' }),
  logger: new DefaultLogger('WARN'),
});
writeFileSync('dist/workflow-bundle.js', code);
