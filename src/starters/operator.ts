import { every } from '../clients/retry.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { OperatorContext } from '../controllers/context.js';
import { LostRolloutController } from '../controllers/lost-rollouts.js';
import { FinalizerController } from '../controllers/node-finalizers.js';
import { Repairer } from '../controllers/repairs.js';
import { undoSurges } from '../controllers/undo-surges.js';
import type { Timeouts } from '../domain/node-claim/stage.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import type { RepairSettings } from '../domain/repair/settings.js';
import type { KarpenterCache } from '../inspect/karpenter-cache.js';
import { watchCancelledHooks } from './cancelled-hooks.js';
import { wakeFailedLaunches, watchClaims } from './node-claims.js';
import { watchClasses } from './node-classes.js';
import { watchPools } from './node-pools.js';
import { wakeOrphanedRuns } from './orphaned-runs.js';
import { watchPolicies } from './policies.js';
import { ReplacementStarter } from './replacements.js';
import { watchRollouts } from './rollouts.js';
import { SweepSchedule } from './sweep-schedule.js';
import { TerminationStarter } from './terminations.js';

const INSTANCE_POLL_MS = 3 * SECOND_MS;
const STANDBY_POLL_MS = 250;

export interface OperatorSettings {
  resyncMs: number;
  sweepMs: number;
  statusCheckMs: number;
  timeouts: Timeouts;
  repair?: RepairSettings;
}

/** The operator. It holds no state worth keeping and decides nothing final, so two at once are harmless. */
export async function runOperator(
  operator: OperatorContext,
  { resyncMs, sweepMs, timeouts, repair }: OperatorSettings,
): Promise<void> {
  const { workflows, cache, signal } = operator;
  // This waits for Temporal's first answer, or an install with a wrong address would hold up every deleted Node.
  const finalizers = new FinalizerController(operator);
  const terminations = new TerminationStarter(operator);
  const resyncRollouts = watchRollouts(operator);
  const resyncPolicies = watchPolicies(operator);
  const lostRollouts = new LostRolloutController(operator);
  const replacements = new ReplacementStarter(operator);
  const repairer = new Repairer(operator, replacements, repair, timeouts);
  const resyncCancelledHooks = watchCancelledHooks(operator);
  undoSurges(operator);
  wakeOrphanedRuns(operator);
  const own = cache.karpenter && ownMode(operator, cache.karpenter, terminations, replacements, sweepMs);

  function resync(): void {
    finalizers.resync();
    void workflows.registry.refresh();
    terminations.resync();
    resyncRollouts();
    resyncPolicies();
    lostRollouts.resync();
    repairer.resync();
    resyncCancelledHooks();
    own?.resync();
  }

  await Promise.all([
    every(resyncMs, resync, signal),
    repairer.run(),
    own && every(INSTANCE_POLL_MS, own.pollLaunches, signal),
    every(INSTANCE_POLL_MS, () => terminations.pollInstances(), signal),
    // A Lease runs out without an event.
    own && every(STANDBY_POLL_MS, own.checkStandby, signal),
  ]);
}

function ownMode(
  operator: OperatorContext,
  karpenter: KarpenterCache,
  terminations: TerminationStarter,
  replacements: ReplacementStarter,
  sweepMs: number,
): Record<'resync' | 'checkStandby' | 'pollLaunches', () => void> {
  const { workflows, clusterName } = operator;
  const claims = watchClaims(operator, karpenter);
  const starters = [watchClasses(operator, karpenter), claims, watchPools(operator, karpenter)];
  const schedule = new SweepSchedule(workflows, clusterName, sweepMs);
  const tasks = new WorkQueue<'ensure' | 'adoptTemplates'>(operator, 'set up the sweep', 1, (task) =>
    schedule[task](),
  );
  let wasInCharge = false;

  function resync(): void {
    tasks.add('ensure', 'ensure');
    for (const starter of [...starters, replacements]) starter.resync();
  }

  function checkStandby(): void {
    const isInCharge = operator.cache.ownsKarpenterNodes;
    if (isInCharge) {
      for (const starter of starters) starter.catchUp();
      terminations.catchUp();
    }
    if (isInCharge && !wasInCharge) {
      resync();
      tasks.add('adoptTemplates', 'adoptTemplates');
    }
    wasInCharge = isInCharge;
  }

  return { resync, checkStandby, pollLaunches: () => void wakeFailedLaunches(operator, karpenter, claims) };
}
