import {
  continueAsNew,
  proxyActivities,
  setCurrentDetails,
  setHandler,
  upsertSearchAttributes,
  workflowInfo,
} from '@temporalio/workflow';
import type { TerminationActivities } from '../../activities/termination/index.js';
import type { Phase, Target } from '../../domain/termination/facts.js';
import type { StepResult } from '../../domain/termination/step.js';
import { MINUTE_MS, SECOND_MS } from '../../domain/time.js';
import { Doorbell, isHistoryLong } from '../doorbell.js';
import { SEARCH_ATTRIBUTES } from '../search-attributes.js';
import { detailsOf, summaryOf } from './details.js';
import {
  advance,
  initialState,
  statusQuery,
  type TerminateNodeInput,
  type TerminationResult,
  type TerminationState,
} from './state.js';

/** The shim wakes a blocked node. This timer matters only while no shim runs. */
const FALLBACK_MS = 10 * MINUTE_MS;

const activities = proxyActivities<TerminationActivities>({
  startToCloseTimeout: '24h',
  // How long a killed worker goes unnoticed.
  heartbeatTimeout: '8s',
  // No limit on attempts: a failed run would strand the finalizer.
  retry: { initialInterval: '500ms', maximumInterval: '10s' },
});

/** Runs the steps of one termination: sleeps while one is blocked, and keeps the UI up to date. */
export class TerminationRun {
  private readonly doorbell = new Doorbell();
  private readonly target: Target;
  private state: TerminationState;

  constructor({ target, carried }: TerminateNodeInput) {
    this.target = target;
    this.state = carried ?? initialState(Date.now());
    setHandler(statusQuery, () => this.state);
    this.publish();
  }

  get result(): TerminationResult | undefined {
    const { ending, timeline, drain } = this.state;
    return ending && { ...ending, timeline, drain };
  }

  /** Returns when the node is no longer in `phase`. */
  async step(phase: Phase, activity: keyof TerminationActivities): Promise<void> {
    let polling = false;
    while (this.state.phase === phase && !this.state.ending) {
      // A pending signal is not lost here: a new run begins by looking.
      if (isHistoryLong()) await continueAsNew({ target: this.target, carried: this.state });

      this.doorbell.reset();
      const look = (): Promise<StepResult> => this.execute(activity);
      const result: StepResult | undefined = await (polling ? this.doorbell.unlessRung(look) : look());
      if (!result) continue;

      this.state = advance(this.state, result, Date.now());
      this.publish();
      polling = result.status === 'blocked' && result.polled;
      if (result.status === 'blocked') {
        // After the first pause, a polled blocker is polled by the activity's retries, which add no events.
        const timeoutMs = Math.min(
          polling ? SECOND_MS : FALLBACK_MS,
          (result.wakeAtMs ?? Infinity) - Date.now(),
        );
        await this.doorbell.sleep(timeoutMs, summaryOf(this.state));
      }
    }
  }

  private execute(activity: keyof TerminationActivities): Promise<StepResult> {
    const { phaseSinceMs, blockers } = this.state;
    const input = { target: this.target, phaseSinceMs, shown: blockers.first };
    return activities[activity].executeWithOptions({ summary: summaryOf(this.state) }, [input]);
  }

  private publish(): void {
    setCurrentDetails(detailsOf(this.target, this.state));

    // The shim sets attributes only where they are registered. Upserting an unregistered one would wedge the run.
    const current = workflowInfo().typedSearchAttributes;
    if (!current.get(SEARCH_ATTRIBUTES.cluster)) return;
    const phase = this.state.ending?.outcome ?? this.state.phase;
    const kinds = [...new Set(this.state.blockers.first.map(({ kind }) => kind))];
    const isCurrent =
      current.get(SEARCH_ATTRIBUTES.phase) === phase &&
      (current.get(SEARCH_ATTRIBUTES.blocker) ?? []).join() === kinds.join();
    if (isCurrent) return;
    upsertSearchAttributes([
      { key: SEARCH_ATTRIBUTES.phase, value: phase },
      { key: SEARCH_ATTRIBUTES.blocker, value: kinds.length > 0 ? kinds : null },
    ]);
  }
}
