import { proxyActivities, sleep } from '@temporalio/workflow';
import type { ReplacementStep } from '../domain/api/node-rollout.js';
import { rolloutWorkflowIdOf, workflowIdOf } from '../domain/lifecycle/temporal-names.js';
import { markdownCode } from '../domain/primitives/text.js';
import type { ReplacementActivities, ReplacementTarget } from '../domain/rollout/step.js';
import type { Journal } from './engine/details.js';
import { HookChild } from './engine/hook-child.js';
import { Operation, type OperationInput, type Outcome, unlessOvertaken, workflowLink } from './engine/run.js';
import { isHistoryAtItsLimit, STEP_OPTIONS } from './engine/temporal.js';

const steps = proxyActivities<ReplacementActivities>(STEP_OPTIONS);

const PHASES = {
  Launching: 'Asking for a new node',
  Joining: 'Waiting for the new node to be Ready',
  Ready: 'Waiting for its turn, and for room for its pods',
  Draining: 'Draining the old node, whose machine is kept',
  Verifying: 'Waiting for the workloads that moved to be healthy',
  Soaking: 'Keeping the old machine until its services are proven on the new version',
  Terminating: 'Ending the old node',
  RollingBack: 'Putting the old node and its pods back, and removing the new node',
} satisfies Record<ReplacementStep, string>;

type Replacing = Operation<ReplacementTarget>;

/** Replaces one node, new before old. The old machine is kept until its workloads are healthy elsewhere. */
export async function replaceNode(
  input: OperationInput<ReplacementTarget>,
): Promise<{ outcome: string } & Journal> {
  const { cluster, node } = input.target;
  const run: Replacing = new Operation(input, {
    phases: PHASES,
    firstPhase: 'Launching',
    title: `node ${markdownCode(node.name)}`,
    more: () => [
      callerLine(input.target),
      run.journal.timeline.some(({ phase }) => phase === 'Draining') &&
        `**Drain:** ${workflowLink(node.name, workflowIdOf(cluster, 'node', node))}`,
    ],
  });

  const child = new HookChild((hook, answer) => steps.recordBetweenNodesWorkflow(input.target, hook, answer));
  run.hookChild = child;
  run.canContinueAsNew = () => !child.isRunning || isHistoryAtItsLimit();

  const isReplaced =
    isDone(await run.step('Launching', steps.addNewNode)) &&
    isDone(await run.step('Joining', steps.awaitNewNode)) &&
    isDone(await run.step('Ready', steps.awaitDrainTurn)) &&
    isDone(await run.step('Draining', steps.drainOldNode)) &&
    (await proveHealthy(run)) &&
    isDone(await run.step('Terminating', steps.removeOldNode));

  // The old machine is still there, so going back is an uncordon.
  const back = isReplaced ? undefined : await run.step('RollingBack', steps.rollBackReplacement);
  if (back?.status === 'done' && back.isResumed) await run.continueAsNew();

  const outcome = isReplaced ? 'Replaced' : 'Stopped';
  run.show(outcome);
  return { outcome, ...run.journal };
}

function callerLine({ cluster, rollout }: ReplacementTarget): string {
  if (rollout.kind === 'Repair') return `**Repair of:** ${markdownCode(rollout.name)}`;
  return rollout.kind === 'NodePool'
    ? `**NodePool:** ${workflowLink(rollout.name, workflowIdOf(cluster, 'nodepool', rollout))}`
    : `**Rollout:** ${workflowLink(rollout.name, rolloutWorkflowIdOf(cluster, rollout))}`;
}

function isDone({ status }: Outcome): boolean {
  return status === 'done';
}

/** A service that is not proven on the new version also has to stay available through the soak, which starts over after a break. */
async function proveHealthy(run: Replacing): Promise<boolean> {
  for (;;) {
    const healthy = await run.step('Verifying', steps.awaitHealthyWorkloads);
    if (healthy.status === 'stopped') return false;
    const { soakMs } = healthy;
    if (soakMs === undefined) return true;

    if (soakMs > 0) {
      const watched = await unlessOvertaken(
        () => run.step('Soaking', steps.watchWorkloads),
        () => sleep(soakMs, { summary: 'The soak' }),
      );
      if (watched?.status === 'stopped') return false;
    }

    const soak = await run.step('Soaking', steps.concludeSoak);
    if (soak.status === 'stopped' || soak.isOver) return isDone(soak);
  }
}
