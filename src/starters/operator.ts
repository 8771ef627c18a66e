import { every } from '../clients/retry.js';
import { SECOND_MS } from '../domain/time.js';
import type { KarpenterView } from '../inspect/karpenter-view.js';
import { NodeClaimer } from './node-claimer.js';
import { wakeOrphanedRuns } from './orphaned-runs.js';
import type { Shim } from './shim.js';
import { undoSurges } from './surge-undoer.js';
import { SweepSchedule } from './sweep-schedule.js';
import { TerminationStarter } from './termination-starter.js';
import { watchClaims } from './watch-claims.js';
import { watchClasses } from './watch-classes.js';
import { watchPools } from './watch-pools.js';
import { WorkQueue } from './work-queue.js';

const INSTANCE_POLL_MS = 3 * SECOND_MS;
const STANDBY_POLL_MS = 250;

export interface Intervals {
  resyncMs: number;
  sweepMs: number;
}

/** The operator shim. It holds no state worth keeping and decides nothing final, so two at once are harmless. */
export async function runOperator(shim: Shim, { resyncMs, sweepMs }: Intervals): Promise<void> {
  const { launcher, view, signal } = shim;
  const claimer = new NodeClaimer(shim);
  const terminations = new TerminationStarter(shim);
  undoSurges(shim);
  wakeOrphanedRuns(shim);
  const own = view.karpenter && ownMode(shim, view.karpenter, terminations, sweepMs);

  async function resync(): Promise<void> {
    claimer.resync();
    launcher.registry.forget();
    await launcher.registry.usable().catch(() => undefined); // The starts that follow report an outage.
    terminations.resync();
    own?.resync();
  }

  await Promise.all([
    every(resyncMs, resync, signal),
    every(INSTANCE_POLL_MS, () => terminations.pollInstances(), signal),
    // A Lease runs out without an event.
    own && every(STANDBY_POLL_MS, own.checkStandby, signal),
  ]);
}

function ownMode(
  shim: Shim,
  karpenter: KarpenterView,
  terminations: TerminationStarter,
  sweepMs: number,
): Record<'resync' | 'checkStandby', () => void> {
  const { launcher, clusterName, log, signal } = shim;
  const wakers = [watchClasses(shim, karpenter), watchClaims(shim, karpenter), watchPools(shim, karpenter)];
  const schedule = new SweepSchedule(launcher, clusterName, sweepMs);
  const chores = new WorkQueue<'ensure' | 'adoptTemplates'>({
    purpose: 'set up the sweep',
    concurrency: 1,
    handle: (chore) => schedule[chore](),
    log,
    signal,
  });
  let wasInCharge = false;

  function resync(): void {
    chores.add('ensure', 'ensure');
    for (const waker of wakers) waker.resync();
  }

  function checkStandby(): void {
    const isInCharge = shim.view.ownsKarpenterNodes;
    if (isInCharge) {
      for (const waker of wakers) waker.catchUp();
      terminations.catchUp();
    }
    if (isInCharge && !wasInCharge) {
      resync();
      chores.add('adoptTemplates', 'adoptTemplates');
    }
    wasInCharge = isInCharge;
  }

  return { resync, checkStandby };
}
