import { condition, continueAsNew, proxyActivities, setCurrentDetails } from '@temporalio/workflow';
import type { StepName, TerminationActivities } from '../../activities/termination/index.js';
import type { Phase, Target } from '../../domain/termination/facts.js';
import { PHASE_SUMMARIES } from '../../domain/termination/step.js';
import { Doorbell } from '../doorbell.js';
import { assertKnownPhase, openJournal, summaryOf } from '../journal.js';
import { isHistoryLong, STEP_OPTIONS, URGENT } from '../limits.js';
import { answerStatus } from '../messages.js';
import { showInSearch } from '../search-attributes.js';
import { detailsOf } from './details.js';
import { advance, type TerminateNodeInput, type TerminationResult, type TerminationState } from './state.js';

const activities = proxyActivities<TerminationActivities>(STEP_OPTIONS);

/** Runs the steps of one termination: sleeps while one is blocked, and keeps the UI up to date. */
export class TerminationRun {
  private readonly doorbell = new Doorbell();
  private readonly target: Target;
  private state: TerminationState;

  constructor({ target, carried }: TerminateNodeInput) {
    this.target = target;
    this.state = carried ?? openJournal('Cordoning', Date.now());
    answerStatus(() => this.state);
    this.publish();
  }

  get result(): TerminationResult | undefined {
    const { ending, timeline, omittedEntries, drain, record } = this.state;
    return ending && { ...ending, timeline, omittedEntries, drain, record };
  }

  /** Returns when the node is no longer in `phase`. */
  async step(phase: Phase, activity: StepName): Promise<void> {
    assertKnownPhase(this.state, PHASE_SUMMARIES);
    while (this.state.phase === phase && !this.state.ending) {
      if (isHistoryLong()) await continueAsNew({ target: this.target, carried: this.state });

      const input = {
        target: this.target,
        phaseSinceMs: this.state.phaseSinceMs,
        shown: this.state.blockers.first,
        isFirstLook: this.state.record?.trigger === undefined,
        keepsHook: this.state.interruption?.hasOpenHook,
      };
      const priority = this.state.interruption?.isSpot ? URGENT : undefined;
      const result = await this.doorbell.look(() =>
        activities[activity].executeWithOptions({ summary: this.summary, priority }, [input]),
      );
      // A node can be asked for again the moment its retirement is cancelled, and an ended run would drop that.
      const isOutdated =
        result?.status === 'ended' && result.ending.outcome === 'Cancelled' && this.doorbell.hasNews;
      if (!result || isOutdated) continue;

      this.state = advance(this.state, result, Date.now());
      this.publish();
      if (result.status === 'blocked') await this.doorbell.sitOut(result, this.summary);
    }
  }

  /** Sends heartbeats to an Auto Scaling hook for as long as it waits on the drain. It never returns. */
  async keepHookAlive(): Promise<never> {
    const isOpen = (): boolean => this.state.interruption?.hasOpenHook === true;
    const summary = 'Keeping the lifecycle hook alive';
    for (;;) {
      if (!isOpen()) await condition(isOpen);
      const { againInMs, interruption } = await activities.heartbeatHook.executeWithOptions(
        { summary, priority: URGENT },
        [this.target],
      );
      if (interruption && isOpen()) this.state = { ...this.state, interruption };
      this.publish();
      // Only a step continues as new, and a blocked one may sleep through many heartbeats.
      if (isHistoryLong()) this.doorbell.ring();
      await condition(() => !isOpen(), againInMs, { summary });
    }
  }

  private get summary(): string {
    return summaryOf(this.state, PHASE_SUMMARIES);
  }

  private publish(): void {
    setCurrentDetails(detailsOf(this.target, this.state));
    showInSearch(this.state.ending?.outcome ?? this.state.phase, this.state);
  }
}
