import { Argument, type Command } from 'commander';
import { untilInterrupted, withSandbox } from './with-sandbox.js';

// Loaded late, like all that needs the SDKs.
const STORIES = {
  termination: {
    load: async () => (await import('../sandbox/demo/termination-story.js')).tellTerminationStory,
    next: 'kubectl delete node node-2',
  },
  rollout: {
    load: async () => (await import('../sandbox/demo/rollout-story.js')).tellRolloutStory,
    next: 'kubectl scale nodepool general --replicas=5 && kubectl get nodeclaims --watch',
  },
};

export function addDemoCommand(program: Command): void {
  const story = new Argument(
    '[story]',
    'a deleted node that a PDB blocks, or a pool that moves off a deprecated AMI',
  )
    .choices(Object.keys(STORIES))
    .default('termination');
  program
    .command('demo')
    .description('watch Mortise at work in a local sandbox, through a killed worker')
    .addArgument(story)
    .action(async (name: keyof typeof STORIES) => {
      const finished = await withSandbox(async (sandbox, signal) => {
        const { Narrator } = await import('../sandbox/demo/narrator.js');
        const { saveExports } = await import('../sandbox/exports.js');
        const tellStory = await STORIES[name].load();
        await tellStory(sandbox, new Narrator(signal), signal);
        console.log('\nEvery check held.');
        if (!process.stdout.isTTY) return;

        console.log(`
Mortise and the sandbox stay up until Ctrl-C. The Temporal UI is at ${sandbox.temporalUi}
In another terminal:
  source ${saveExports(sandbox).file}
  ${STORIES[name].next}`);
        await untilInterrupted(signal);
      });
      if (!finished) process.exitCode = 1;
    });
}
