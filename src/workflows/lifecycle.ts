// The one loop of nodes, NodeClaims, EC2NodeClasses and NodePools: run the current stage, show the result, and
// sleep until woken.
import {
  continueAsNew,
  defineQuery,
  proxyActivities,
  setCurrentDetails,
  setHandler,
} from '@temporalio/workflow';
import type { Blocked } from '../domain/lifecycle/blocker.js';
import { type Stage, stageOf } from '../domain/lifecycle/stage.js';
import { STATUS_QUERY, URGENT } from '../domain/lifecycle/temporal-names.js';
import { type Journal, noted, summaryOf } from './engine/details.js';
import { isHistoryLong, showInSearch, STEP_OPTIONS } from './engine/temporal.js';
import { WakeUpSignal } from './engine/wake-up-signal.js';

/** What sets one kind of object apart. All of it is pure. */
export interface Lifecycle<Target, State extends Journal, Result> {
  stages: readonly Stage[];
  firstState: (nowMs: number) => State;
  /** Set if the first phase is only a guess, which is not shown until an activity has reported. */
  startsUnknown?: boolean;
  /** What the activity needs besides its target and the blockers that are shown. */
  inputOf?: (state: State) => object;
  isUrgent?: (state: State) => boolean;
  /** For a workflow that has other code running beside the loop. See `termination/command-order.ts`. */
  microtasksBetween?: (from: string | undefined, to: string) => number;
  /** Takes in an activity's result. `isSignalled` says that a signal came while the activity ran. */
  advance: (state: State, result: Result, nowMs: number, isSignalled: boolean) => Transition<State>;
  display: (target: Target, state: State) => Display;
}

type Transition<State> =
  | { next: 'discard-result' }
  | { next: 'reconcile' | 'end'; state: State }
  | { next: 'wait-while-blocked'; state: State; blocked: Blocked }
  | { next: 'sleep'; state: State; sleepMs: number; summary: string };

/** `details` is the Markdown of the Temporal UI. The rest goes into search attributes. */
interface Display {
  details: string;
  phase: string;
  node?: string;
  instance?: string;
}

export interface LifecycleInput<Target, State> {
  target: Target;
  /** Set when a run continues as new. */
  carried?: State;
}

const activities = proxyActivities<Record<string, (input: object) => Promise<unknown>>>(STEP_OPTIONS);

export class LifecycleRun<Target, State extends Journal, Result> {
  state: State;
  readonly wakeUp = new WakeUpSignal();
  /** For a workflow that has a child running beside the loop. */
  beside?: { input: () => object; onResult: (result: Result) => void; mayContinueAsNew: () => boolean };
  private readonly target: Target;

  constructor(
    private readonly lifecycle: Lifecycle<Target, State, Result>,
    { target, carried }: LifecycleInput<Target, State>,
  ) {
    this.target = target;
    this.state = carried ?? lifecycle.firstState(Date.now());
    setHandler(defineQuery(STATUS_QUERY), () => this.state);
    if (!lifecycle.startsUnknown) this.show(this.state);
  }

  /** Resolves to the last state, once the object is gone or is no longer Mortise's. */
  async untilEnded(): Promise<State> {
    const { lifecycle, wakeUp } = this;
    for (let previous: string | undefined; ;) {
      const { phase } = this.state;
      for (let turns = lifecycle.microtasksBetween?.(previous, phase) ?? 0; turns > 0; turns--)
        await Promise.resolve();
      previous = phase;

      if (isHistoryLong() && this.beside?.mayContinueAsNew() !== false)
        await continueAsNew({ target: this.target, carried: this.state });
      const result = await wakeUp.reconcile(() => this.runStage());
      if (result === undefined) continue;

      const transition = lifecycle.advance(this.state, result, Date.now(), wakeUp.isPending);
      if (transition.next === 'discard-result') continue;
      this.show(transition.state);
      if (transition.next !== 'end') this.beside?.onResult(result);
      if (transition.next === 'end') return this.state;
      if (transition.next === 'sleep') await wakeUp.sleep(transition.sleepMs, transition.summary);
      if (transition.next === 'wait-while-blocked')
        await wakeUp.waitWhileBlocked(transition.blocked, summaryOf(this.state, lifecycle.stages));
    }
  }

  show(state: State): void {
    this.state = state;
    const { details, phase, ...names } = this.lifecycle.display(this.target, state);
    setCurrentDetails(details);
    showInSearch(phase, state, names);
  }

  private runStage(): Promise<Result> {
    const { lifecycle, target, state } = this;
    const input = {
      target,
      shown: state.blockers.first,
      ...lifecycle.inputOf?.(state),
      ...this.beside?.input(),
    };
    const options = {
      summary: summaryOf(state, lifecycle.stages),
      priority: lifecycle.isUrgent?.(state) ? URGENT : undefined,
    };
    const { activity } = stageOf(lifecycle.stages, state.phase);
    return activities[activity]?.executeWithOptions(options, [input]) as Promise<Result>;
  }
}

/** Shows the blockers, and stays in the current phase until they may have cleared. */
export function whileBlocked<S extends Journal>(state: S, blocked: Blocked, nowMs: number): Transition<S> {
  return { next: 'wait-while-blocked', state: noted(state, state.phase, nowMs, blocked.blockers), blocked };
}

/** A later release's activity may give a result that we do not know. The run fails, and starts again from its object. */
export function unknownResult(result: never): never {
  throw new Error(`This worker does not know the result ${JSON.stringify(result).slice(0, 200)}.`);
}
