import { proxyActivities, sleep } from '@temporalio/workflow';
import type { ReplacementStep } from '../domain/api/node-rollout.js';
import { markdownCode } from '../domain/primitives/text.js';
import type { ReplacementActivities, ReplacementTarget } from '../domain/rollout/step.js';
import { type Journal, openJournal } from '../domain/temporal/journal.js';
import { rolloutWorkflowIdOf, workflowIdOf } from '../domain/temporal/names.js';
import { detailsOf, workflowLink } from './engine/details.js';
import { HookChild } from './engine/hook-child.js';
import { type Definition, Run, type RunInput } from './engine/run.js';
import { proxySteps } from './engine/steps.js';
import { race, STEP_OPTIONS } from './engine/temporal.js';

const steps = proxySteps<ReplacementActivities>();
const { recordBetweenNodesWorkflow } = proxyActivities<ReplacementActivities>(STEP_OPTIONS);

/** Replaces one node, new before old. The old machine is kept until its workloads are healthy elsewhere. */
export async function replaceNode(
  input: RunInput<ReplacementTarget>,
): Promise<{ outcome: string } & Journal> {
  const run = new Run(input, replacement);
  run.hookChild = new HookChild((hook, answer) => recordBetweenNodesWorkflow(input.target, hook, answer));

  // A pod that lands on the drained node starts this block again, and the steps before the drain find their work done.
  const last = await run.inOrder(async () => {
    await run.step('Launching', steps.addNewNode);
    await run.step('Joining', steps.awaitNewNode);
    await run.step('Ready', steps.awaitDrainTurn);
    await run.step('Draining', steps.drainOldNode);
    await proveHealthy(run);
    await run.step('Terminating', steps.removeOldNode);
  });

  // The old machine is still there, so going back is an uncordon.
  const isReplaced = last?.status === 'done';
  const back = isReplaced ? undefined : await run.outcomeOf('RollingBack', steps.rollBackReplacement);
  if (back?.status === 'done' && back.isResumed) await run.continueAsNew();

  const outcome = isReplaced ? 'Replaced' : 'Stopped';
  run.enter(outcome);
  return { outcome, ...run.state };
}

/** A service that is not proven on the new version also has to stay available through the soak, which starts over after a break. */
async function proveHealthy(run: Run<ReplacementTarget>): Promise<void> {
  for (;;) {
    const { soakMs } = await run.step('Verifying', steps.awaitHealthyWorkloads);
    if (soakMs === undefined) return;
    if (soakMs > 0)
      await race(
        () => run.step('Soaking', steps.watchWorkloads),
        () => sleep(soakMs, { summary: 'The soak' }),
      );
    const { isOver } = await run.step('Soaking', steps.concludeSoak);
    if (isOver) return;
  }
}

const PHASES: Record<string, string> = {
  Launching: 'Asking for a new node',
  Joining: 'Waiting for the new node to be Ready',
  Ready: 'Waiting for its turn, and for room for its pods',
  Draining: 'Draining the old node, whose machine is kept',
  Verifying: 'Waiting for the workloads that moved to be healthy',
  Soaking: 'Keeping the old machine until its services are proven on the new version',
  Terminating: 'Ending the old node',
  RollingBack: 'Putting the old node and its pods back, and removing the new node',
} satisfies Record<ReplacementStep, string>;

const replacement: Definition<ReplacementTarget, Journal> = {
  phases: PHASES,
  firstState: (nowMs) => openJournal('Launching', nowMs),
  display(target, journal) {
    const { cluster, node } = target;
    const drain =
      journal.timeline.some(({ phase }) => phase === 'Draining') &&
      `**Drain:** ${workflowLink(node.name, workflowIdOf(cluster, 'node', node))}`;
    const title = `node ${markdownCode(node.name)}`;
    return { details: detailsOf(journal, title, PHASES[journal.phase], callerLine(target), drain) };
  },
};

function callerLine({ cluster, rollout }: ReplacementTarget): string {
  if (rollout.kind === 'Repair') return `**Repair of:** ${markdownCode(rollout.name)}`;
  return rollout.kind === 'NodePool'
    ? `**NodePool:** ${workflowLink(rollout.name, workflowIdOf(cluster, 'nodepool', rollout))}`
    : `**Rollout:** ${workflowLink(rollout.name, rolloutWorkflowIdOf(cluster, rollout))}`;
}
