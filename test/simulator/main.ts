// npm run simulate -- --seed N --count M [--jobs J], or --seed N --story [--whole]
import { once } from 'node:events';
import { parseArgs } from 'node:util';
import { Worker } from 'node:worker_threads';
import { bundleSimulator } from './bundle.js';

const MAX_SEEDS_SHOWN = 20;
const WORKER = `
  const { parentPort, workerData: { url, range } } = require('node:worker_threads');
  import(url).then(({ playSeeds }) => playSeeds(range)).then((tally) => parentPort.postMessage(tally));`;

const { values } = parseArgs({
  options: {
    seed: { type: 'string', default: '1' },
    count: { type: 'string', default: '1000' },
    jobs: { type: 'string', default: '2' },
    story: { type: 'boolean', default: false },
    whole: { type: 'boolean', default: false },
  },
});
const [seed, count, jobs] = ['seed', 'count', 'jobs'].map((name) => {
  const least = name === 'seed' ? 0 : 1;
  if (/^\d+$/.test(values[name]) && Number(values[name]) >= least) return Number(values[name]);
  console.error(`--${name} must be a whole number of at least ${least}.`);
  return process.exit(2);
});

const url = await bundleSimulator();
const { KINDS, scenarioOf, tell } = await import(url);
if (values.story) console.log(await tell(scenarioOf(seed), { isShrunk: !values.whole }));
else await report();

async function playInWorker(job) {
  const worker = new Worker(WORKER, {
    eval: true,
    execArgv: [],
    workerData: { url, range: { first: seed + job, end: seed + count, step: jobs } },
    // Nearly all that a rollout allocates is short-lived, so a large young generation saves most collections.
    resourceLimits: { maxYoungGenerationSizeMb: 192 },
  });
  const [tally] = await once(worker, 'message');
  await worker.terminate();
  return tally;
}

async function report() {
  const beganAtMs = performance.now();
  const tallies = await Promise.all(Array.from({ length: jobs }, (_, job) => playInWorker(job)));
  const seconds = (performance.now() - beganAtMs) / 1000;
  const print = (number, text) => console.log(`${String(number).padStart(8)}  ${text}`);
  const total = (field, key) => tallies.reduce((sum, tally) => sum + (tally[field][key] ?? 0), 0);
  console.log('Drawn');
  for (const kind of Object.keys(KINDS)) print(total('kinds', kind), kind);
  console.log('\nOutcomes');
  for (const ending of [...new Set(tallies.flatMap(({ outcomes }) => Object.keys(outcomes)))].sort()) {
    const seeds = tallies.flatMap(({ examples }) => examples[ending] ?? []);
    print(total('outcomes', ending), `${ending}, such as seeds ${seeds.slice(0, MAX_SEEDS_SHOWN).join(' ')}`);
  }

  const failures = tallies.flatMap((tally) => tally.failures).sort((a, b) => a.seed - b.seed);
  if (failures.length > 0) {
    console.log(`\nSeed ${failures[0].seed}, shrunk\n${await tell(scenarioOf(failures[0].seed))}`);
    console.log('\nFirst breaches. For the story of one, run: npm run simulate -- --seed N --story');
    process.exitCode = 1;
  }
  for (const rule of new Set(failures.map((failure) => failure.rule))) {
    const seeds = failures.filter((failure) => failure.rule === rule).map((failure) => failure.seed);
    print(seeds.length, `${rule}: seeds ${seeds.slice(0, MAX_SEEDS_SHOWN).join(' ')}`);
  }
  console.log(
    `\n${count} rollouts in ${seconds.toFixed(1)} s with --jobs ${jobs}; ${failures.length} had a breach.`,
  );
}
