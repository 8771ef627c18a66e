// Prints the table of docs/performance.md.
import { cpus } from 'node:os';
import { Argument, Command } from 'commander';
import { Sandbox } from '../sandbox/sandbox.js';
import { Arena } from './arena.js';
import { SCENARIOS } from './scenarios.js';

const names = Object.keys(SCENARIOS);
const [chosen] = new Command('npm run bench --')
  .addArgument(new Argument('[scenario...]').choices(names).default(names, 'all'))
  .parse().processedArgs;

const figure = (value) => (Number.isFinite(value) ? String(Number(value.toPrecision(3))) : '');
const printRow = (...cells) => console.log(`| ${cells.join(' | ')} |`);

console.log(`Node ${process.version}, ${cpus().length} cores of ${cpus()[0].model}\n`);
printRow('Work', 'Mortise', 'Script', 'Karpenter', 'Ratio', 'Target', 'Met');
printRow(...Array(7).fill('-'));
for (const name of chosen) {
  const sandbox = await Sandbox.start({ report: console.error });
  const arena = new Arena();
  try {
    await arena.open(sandbox);
    for (const { work, mortise, script, karpenter, limit } of await SCENARIOS[name](arena)) {
      const verdict = limit === undefined ? '' : mortise <= limit ? 'yes' : 'NO';
      printRow(
        work,
        ...[mortise, script, karpenter, mortise / (script ?? karpenter), limit].map(figure),
        verdict,
      );
    }
  } finally {
    arena.close();
    await sandbox.stop();
  }
}
// Timers and kept-alive connections of the stopped sandboxes would keep it running.
process.stdout.write('', () => process.exit());
