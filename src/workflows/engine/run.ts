// The engine of every workflow that is a sequence of steps: run a step until it is done, show what blocks it, and sleep in between.
import {
  CancellationScope,
  continueAsNew,
  defineQuery,
  setCurrentDetails,
  setHandler,
} from '@temporalio/workflow';
import type { Blocker } from '../../domain/blockers/blocker.js';
import type { Sample } from '../../domain/primitives/text.js';
import { type Journal, noted } from '../../domain/temporal/journal.js';
import { STATUS_QUERY, URGENT } from '../../domain/temporal/names.js';
import type { Done, StepRequest, StepResult, Waiting } from '../../domain/temporal/step.js';
import { summaryOf } from './details.js';
import type { HookChild } from './hook-child.js';
import type { Step } from './steps.js';
import { isHistoryLong, recordRevision, showInSearch } from './temporal.js';
import { WakeUpSignal } from './wake-up-signal.js';

export interface RunInput<Target, State = Journal> {
  target: Target;
  /** Set when a run continues as new. */
  carried?: State;
}

/** What sets one workflow's runs apart, other than their steps. */
export interface Definition<Target, State, Extra = object, Report = object> {
  /** The summary of each phase, in the order of the steps. */
  phases: Readonly<Record<string, string>>;
  firstState: (nowMs: number) => State;
  /** A run passes over the steps that come before the phase that it starts in. Without this it takes them all. */
  resumes?: boolean;
  /** What a step is told besides its target. `earlier` has the phases of the steps that the workflow put before it. */
  requestOf?: (state: State, earlier: string[]) => Extra;
  /** Takes in what a step reports besides its status. */
  withReport?: (state: State, report: Report & StepResult) => State;
  isUrgent?: (state: State) => boolean;
  display: (target: Target, state: State) => Display;
}

/** `details` is the Markdown of the Temporal UI. The rest goes into search attributes. */
interface Display {
  details: string;
  phase?: string;
  node?: string;
  instance?: string;
}

/** The result of a step that is no longer waiting. */
type Outcome<Result> = Exclude<Result, { status: 'waiting' }>;

const STATUSES = ['done', 'undone', 'stopped', 'waiting'];

/** Leaves the block of `inOrder`, which catches it. */
class BlockExit extends Error {}

/** Every step reads where it stands from Kubernetes or AWS, so a run may begin again from the top at any time. */
export class Run<Target, State extends Journal = Journal, Extra = object, Report = object> {
  state: State;
  readonly wakeUp = new WakeUpSignal();
  /** A run does not continue as new by itself while this says no. */
  canContinueAsNew = (): boolean => this.hookChild?.canBeRestarted ?? true;
  /** Set for a workflow whose steps may wait for a hook's workflow. */
  hookChild?: HookChild;
  private readonly target: Target;
  private earlier: string[] = [];
  private skips: readonly string[] = [];
  private last?: Report & StepResult;
  private isResuming: boolean;

  constructor(
    { target, carried }: RunInput<Target, State>,
    private readonly definition: Definition<Target, State, Extra, Report>,
  ) {
    this.target = target;
    this.state = carried ?? definition.firstState(Date.now());
    const phases = Object.keys(definition.phases);
    this.isResuming = definition.resumes === true && phases.includes(this.state.phase);
    if (this.isResuming) this.skips = phases.slice(0, phases.indexOf(this.state.phase));
    setHandler(defineQuery(STATUS_QUERY), () => this.state);
    recordRevision();
  }

  /** Runs the block's steps until one is stopped, or all are done, and resolves to that result. An undone step restarts the block. */
  async inOrder(block: () => Promise<void>): Promise<(Report & StepResult) | undefined> {
    for (;;) {
      this.earlier = [];
      try {
        await block();
      } catch (error) {
        if (!(error instanceof BlockExit)) throw error;
      }
      if (this.last?.status !== 'undone') return this.last;
      await this.continueAsNewIfLong();
    }
  }

  /** One line of `inOrder`. It returns only if the step is done, or has nothing to do. */
  async step<Result extends Report & StepResult>(
    phase: string,
    step: Step<StepRequest<Target> & Extra, Result>,
  ): Promise<Partial<Extract<Result, Done>>> {
    const outcome = this.skips.includes(phase) ? undefined : await this.outcomeOf(phase, step);
    if (outcome && outcome.status !== 'done') throw new BlockExit();
    if (!this.earlier.includes(phase)) this.earlier.push(phase);
    return (outcome ?? {}) as Partial<Extract<Result, Done>>;
  }

