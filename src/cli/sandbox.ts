import type { Command } from 'commander';
import { untilInterrupted, withSandbox } from './with-sandbox.js';

export function addSandboxCommand(program: Command): void {
  program
    .command('sandbox')
    .description('start a local cluster, Temporal and AWS emulator with a few nodes and workloads')
    .action(async () => {
      await withSandbox(async (sandbox, signal) => {
        const { openShop } = await import('../sandbox/shop.js');
        const { saveExports } = await import('../sandbox/exports.js');
        await Promise.all([openShop(sandbox, signal), sandbox.account.furnish()]);
        const { script, file } = saveExports(sandbox);
        console.log(`
# The sandbox is ready. In another terminal, paste these lines, or: source ${file}
${script}

# Then try:
#   mortise run &
#   kubectl delete node node-1 --wait=false
#   kubectl describe node node-1
# Temporal UI: ${sandbox.temporalUi}
# Ctrl-C stops the sandbox and discards it.`);
        await untilInterrupted(signal);
      });
    });
}
