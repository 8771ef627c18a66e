import { type ManageNodeClassInput, type NodeClassResult, NodeClassRun } from './run.js';

/**
 * The whole life of one EC2NodeClass. Only the first step creates anything, and the teardown begins once it has
 * ended. An attempt that outlives its timeout takes back what it creates too late.
 */
export async function manageNodeClass(input: ManageNodeClassInput): Promise<NodeClassResult> {
  const run = new NodeClassRun(input);

  // Repeats on a timer and on each edit, until the class is deleted.
  await run.step('Resolving', 'refreshNodeClass');

  await run.step('AwaitingNodeClaims', 'awaitNodeClaims');
  await run.step('DeletingResources', 'deleteClassResources');
  // Last on purpose: the step before ends only once reads show that nothing is left.
  await run.step('Releasing', 'releaseNodeClass');
  return run.finish();
}
