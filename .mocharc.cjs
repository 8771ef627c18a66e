module.exports = {
  'node-option': ['import=tsx/esm', 'max-semi-space-size=64'],
  require: ['test/support/hooks.ts'],
  reporter: './test/support/reporter.cjs',
  extension: ['test.ts'],
  recursive: true,
  parallel: true,
  // The cluster tests spend much of their time waiting, so two cores keep five processes going.
  jobs: 5,
  timeout: '900s',
  slow: '10s',
  exit: true,
};