  /** Runs one step until it is no longer waiting. Without a phase, nothing is shown until the step has named one. */
  async outcomeOf<Result extends Report & StepResult, More extends object = object>(
    phase: string | undefined,
    { activity, local }: Step<StepRequest<Target> & Extra & More, Result>,
    more: () => More = () => ({}) as More,
  ): Promise<Outcome<Result>> {
    const isSamePhase = this.isResuming || phase === this.state.phase;
    if (phase && !isSamePhase) this.state = noted(this.state, phase, Date.now());
    this.isResuming = false;
    const request = (): StepRequest<Target> & Extra & More => ({ ...this.request, ...more() });
    const runActivity = (): Promise<Result> => {
      if (phase) this.show();
      const priority = this.definition.isUrgent?.(this.state) ? URGENT : undefined;
      return activity.executeWithOptions({ summary: this.summary, priority }, [request()]);
    };

    for (let isPolling = false; ;) {
      this.wakeUp.isPending = false;
      let result: Result | undefined =
        local && !isPolling
          ? await unlessFailed(local.executeWithOptions({ summary: this.summary }, [request()]))
          : undefined;
      // An activity that is between two retries watches nothing, so a signal has to cancel it.
      result ??= await (isPolling ? this.wakeUp.cancelling(runActivity) : runActivity());
      if (result === undefined) {
        await this.continueAsNewIfLong();
        continue;
      }

      this.takeIn(result);
      // Temporal drops a request to cancel another workflow if this one ends first.
      if (this.hookChild?.cancellation) await this.hookChild.cancellation;
      if (result.status !== 'waiting') return result as Outcome<Result>;
      isPolling = result.isPolled === true;
      await this.wait(result);
      await this.continueAsNewIfLong();
    }
  }

  continueAsNew(): Promise<never> {
    return continueAsNew({ target: this.target, carried: this.state });
  }

  /** Enters a phase that is no step's, such as the outcome of the run. */
  enter(phase: string, blockers?: Sample<Blocker>): void {
    this.show(noted(this.state, phase, Date.now(), blockers));
  }

  show(change?: Partial<State>): void {
    const state = (this.state = { ...this.state, ...change });
    const { details, phase = state.phase, ...names } = this.definition.display(this.target, state);
    setCurrentDetails(details);
    showInSearch(phase, state, names);
  }

  private get request(): StepRequest<Target> & Extra {
    const { target, state, hookChild, definition, earlier } = this;
    const extra = definition.requestOf?.(state, earlier) as Extra;
    const { phase, blockers } = state;
    return { target, phase, shown: blockers.first, hookWorkflowId: hookChild?.workflowId, ...extra };
  }

  private get summary(): string {
    return summaryOf(this.state, this.definition.phases);
  }

  private takeIn(result: Report & StepResult): void {
    // Another release's activity may answer in words that we do not know. The run fails, and starts again from its object.
    if (!STATUSES.includes(result.status))
      throw new Error(`This worker does not know the result ${JSON.stringify(result).slice(0, 200)}.`);
    this.last = result;
    this.skips = ('skips' in result ? result.skips : undefined) ?? [];
    this.state = this.definition.withReport?.(this.state, result) ?? this.state;
    if (result.hookWorkflow !== 'unknown') this.hookChild?.want(result.hookWorkflow);
  }

  private async wait({ phase, blockers, sleepMs = 0, wakeAtMs, sleepSummary }: Waiting): Promise<void> {
    this.enter(phase ?? this.state.phase, blockers);
    const untilDueMs = Math.max(1, (wakeAtMs ?? Infinity) - Date.now());
    await this.wakeUp.sleep(Math.min(sleepMs, untilDueMs), sleepSummary ?? this.summary);
  }

  private async continueAsNewIfLong(): Promise<void> {
    if (isHistoryLong() && this.canContinueAsNew()) await this.continueAsNew();
  }
}

/** Resolves to undefined if the step has failed, or needs more time than a local activity has. */
async function unlessFailed<Result>(local: Promise<Result>): Promise<Result | undefined> {
  try {
    return await local;
  } catch (error) {
    if (CancellationScope.current().consideredCancelled) throw error;
    return undefined;
  }
}
