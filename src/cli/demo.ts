import type { Command } from 'commander';
import { untilInterrupted, withSandbox } from './with-sandbox.js';

export function addDemoCommand(program: Command): void {
  program
    .command('demo')
    .description('watch a node termination survive a PDB and a killed worker, in a local sandbox')
    .action(async () => {
      const finished = await withSandbox(async (sandbox, signal) => {
        const { Narrator } = await import('../sandbox/demo/narrator.js');
        const { tellTerminationStory } = await import('../sandbox/demo/termination-story.js');
        const { saveExports } = await import('../sandbox/exports.js');
        await tellTerminationStory(sandbox, new Narrator(signal), signal);
        console.log('\nEvery check held.');
        if (!process.stdout.isTTY) return;

        console.log(`
Mortise and the sandbox stay up until Ctrl-C. The Temporal UI is at ${sandbox.temporalUi}
In another terminal:
  source ${saveExports(sandbox).file}
  kubectl delete node node-2`);
        await untilInterrupted(signal);
      });
      if (!finished) process.exitCode = 1;
    });
}
