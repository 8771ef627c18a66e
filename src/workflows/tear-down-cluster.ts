import { proxyActivities, sleep } from '@temporalio/workflow';
import { markdownCode } from '../domain/primitives/text.js';
import {
  TEARDOWN_PHASES,
  type TeardownActivities,
  type TeardownPhase,
  type TeardownResult,
  type TeardownTarget,
} from '../domain/teardown/step.js';
import { Operation, type OperationInput } from './engine/run.js';
import { isHistoryLong, STEP_OPTIONS } from './engine/temporal.js';

const activities = proxyActivities<TeardownActivities>(STEP_OPTIONS);
const CLEAN_PASSES = 2;
const MAX_PASSES = 10;

/** Deletes what Karpenter or Mortise made for a cluster, and reads again until two passes in a row find nothing. */
export async function tearDownCluster(input: OperationInput<TeardownTarget>): Promise<TeardownResult> {
  const { cluster, region, clusterUid, passIntervalMs } = input.target;
  const isAlive = clusterUid !== undefined;
  const target = { passes: 0, ...input.target };
  const operation = new Operation(
    { ...input, target },
    {
      phases: TEARDOWN_PHASES,
      firstPhase: 'Reading',
      title: `teardown of ${markdownCode(cluster)} in ${region}`,
      more: () => [],
    },
  );

  async function deleteAll(): Promise<string[]> {
    const refusals: string[] = [];
    async function run(phase: TeardownPhase, activity: typeof activities.deleteNodePools): Promise<void> {
      const outcome = await operation.step(phase, activity);
      if (outcome.status === 'done') refusals.push(...outcome.refusals);
    }

    if (isAlive) {
      await run('DeletingNodePools', activities.deleteNodePools);
      await run('DeletingNodeClaims', activities.deleteNodeClaims);
    }
    await run('Terminating', activities.terminateClusterInstances);
    await run('AwaitingTermination', activities.awaitClusterInstances);
    // A class waits for every instance that uses its profile.
    if (isAlive) await run('DeletingNodeClasses', activities.deleteNodeClasses);
    await run('DeletingInterfaces', activities.deleteClusterInterfaces);
    await run('DeletingTemplates', activities.deleteClusterTemplates);
    await run('DeletingProfiles', activities.deleteClusterProfiles);
    return refusals;
  }

  let last = { count: Infinity, refusals: [] as string[] };
  for (let cleanPasses = 0; ;) {
    const found = await operation.step('Reading', activities.countClusterResources);
    const count = found.status === 'done' ? found.count : Infinity;
    cleanPasses = count === 0 ? cleanPasses + 1 : 0;
    if (cleanPasses === CLEAN_PASSES) return { refusals: [] };
    // A refusal is tried again for as long as other things go, since one of them may have been in its way.
    if (last.refusals.length > 0 && count >= last.count) return { refusals: last.refusals };

    if (count > 0 && ++target.passes > MAX_PASSES)
      return {
        refusals: [
          `${MAX_PASSES} passes have each found more to delete. Stop whatever creates it, such as a GitOps controller.`,
        ],
      };

    last = { count, refusals: count > 0 ? await deleteAll() : [] };
    operation.show('Pausing');
    await sleep(passIntervalMs, { summary: TEARDOWN_PHASES.Pausing });
    if (count > 0 && isHistoryLong()) await operation.continueAsNew();
  }
}
