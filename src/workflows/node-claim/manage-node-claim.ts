import { type ManageNodeClaimInput, type NodeClaimResult, NodeClaimRun } from './run.js';

/** The whole life of one NodeClaim. Each step sleeps while it waits, and is passed over unless the claim calls for it. */
export async function manageNodeClaim(input: ManageNodeClaimInput): Promise<NodeClaimResult> {
  const run = new NodeClaimRun(input);

  while (!run.result) {
    await run.step('Launching', 'launchInstance');
    await run.step('Registering', 'registerNode');
    await run.step('Initializing', 'initializeNode');
    await run.step('Running', 'tendNodeClaim');

    // Deleting the Node starts its `terminateNode`, which drains it and terminates the instance.
    await run.step('Draining', 'deleteNode');
    // Last on purpose, and also for a claim with no Node: the finalizer goes once no instance is left.
    await run.step('Terminating', 'releaseNodeClaim');
  }
  return run.result;
}
