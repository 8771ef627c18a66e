import {
  POOL_PHASES,
  type PoolPhase,
  type PoolReport,
  type PoolSteps,
  type PoolTarget,
} from '../domain/node-pool/step.js';
import { markdownCode } from '../domain/primitives/text.js';
import { type Journal, openJournal } from '../domain/temporal/journal.js';
import { replacementWorkflowIdOf } from '../domain/temporal/names.js';
import { detailsOf, section, workflowLink } from './engine/details.js';
import { type Definition, Run, type RunInput } from './engine/run.js';
import { proxySteps } from './engine/steps.js';

const steps = proxySteps<PoolSteps>();

type NodePoolState = Journal & PoolReport;

/**
 * Holds a pool at its replicas, and chooses the drifted and expired nodes to replace. Every claim has a workflow of its
 * own and every replacement a `replaceNode`, so this one carries only counts, however large the pool.
 */
export async function manageNodePool(input: RunInput<PoolTarget, NodePoolState>): Promise<void> {
  const run = new Run(input, nodePool);
  // A pool has no order of steps. It is reconciled until it has gone, and each reconcile names the phase.
  await run.inOrder(async () => {
    await run.outcomeOf(undefined, steps.reconcileNodePool);
  });
  run.enter('Deleted');
}

const nodePool: Definition<PoolTarget, NodePoolState, object, PoolReport> = {
  phases: POOL_PHASES,
  firstState: (nowMs) => openJournal('Scaling', nowMs),
  withReport: (state, { counts, replacing }) => (counts ? { ...state, counts, replacing } : state),

  display({ cluster, pool }, state) {
    const { phase, counts, replacing = [] } = state;
    const details = detailsOf(
      state,
      `NodePool ${markdownCode(pool.name)}`,
      `${POOL_PHASES[phase as PoolPhase]}.`,
      counts &&
        `${counts.ready} Ready of ${counts.replicas ?? 'no fixed number'}, ${counts.starting} starting, ${counts.leaving} leaving, ${counts.toReplace} to replace.`,
      section(
        'Under way',
        replacing.map((node) => `- ${workflowLink(node.name, replacementWorkflowIdOf(cluster, pool, node))}`),
      ),
    );
    return { details };
  },
};
