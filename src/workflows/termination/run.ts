import { continueAsNew, proxyActivities, setCurrentDetails, setHandler } from '@temporalio/workflow';
import type { TerminationActivities } from '../../activities/termination/index.js';
import type { Phase, Target } from '../../domain/termination/facts.js';
import { PHASE_SUMMARIES } from '../../domain/termination/step.js';
import { Doorbell, isHistoryLong, STEP_OPTIONS } from '../doorbell.js';
import { openJournal, summaryOf } from '../journal.js';
import { showInSearch } from '../search-attributes.js';
import { detailsOf } from './details.js';
import {
  advance,
  statusQuery,
  type TerminateNodeInput,
  type TerminationResult,
  type TerminationState,
} from './state.js';

const activities = proxyActivities<TerminationActivities>(STEP_OPTIONS);

/** Runs the steps of one termination: sleeps while one is blocked, and keeps the UI up to date. */
export class TerminationRun {
  private readonly doorbell = new Doorbell();
  private readonly target: Target;
  private state: TerminationState;

  constructor({ target, carried }: TerminateNodeInput) {
    this.target = target;
    this.state = carried ?? openJournal('Cordoning', Date.now());
    setHandler(statusQuery, () => this.state);
    this.publish();
  }

  get result(): TerminationResult | undefined {
    const { ending, timeline, omittedEntries, drain, record } = this.state;
    return ending && { ...ending, timeline, omittedEntries, drain, record };
  }

  /** Returns when the node is no longer in `phase`. */
  async step(phase: Phase, activity: keyof TerminationActivities): Promise<void> {
    while (this.state.phase === phase && !this.state.ending) {
      if (isHistoryLong()) await continueAsNew({ target: this.target, carried: this.state });

      const input = {
        target: this.target,
        phaseSinceMs: this.state.phaseSinceMs,
        shown: this.state.blockers.first,
        isFirstLook: this.state.record?.trigger === undefined,
      };
      const result = await this.doorbell.look(() =>
        activities[activity].executeWithOptions({ summary: this.summary }, [input]),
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

  private get summary(): string {
    return summaryOf(this.state, PHASE_SUMMARIES);
  }

  private publish(): void {
    setCurrentDetails(detailsOf(this.target, this.state));
    showInSearch(this.state.ending?.outcome ?? this.state.phase, this.state);
  }
}
