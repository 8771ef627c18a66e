import { continueAsNew, proxyActivities, setCurrentDetails } from '@temporalio/workflow';
import type { NodePoolActivities } from '../../activities/node-pool/index.js';
import {
  POOL_SUMMARIES,
  type PoolCounts,
  type PoolPhase,
  type PoolTarget,
} from '../../domain/node-pool/step.js';
import { markdownCode } from '../../domain/text.js';
import { Doorbell } from '../doorbell.js';
import {
  blockersSection,
  type Journal,
  noted,
  openJournal,
  report,
  summaryOf,
  timelineSection,
} from '../journal.js';
import { isHistoryLong, STEP_OPTIONS } from '../limits.js';
import { answerStatus } from '../messages.js';
import { showInSearch } from '../search-attributes.js';

export interface NodePoolState extends Journal<PoolPhase> {
  counts?: PoolCounts;
}

export interface ManageNodePoolInput {
  target: PoolTarget;
  /** Set when a run continues as new. */
  carried?: NodePoolState;
}

const activities = proxyActivities<NodePoolActivities>(STEP_OPTIONS);

/**
 * Holds a pool at its replicas, and replaces its drifted and expired nodes. Every claim has a workflow of its own and
 * every replacement is recorded on its claim, so this one carries only counts, however large the pool.
 */
export async function manageNodePool({ target, carried }: ManageNodePoolInput): Promise<void> {
  const doorbell = new Doorbell();
  let state: NodePoolState = carried ?? openJournal('Scaling', Date.now());
  answerStatus(() => state);

  for (;;) {
    if (isHistoryLong()) await continueAsNew({ target, carried: state });
    const options = { summary: summaryOf(state, POOL_SUMMARIES) };
    const result = await doorbell.look(() =>
      activities.reconcileNodePool.executeWithOptions(options, [{ target, shown: state.blockers.first }]),
    );
    if (!result || result.status === 'overtaken') continue;
    if (result.status === 'ended') break;

    const { phase, counts } = result.status === 'reconciled' ? result : state;
    state = noted({ ...state, counts }, phase, Date.now(), result.blockers);
    publish(target, state);
    if (result.status === 'blocked') await doorbell.sitOut(result, summaryOf(state, POOL_SUMMARIES));
    else await doorbell.sleep(result.sleepMs, 'Until a node expires, a budget changes or the next look');
  }
  publish(target, noted(state, 'Deleted', Date.now()));
}

function publish({ pool }: PoolTarget, state: NodePoolState): void {
  const { phase, counts } = state;
  setCurrentDetails(
    report(
      `### ${phase}: NodePool ${markdownCode(pool.name)}`,
      `${POOL_SUMMARIES[phase]}.`,
      counts &&
        `${counts.ready} Ready of ${counts.replicas ?? 'no fixed number'}, ${counts.starting} starting, ${counts.leaving} leaving, ${counts.toReplace} to replace.`,
      blockersSection(state),
      timelineSection(state),
    ),
  );
  showInSearch(phase, state);
}
