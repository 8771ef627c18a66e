import { summaryOfPhase } from '../domain/lifecycle/stage.js';
import type { ClaimStepResult, ClaimTarget } from '../domain/node-claim/plan.js';
import type { ClaimEnding } from '../domain/node-claim/stage.js';
import { CLAIM_STAGES, type ClaimPhase } from '../domain/node-claim/stages/index.js';
import { markdownCode, markdownText, sample } from '../domain/primitives/text.js';
import {
  blockersSection,
  type Journal,
  noted,
  openJournal,
  report,
  timelineSection,
} from './engine/details.js';
import {
  type Lifecycle,
  type LifecycleInput,
  LifecycleRun,
  unknownResult,
  whileBlocked,
} from './lifecycle.js';

interface NodeClaimState extends Journal<ClaimPhase> {
  /** Why Mortise deleted the claim, if it did. */
  cause?: string;
  nodeName?: string;
  instanceId?: string;
  ending?: ClaimEnding;
}

type NodeClaimResult = Partial<ClaimEnding> &
  Pick<NodeClaimState, 'cause' | 'nodeName' | 'instanceId' | 'timeline'>;

/** The whole life of one NodeClaim, through the stages of `CLAIM_STAGES`. */
export async function manageNodeClaim(
  input: LifecycleInput<ClaimTarget, NodeClaimState>,
): Promise<NodeClaimResult> {
  const run = new LifecycleRun(nodeClaim, input);
  const { ending, cause, nodeName, instanceId, timeline } = await run.untilEnded();
  return { ...ending, cause, nodeName, instanceId, timeline };
}

const nodeClaim: Lifecycle<ClaimTarget, NodeClaimState, ClaimStepResult> = {
  stages: CLAIM_STAGES,
  firstState: (nowMs) => openJournal(CLAIM_STAGES[0].phase, nowMs),

  advance(state, result, nowMs) {
    switch (result.status) {
      case 'moved': {
        const { phase, cause, nodeName, instanceId } = result;
        return {
          next: 'reconcile',
          state: noted({ ...state, cause: state.cause ?? cause, nodeName, instanceId }, phase, nowMs),
        };
      }
      case 'blocked':
        return whileBlocked(state, result, nowMs);
      case 'resting': {
        const summary = 'Until it expires';
        const sleepMs = (result.wakeAtMs ?? Infinity) - nowMs;
        return { next: 'sleep', state: noted(state, state.phase, nowMs), sleepMs, summary };
      }
      case 'ended':
        return { next: 'end', state: { ...state, blockers: sample([]), ending: result.ending } };
      default:
        return unknownResult(result);
    }
  },

  display({ claim }, state) {
    const { cause, ending, nodeName, instanceId } = state;
    const phase = ending?.outcome ?? state.phase;
    const details = report(
      `### ${phase}: NodeClaim ${markdownCode(claim.name)}`,
      markdownText(ending?.message ?? `${summaryOfPhase(CLAIM_STAGES, state.phase)}.`),
      cause && `**Why it was deleted:** ${markdownText(cause)}`,
      blockersSection(state),
      timelineSection(state),
    );
    return { details, phase, node: nodeName, instance: instanceId };
  },
};
