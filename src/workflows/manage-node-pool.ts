import type { Identity } from '../domain/kubernetes/objects.js';
import { summaryOfPhase } from '../domain/lifecycle/stage.js';
import { replacementWorkflowIdOf } from '../domain/lifecycle/temporal-names.js';
import {
  POOL_STAGES,
  type PoolCounts,
  type PoolPhase,
  type PoolStepResult,
  type PoolTarget,
} from '../domain/node-pool/step.js';
import { markdownCode } from '../domain/primitives/text.js';
import {
  blockersSection,
  type Journal,
  noted,
  openJournal,
  report,
  section,
  timelineSection,
} from './engine/details.js';
import { workflowLink } from './engine/run.js';
import {
  type Lifecycle,
  type LifecycleInput,
  LifecycleRun,
  unknownResult,
  whileBlocked,
} from './lifecycle.js';

interface NodePoolState extends Journal<PoolPhase> {
  counts?: PoolCounts;
  replacing?: Identity[];
}

/**
 * Holds a pool at its replicas, and chooses the drifted and expired nodes to replace. Every claim has a workflow of its
 * own and every replacement a `replaceNode`, so this one carries only counts, however large the pool.
 */
export async function manageNodePool(input: LifecycleInput<PoolTarget, NodePoolState>): Promise<void> {
  await new LifecycleRun(nodePool, input).untilEnded();
}

const nodePool: Lifecycle<PoolTarget, NodePoolState, PoolStepResult> = {
  stages: POOL_STAGES,
  firstState: (nowMs) => openJournal(POOL_STAGES[0].phase, nowMs),
  startsUnknown: true,

  advance(state, result, nowMs) {
    switch (result.status) {
      case 'reconciled': {
        const { phase, counts, replacing, blockers, sleepMs } = result;
        const summary = 'Until a node expires, a budget changes or the next reconcile';
        const reconciled = noted({ ...state, counts, replacing }, phase, nowMs, blockers);
        return { next: 'sleep', state: reconciled, sleepMs, summary };
      }
      case 'blocked':
        return whileBlocked(state, result, nowMs);
      case 'overtaken':
        return { next: 'discard-result' };
      case 'ended':
        return { next: 'end', state: noted(state, 'Deleted', nowMs) };
      default:
        return unknownResult(result);
    }
  },

  display({ cluster, pool }, state) {
    const { phase, counts, replacing = [] } = state;
    const details = report(
      `### ${phase}: NodePool ${markdownCode(pool.name)}`,
      `${summaryOfPhase(POOL_STAGES, phase)}.`,
      counts &&
        `${counts.ready} Ready of ${counts.replicas ?? 'no fixed number'}, ${counts.starting} starting, ${counts.leaving} leaving, ${counts.toReplace} to replace.`,
      blockersSection(state),
      section(
        'Under way',
        replacing.map((node) => `- ${workflowLink(node.name, replacementWorkflowIdOf(cluster, pool, node))}`),
      ),
      timelineSection(state),
    );
    return { details, phase };
  },
};
