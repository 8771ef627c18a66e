import { continueAsNew, proxyActivities, setCurrentDetails } from '@temporalio/workflow';
import type { NodeClaimActivities } from '../../activities/node-claim/index.js';
import {
  CLAIM_SUMMARIES,
  type ClaimEnding,
  type ClaimPhase,
  type ClaimStepResult,
  type ClaimTarget,
} from '../../domain/node-claim/step.js';
import { markdownCode, markdownText } from '../../domain/text.js';
import { Doorbell } from '../doorbell.js';
import {
  assertKnownPhase,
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

export interface NodeClaimState extends Journal<ClaimPhase> {
  /** Why Mortise deleted the claim, if it did. */
  cause?: string;
  nodeName?: string;
  instanceId?: string;
  ending?: ClaimEnding;
}

export interface ManageNodeClaimInput {
  target: ClaimTarget;
  /** Set when a run continues as new. */
  carried?: NodeClaimState;
}

export type NodeClaimResult = ClaimEnding &
  Pick<NodeClaimState, 'cause' | 'nodeName' | 'instanceId' | 'timeline'>;

const activities = proxyActivities<NodeClaimActivities>(STEP_OPTIONS);

/** Runs the steps of one claim: sleeps on its timeouts and its expiry, and keeps the UI up to date. */
export class NodeClaimRun {
  private readonly doorbell = new Doorbell();
  private readonly target: ClaimTarget;
  private state: NodeClaimState;

  constructor({ target, carried }: ManageNodeClaimInput) {
    this.target = target;
    this.state = carried ?? openJournal('Launching', Date.now());
    answerStatus(() => this.state);
    this.publish();
  }

  get result(): NodeClaimResult | undefined {
    const { ending, cause, nodeName, instanceId, timeline } = this.state;
    return ending && { ...ending, cause, nodeName, instanceId, timeline };
  }

  /** Returns when the claim is no longer in `phase`. */
  async step(phase: ClaimPhase, activity: keyof NodeClaimActivities): Promise<void> {
    assertKnownPhase(this.state, CLAIM_SUMMARIES);
    while (this.state.phase === phase && !this.state.ending) {
      if (isHistoryLong()) await continueAsNew({ target: this.target, carried: this.state });
      const input = { target: this.target, shown: this.state.blockers.first };
      const result = await this.doorbell.look(() =>
        activities[activity].executeWithOptions({ summary: this.summary }, [input]),
      );
      if (!result) continue;

      this.state = advance(this.state, result, Date.now());
      this.publish();
      if (result.status === 'blocked') await this.doorbell.sitOut(result, this.summary);
      if (result.status === 'resting')
        await this.doorbell.sleep((result.wakeAtMs ?? Infinity) - Date.now(), 'Until it expires');
    }
  }

  private get summary(): string {
    return summaryOf(this.state, CLAIM_SUMMARIES);
  }

  private publish(): void {
    const { phase, cause, ending } = this.state;
    setCurrentDetails(
      report(
        `### ${ending?.outcome ?? phase}: NodeClaim ${markdownCode(this.target.claim.name)}`,
        markdownText(ending?.message ?? `${CLAIM_SUMMARIES[phase]}.`),
        cause && `**Why it was deleted:** ${markdownText(cause)}`,
        blockersSection(this.state),
        timelineSection(this.state),
      ),
    );
    showInSearch(ending?.outcome ?? phase, this.state, {
      node: this.state.nodeName,
      instance: this.state.instanceId,
    });
  }
}

function advance(state: NodeClaimState, result: ClaimStepResult, nowMs: number): NodeClaimState {
  switch (result.status) {
    case 'moved':
      return noted(
        {
          ...state,
          cause: state.cause ?? result.cause,
          nodeName: result.nodeName,
          instanceId: result.instanceId,
        },
        result.phase,
        nowMs,
      );
    case 'blocked':
      return noted(state, state.phase, nowMs, result.blockers);
    case 'resting':
      return noted(state, state.phase, nowMs);
    case 'ended':
      return { ...state, blockers: { first: [], total: 0 }, ending: result.ending };
  }
}
