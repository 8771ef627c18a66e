import { sleep } from '@temporalio/workflow';
import { markdownCode } from '../domain/primitives/text.js';
import {
  TEARDOWN_PHASES,
  type TeardownActivities,
  type TeardownPhase,
  type TeardownResult,
  type TeardownTarget,
} from '../domain/teardown/step.js';
import { openJournal } from '../domain/temporal/journal.js';
import { detailsOf } from './engine/details.js';
import { Run, type RunInput } from './engine/run.js';
import { proxySteps } from './engine/steps.js';
import { isHistoryLong } from './engine/temporal.js';

const steps = proxySteps<TeardownActivities>();
const CLEAN_PASSES = 2;
const MAX_PASSES = 10;

/** Deletes what Karpenter or Mortise made for a cluster, and reads again until two passes in a row find nothing. */
export async function tearDownCluster(input: RunInput<TeardownTarget>): Promise<TeardownResult> {
  const { cluster, region, clusterUid, passIntervalMs } = input.target;
  const isAlive = clusterUid !== undefined;
  const target = { passes: 0, ...input.target };
  const title = `teardown of ${markdownCode(cluster)} in ${region}`;
  const phases: Record<string, string> = TEARDOWN_PHASES;
  const run = new Run<TeardownTarget>(
    { ...input, target },
    {
      phases,
      firstState: (nowMs) => openJournal('Reading', nowMs),
      display: (_target, journal) => ({ details: detailsOf(journal, title, phases[journal.phase]) }),
    },
  );

  async function deleteAll(hasSecurityGroups: boolean): Promise<string[]> {
    const refusals: string[] = [];
    async function remove(phase: TeardownPhase, step: typeof steps.deleteNodePools): Promise<void> {
      const outcome = await run.outcomeOf(phase, step);
      if (outcome.status === 'done') refusals.push(...outcome.refusals);
    }

    if (isAlive) {
      await remove('DeletingNodePools', steps.deleteNodePools);
      await remove('DeletingNodeClaims', steps.deleteNodeClaims);
    }
    await remove('Terminating', steps.terminateClusterInstances);
    await remove('AwaitingTermination', steps.awaitClusterInstances);
    // A class waits for every instance that uses its profile.
    if (isAlive) await remove('DeletingNodeClasses', steps.deleteNodeClasses);
    await remove('DeletingInterfaces', steps.deleteClusterInterfaces);
    // A security group cannot go while an interface uses it.
    if (hasSecurityGroups) await remove('DeletingSecurityGroups', steps.deleteClusterSecurityGroups);
    await remove('DeletingTemplates', steps.deleteClusterTemplates);
    await remove('DeletingProfiles', steps.deleteClusterProfiles);
    return refusals;
  }

  let last = { count: Infinity, refusals: [] as string[] };
  for (let cleanPasses = 0; ;) {
    const found = await run.outcomeOf('Reading', steps.countClusterResources);
    const { count, hasSecurityGroups } =
      found.status === 'done' ? found : { count: Infinity, hasSecurityGroups: true };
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

    last = { count, refusals: count > 0 ? await deleteAll(hasSecurityGroups) : [] };
    run.enter('Pausing');
    await sleep(passIntervalMs, { summary: TEARDOWN_PHASES.Pausing });
    if (count > 0 && isHistoryLong()) await run.continueAsNew();
  }
}
