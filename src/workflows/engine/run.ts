// What `rollOutNodes`, `replaceNode` and `tearDownCluster` share: running a step until it answers, and showing where they stand.
import {
  type ActivityFunctionWithOptions,
  CancellationScope,
  continueAsNew,
  defineQuery,
  setCurrentDetails,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { Blocker } from '../../domain/lifecycle/blocker.js';
import { STATUS_QUERY, workflowUrl } from '../../domain/lifecycle/temporal-names.js';
import { markdownText, type Sample } from '../../domain/primitives/text.js';
import type { StepAnswer, StepRequest, Waiting } from '../../domain/rollout/step.js';
import {
  blockersSection,
  type Journal,
  noted,
  openJournal,
  report,
  summaryOf,
  timelineSection,
} from './details.js';
import type { HookChild } from './hook-child.js';
import { isHistoryLong, showInSearch } from './temporal.js';
import { WakeUpSignal } from './wake-up-signal.js';

export interface OperationInput<Target> {
  target: Target;
  /** Set when a run continues as new. */
  carried?: Journal;
}

interface Appearance {
  /** The summary of each phase. */
  phases: Readonly<Record<string, string>>;
  firstPhase: string;
  title: string;
  /** Paragraphs of Markdown below the blockers. */
  more: () => (string | false | undefined)[];
}

type Activity<Request, Value> = ActivityFunctionWithOptions<(request: Request) => Promise<StepAnswer<Value>>>;

/** A step that has ended, in one way or the other. */
export type Outcome<Value = object> = Exclude<StepAnswer<Value>, Waiting>;

/** Every step reads where it stands from Kubernetes or AWS, so a run may begin again from the top at any time. */
export class Operation<Target> {
  readonly wakeUp = new WakeUpSignal();
  journal: Journal;
  /** A run does not continue as new by itself while this says no. */
  canContinueAsNew = (): boolean => true;
  /** Set for an operation whose steps may wait for a hook's workflow. */
  hookChild?: HookChild;
  private readonly target: Target;

  constructor(
    { target, carried }: OperationInput<Target>,
    private readonly appearance: Appearance,
  ) {
    this.target = target;
    this.journal = carried ?? openJournal(appearance.firstPhase, Date.now());
    setHandler(defineQuery(STATUS_QUERY), () => this.journal);
  }

  /** Runs an activity until it is done or stopped. In between it shows the blockers, and sleeps if it is told to. */
  async step<More extends object, Value>(
    phase: string,
    activity: Activity<StepRequest<Target> & More, Value>,
    more: () => More = () => ({}) as More,
  ): Promise<Outcome<Value>> {
    this.show(phase, phase === this.journal.phase ? this.journal.blockers : undefined);
    for (;;) {
      const request = {
        target: this.target,
        phase,
        shown: this.journal.blockers.first,
        hookWorkflowId: this.hookChild?.workflowId,
        ...more(),
      };
      this.wakeUp.isPending = false;
      const answer = await activity.executeWithOptions({ summary: this.summary }, [request]);
      this.hookChild?.want(answer.status === 'waiting' ? answer.hookWorkflow : undefined);
      if (answer.status !== 'waiting') return answer as Outcome<Value>;

      this.show(phase, answer.blockers);
      await this.wakeUp.sleep(answer.sleepMs ?? 0, this.summary);
      if (isHistoryLong() && this.canContinueAsNew()) await this.continueAsNew();
    }
  }

  continueAsNew(): Promise<never> {
    return continueAsNew({ target: this.target, carried: this.journal });
  }

  show(
    phase = this.journal.phase,
    blockers?: Sample<Blocker>,
    summary = this.appearance.phases[phase],
  ): void {
    this.journal = noted(this.journal, phase, Date.now(), blockers);
    this.describe(summary);
    showInSearch(phase, this.journal);
  }

  /** Renews the details alone, which adds nothing to the history. */
  describe(summary = this.appearance.phases[this.journal.phase]): void {
    const { journal, appearance } = this;
    setCurrentDetails(
      report(
        `### ${journal.phase}: ${appearance.title}`,
        summary && markdownText(summary),
        blockersSection(journal),
        ...appearance.more(),
        timelineSection(journal),
      ),
    );
  }

  private get summary(): string {
    const stages = Object.entries(this.appearance.phases).map(([phase, summary]) => ({
      phase,
      summary,
      activity: '',
    }));
    return summaryOf(this.journal, stages);
  }
}

/** A link within the Temporal UI, wherever that is served. */
export function workflowLink(text: string, workflowId: string): string {
  return `[${markdownText(text)}](${workflowUrl('', workflowInfo().namespace, workflowId)})`;
}

/** Runs `work`, and cancels it if `other` settles first. It then resolves to undefined. */
export async function unlessOvertaken<T>(
  work: () => Promise<T>,
  other: () => Promise<unknown>,
): Promise<T | undefined> {
  const scope = new CancellationScope();
  try {
    return await scope.run(() => Promise.race([work(), other().then(() => undefined)]));
  } finally {
    scope.cancel();
  }
}
