// The commands that start a sandbox: `demo` and `sandbox`.
import { once } from 'node:events';
import { Argument, type Command } from 'commander';
import type { Sandbox } from '../../sandbox/sandbox.js';
import { interruption } from './shared/interrupt.js';

// These are imported late, like everything that needs the SDKs.
const STORIES = {
  termination: {
    load: async () => (await import('../../sandbox/demo/termination-story.js')).tellTerminationStory,
    next: 'kubectl delete node node-2',
  },
  rollout: {
    load: async () => (await import('../../sandbox/demo/rollout-story.js')).tellRolloutStory,
    next: 'kubectl scale nodepool general --replicas=5 && kubectl get nodeclaims --watch',
  },
  patch: {
    load: async () => (await import('../../sandbox/demo/patch-story.js')).tellPatchStory,
    next: 'mortise rollout start asg/workers --all --soak 20s --wait',
  },
  fresh: {
    load: async () => (await import('../../sandbox/demo/fresh-story.js')).tellFreshStory,
    next: 'mortise why policy/prod',
  },
};

export function addDemoCommand(program: Command): void {
  const story = new Argument(
    '[story]',
    'a deleted node that a PDB blocks, a pool that moves off a deprecated AMI, a group that is patched, or a policy that patches by itself',
  )
    .choices(Object.keys(STORIES))
    .default('termination');
  program
    .command('demo')
    .description('watch Mortise at work in a local sandbox, through a killed worker')
    .addArgument(story)
    .action(async (name: keyof typeof STORIES) => {
      const finished = await withSandbox(async (sandbox, signal) => {
        const { Narrator } = await import('../../sandbox/demo/narrator.js');
        const { saveExports } = await import('../../sandbox/exports.js');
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

export function addSandboxCommand(program: Command): void {
  program
    .command('sandbox')
    .description('start a local cluster, Temporal and AWS emulator with a few nodes and workloads')
    .action(async () => {
      await withSandbox(async (sandbox, signal) => {
        const { openShop } = await import('../../sandbox/shop.js');
        const { saveExports } = await import('../../sandbox/exports.js');
        const { addTroublemakers } = await import('../../sandbox/troublemakers.js');
        const { addLeftoversOfOldCluster, addOutdatedGroup } = await import('../../sandbox/tutorial.js');
        await Promise.all([openShop(sandbox, signal), sandbox.account.furnish()]);
        await addTroublemakers(sandbox, signal);
        await Promise.all([addOutdatedGroup(sandbox, signal), addLeftoversOfOldCluster(sandbox)]);
        const { script, file } = saveExports(sandbox);
        console.log(`
# The sandbox is ready. In another terminal, paste these lines, or: source ${file}
${script}

# Then follow docs/tutorial.md, or try:
#   mortise preflight
#   mortise why node-1
#   mortise run &
#   kubectl delete node node-1 --wait=false
#   kubectl describe node node-1
# Temporal UI: ${sandbox.temporalUi}
# Ctrl-C stops the sandbox and discards it.`);
        await untilInterrupted(signal);
      });
    });
}

/** Runs `use` on a fresh sandbox, and stops it whatever happens. Resolves to false if Ctrl-C cut `use` short. */
async function withSandbox(use: (sandbox: Sandbox, signal: AbortSignal) => Promise<void>): Promise<boolean> {
  const signal = interruption();
  // With the reader of our output gone (`| head`), stop in the same orderly way.
  process.stdout.on('error', () => process.kill(process.pid, 'SIGTERM'));
  const { Sandbox } = await import('../../sandbox/sandbox.js');
  let sandbox: Sandbox | undefined;
  try {
    console.error('Starting etcd, Kubernetes, Temporal and an AWS emulator on loopback');
    sandbox = await Sandbox.start({ report: console.error, signal });
    await use(sandbox, signal);
    return true;
  } catch (error) {
    if (signal.aborted) return false;
    throw error;
  } finally {
    await sandbox?.stop();
  }
}

async function untilInterrupted(signal: AbortSignal): Promise<void> {
  if (!signal.aborted) await once(signal, 'abort');
}
