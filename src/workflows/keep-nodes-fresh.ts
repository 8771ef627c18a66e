import type { PolicySteps, PolicyTarget } from '../domain/policy/step.js';
import { markdownCode } from '../domain/primitives/text.js';
import { type Journal, openJournal } from '../domain/temporal/journal.js';
import { detailsOf } from './engine/details.js';
import { type Definition, Run, type RunInput } from './engine/run.js';
import { proxySteps } from './engine/steps.js';

const steps = proxySteps<PolicySteps>();

/**
 * The whole life of one NodeRolloutPolicy. All that it has to remember is in the policy's status, so the run can continue
 * as new, or be lost, at any time.
 */
export async function keepNodesFresh(input: RunInput<PolicyTarget>): Promise<void> {
  const run = new Run(input, policy);
  let reconciles = 0;
  // This repeats until the policy is deleted, and each reconcile names the phase.
  await run.outcomeOf(undefined, steps.startDueRollouts, () => ({ isFirst: reconciles++ === 0 }));
  await run.outcomeOf('Deleting', steps.deleteRollouts);
  run.enter('Deleted');
}

const PHASES: Record<string, string> = {
  Fresh: 'Looking for nodes that are outdated, or nearly too old',
  Waiting: 'Waiting to start a rollout',
  Rolling: 'Waiting for a rollout to end',
  AwaitingApproval: 'Waiting for someone to resume a rollout',
  Halted: 'Waiting for a person, or for a newer version',
  Suspended: 'Starting no rollout',
  Deleting: 'Deleting its rollouts, which aborts those under way',
};

const policy: Definition<PolicyTarget, Journal> = {
  phases: PHASES,
  firstState: (nowMs) => openJournal('Waiting', nowMs),
  display: ({ policy: { name } }, journal) => ({
    details: detailsOf(journal, `NodeRolloutPolicy ${markdownCode(name)}`, PHASES[journal.phase]),
  }),
};
