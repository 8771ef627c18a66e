import { randomInt } from 'node:crypto';
import { cpSync, mkdtempSync, readdirSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command, InvalidArgumentError } from 'commander';
import { Sandbox } from '../../sandbox/sandbox.js';
import { describeFault, FAULT_GAP_MS, scheduleOf } from './schedule.js';
import { soak } from './soak.js';

const between =
  (min, max, { whole = true } = {}) =>
  (text) => {
    const value = Number(text);
    if (value >= min && value <= max && (!whole || Number.isInteger(value))) return value;
    throw new InvalidArgumentError(`Write a ${whole ? 'whole ' : ''}number from ${min} to ${max}.`);
  };

const { seed, minutes, lanes, gapMs } = new Command('npm run soak --')
  .option('--seed <number>', 'fixes the faults and the work', between(0, 2 ** 31), randomInt(2 ** 31))
  .option('--minutes <number>', 'how long faults strike', between(0.1, 240, { whole: false }), 5)
  .option('--lanes <number>', 'how many stories run at once', between(1, 200), 28)
  .option('--gap-ms <number>', 'the time between two faults', between(100, 60_000), FAULT_GAP_MS)
  .parse()
  .opts();

function tally(names) {
  const counts = [...new Set(names)]
    .sort()
    .map((name) => `${names.filter((one) => one === name).length} ${name}`);
  return `${names.length} (${counts.join(', ')})`;
}

function keepLogs({ folder }) {
  const kept = mkdtempSync(join(tmpdir(), 'mortise-soak-'));
  for (const name of readdirSync(folder).filter((file) => /\.log$|^temporal\.db/.test(file)))
    cpSync(join(folder, name), join(kept, name));
  return kept;
}

console.log(`Seed ${seed}`);
const schedule = scheduleOf(seed, minutes * 60_000, gapMs);
const sandbox = await Sandbox.start({ report: console.error });
let violations;
try {
  const result = await soak(sandbox, { seed, schedule, lanes, report: console.error });
  const slowest = result.told.reduce((a, b) => (b.tookMs > a.tookMs ? b : a), { name: 'none', tookMs: 0 });
  console.log(
    `Faults that struck, of ${schedule.length}: ${tally(result.struck.map(({ effect }) => effect))}`,
  );
  console.log(`Lifecycles: ${tally(result.ended)}`);
  console.log(
    `Stories: ${result.told.length}; the slowest, ${slowest.name}, took ${Math.round(slowest.tookMs / 1000)} s`,
  );
  console.log(`Workflows that never ran: ${result.workflowsNotRun.join(', ') || 'none'}`);
  ({ violations } = result);
} catch (error) {
  violations = [`the run broke off: ${error.stack}`];
}
if (violations.length > 0) {
  console.log(['The schedule of faults:', ...schedule.map(describeFault), ...violations].join('\n'));
  console.log(
    `Logs are in ${keepLogs(sandbox)}. To repeat: npm run soak -- --seed ${seed} --minutes ${minutes} --lanes ${lanes} --gap-ms ${gapMs}`,
  );
}
console.log(`${violations.length} violations`);
await sandbox.stop();
process.stdout.write('', () => process.exit(violations.length > 0 ? 1 : 0));
