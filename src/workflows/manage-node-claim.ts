import type { ClaimSteps } from '../activities/node-claim/index.js';
import type { ClaimEnding } from '../domain/node-claim/stage.js';
import { CLAIM_PHASES, type ClaimPhase } from '../domain/node-claim/stages/index.js';
import type { ClaimReport, ClaimTarget } from '../domain/node-claim/stages/plan.js';
import { markdownCode, markdownText, sample } from '../domain/primitives/text.js';
import { type Journal, openJournal } from '../domain/temporal/journal.js';
import { detailsOf } from './engine/details.js';
import { type Definition, Run, type RunInput } from './engine/run.js';
import { proxySteps } from './engine/steps.js';

// The claim's going makes the operator signal, which would have Temporal drop the result of a local `endInstances`.
const steps = proxySteps<ClaimSteps>({
  brief: ['registerNode', 'initializeNode', 'runUntilExpiry', 'deleteNode'],
});

type NodeClaimState = Journal & ClaimReport;

type NodeClaimResult = Partial<ClaimEnding> &
  Pick<NodeClaimState, 'cause' | 'nodeName' | 'instanceId' | 'timeline'>;

/** The whole life of one NodeClaim. */
export async function manageNodeClaim(
  input: RunInput<ClaimTarget, NodeClaimState>,
): Promise<NodeClaimResult> {
  const run = new Run(input, nodeClaim);
  // A claim can be deleted at any time, and the steps before `deleteNode` then have nothing left to do.
  const last = await run.inOrder(async () => {
    await run.step('Launching', steps.launchInstance);
    await run.step('Registering', steps.registerNode);
    await run.step('Initializing', steps.initializeNode);
    await run.step('Running', steps.runUntilExpiry);
    // Deleting the Node starts its own `terminateNode`, which drains it and terminates the instance.
    await run.step('Draining', steps.deleteNode);
    await run.step('Terminating', steps.endInstances);
  });

  run.show({ blockers: sample([]), ending: last?.ending });
  const { ending, cause, nodeName, instanceId, timeline } = run.state;
  return { ...ending, cause, nodeName, instanceId, timeline };
}

const nodeClaim: Definition<ClaimTarget, NodeClaimState, { earlier: string[] }, ClaimReport> = {
  phases: CLAIM_PHASES,
  firstState: (nowMs) => openJournal('Launching', nowMs),
  resumes: true,
  requestOf: (_state, earlier) => ({ earlier }),
  withReport: (state, { cause, nodeName = state.nodeName, instanceId = state.instanceId }) => ({
    ...state,
    cause: state.cause ?? cause,
    nodeName,
    instanceId,
  }),

  display({ claim }, state) {
    const { cause, ending, nodeName, instanceId } = state;
    const phase = ending?.outcome ?? state.phase;
    const details = detailsOf(
      { ...state, phase },
      `NodeClaim ${markdownCode(claim.name)}`,
      ending?.message ?? `${CLAIM_PHASES[state.phase as ClaimPhase]}.`,
      cause && `**Why it was deleted:** ${markdownText(cause)}`,
    );
    return { details, phase, node: nodeName, instance: instanceId };
  },
};
