import { condition, proxyActivities } from '@temporalio/workflow';
import type { TerminationActivities, TerminationSteps } from '../activities/termination/index.js';
import { sample } from '../domain/primitives/text.js';
import { URGENT } from '../domain/temporal/names.js';
import type { Target } from '../domain/termination/facts.js';
import type { Ending, TerminationContext, TerminationReport } from '../domain/termination/step.js';
import { HookChild } from './engine/hook-child.js';
import { Run, type RunInput } from './engine/run.js';
import { proxySteps } from './engine/steps.js';
import { isHistoryLong, STEP_OPTIONS } from './engine/temporal.js';
import { termination, type TerminationState } from './termination-state.js';

const steps = proxySteps<TerminationSteps>({ brief: ['cordon', 'terminateInstance', 'removeFinalizer'] });
const { heartbeatHook, recordHookWorkflow, removeInterfaces } =
  proxyActivities<TerminationActivities>(STEP_OPTIONS);

type Termination = Run<Target, TerminationState, TerminationContext, TerminationReport>;

export type TerminationResult = Partial<Ending> &
  Pick<TerminationState, 'timeline' | 'omittedEntries' | 'drain' | 'record'>;

/** Takes a deleted or retired Node to a terminated instance. */
export async function terminateNode(input: RunInput<Target, TerminationState>): Promise<TerminationResult> {
  const { target } = input;
  const run: Termination = new Run(input, termination);
  run.hookChild = new HookChild(async (hook, answer) => {
    await recordHookWorkflow(target, hook, answer);
    run.wakeUp.isPending = true;
  });

  // The heartbeats run beside the steps, since any of those may outlast the lifecycle hook's timeout.
  const { ending, leftNoInterfaces } = await Promise.race([
    endNode(run),
    keepLifecycleHookAlive(run, target),
  ]);
  run.show({ blockers: sample([]), ending });

  // This comes after the finalizer, so that it never delays the Node.
  if (ending?.outcome === 'Terminated' && !leftNoInterfaces)
    await removeInterfaces.executeWithOptions({ summary: "Removing the VPC CNI's detached interfaces" }, [
      target,
    ]);
  const { timeline, omittedEntries, drain, record } = run.state;
  return { ...ending, timeline, omittedEntries, drain, record };
}

async function endNode(run: Termination): Promise<TerminationReport> {
  // A pod that lands late, or an uncordon, starts this block again.
  const last = await run.inOrder(async () => {
    // A new run begins at the cordon, which sends it back here if the node has to wait for its turn.
    await run.step('Queued', steps.awaitTurn);
    await run.step('Cordoning', steps.cordon);
    await run.step('PreDrainHooks', steps.awaitPreDrainHooks);
    await run.step('Draining', steps.drain);
    await run.step('AwaitingRollout', steps.awaitRollout);
    await run.step('DetachingVolumes', steps.awaitVolumes);
    await run.step('Deregistering', steps.awaitLoadBalancers);
    await run.step('PreTerminateHooks', steps.awaitPreTerminateHooks);
    await run.step('Terminating', steps.terminateInstance);
    await run.step('AwaitingTermination', steps.awaitTerminated);
    // The finalizer goes last, because the operator restarts a lost run only while it remains.
    await run.step('Releasing', steps.removeFinalizer);
  });
  // A node can be retired again the moment its retirement is cancelled, and a run that ended would drop that signal.
  const isAskedAgain = last?.ending?.outcome === 'Cancelled' && run.wakeUp.isPending;
  return isAskedAgain ? endNode(run) : (last ?? {});
}

/** Sends heartbeats to an Auto Scaling lifecycle hook for as long as it waits on the drain. It never returns. */
async function keepLifecycleHookAlive(run: Termination, target: Target): Promise<never> {
  const isOpen = (): boolean => run.state.interruption?.hasOpenHook === true;
  const summary = 'Keeping the lifecycle hook alive';
  for (;;) {
    if (!isOpen()) await condition(isOpen);
    const { againInMs, interruption } = await heartbeatHook.executeWithOptions(
      { summary, priority: URGENT },
      [target],
    );
    run.show(interruption && isOpen() ? { interruption } : {});
    // A blocked step may sleep through many heartbeats. It is woken, since only it can continue as new.
    if (isHistoryLong()) run.wakeUp.isPending = true;
    await condition(() => !isOpen(), againInMs, { summary });
  }
}
