module.exports = {
  'node-option': ['import=tsx/esm', 'max-semi-space-size=64'],
  require: ['test/support/hooks.ts'],
  reporter: './test/support/reporter.cjs',
  extension: ['test.ts'],
  recursive: true,
  parallel: true,
  // Each process starts a sandbox, which only the slow tests repay, since they spend most of their time waiting.
  jobs: process.env.FULL ? 5 : 4,
  timeout: '900s',
  slow: '10s',
  exit: true,
};
