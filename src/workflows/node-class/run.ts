import { continueAsNew, proxyActivities, setCurrentDetails } from '@temporalio/workflow';
import type { NodeClassActivities } from '../../activities/node-class/index.js';
import type { ClassStepResult, ClassTarget } from '../../domain/node-class/step.js';
import { markdownCode, markdownText } from '../../domain/text.js';
import { Doorbell } from '../doorbell.js';
import {
  blockersSection,
  type Journal,
  noted,
  openJournal,
  report,
  section,
  summaryOf,
  timelineSection,
} from '../journal.js';
import { isHistoryLong, STEP_OPTIONS } from '../limits.js';
import { answerStatus } from '../messages.js';
import { showInSearch } from '../search-attributes.js';

const SUMMARIES = {
  Resolving: 'Resolving AMIs, subnets, security groups and the instance profile',
  Ready: 'Refreshing a Ready class',
  NotReady: 'Refreshing a class that is not Ready',
  AwaitingNodeClaims: "Waiting for the class's NodeClaims to go",
  DeletingResources: 'Deleting launch templates and instance profiles',
  Releasing: 'Removing the finalizer',
  Deleted: 'The class and all that it owned are gone',
  Released: 'Mortise no longer manages the class',
};
type ClassPhase = keyof typeof SUMMARIES;

const STEP_OF: Partial<Record<ClassPhase, ClassPhase>> = { Ready: 'Resolving', NotReady: 'Resolving' };

export interface NodeClassState extends Journal<ClassPhase> {
  notes: string[];
  failures: number;
}

export interface ManageNodeClassInput {
  target: ClassTarget;
  /** Set when a run continues as new. */
  carried?: NodeClassState;
}

export interface NodeClassResult extends Pick<NodeClassState, 'notes' | 'timeline'> {
  outcome: 'Deleted' | 'Released';
}

const activities = proxyActivities<NodeClassActivities>(STEP_OPTIONS);

/** Runs the steps of one class: sleeps between refreshes and while blocked, and keeps the UI up to date. */
export class NodeClassRun {
  private readonly doorbell = new Doorbell();
  private readonly target: ClassTarget;
  private state: NodeClassState;
  /** A run that was continued passes over the steps that it had finished. */
  private resumeAt: ClassPhase | undefined;
  private released = false;

  constructor({ target, carried }: ManageNodeClassInput) {
    this.target = target;
    this.state = carried ?? { ...openJournal('Resolving', Date.now()), notes: [], failures: 0 };
    this.resumeAt = STEP_OF[this.state.phase] ?? this.state.phase;
    answerStatus(() => this.state);
  }

  async step(phase: ClassPhase, activity: keyof NodeClassActivities): Promise<void> {
    if (this.released || (this.resumeAt && this.resumeAt !== phase)) return;
    this.enter(this.resumeAt ? this.state : noted({ ...this.state, notes: [] }, phase, Date.now()));
    this.resumeAt = undefined;

    for (;;) {
      if (isHistoryLong()) await continueAsNew({ target: this.target, carried: this.state });
      const input = { target: this.target, shown: this.state.blockers.first, failures: this.state.failures };
      const result = await this.doorbell.look(() =>
        activities[activity].executeWithOptions({ summary: this.summary }, [input]),
      );
      if (result?.status === 'done') return;
      if (result?.status === 'ended') {
        // A retry of the last step finds the class gone by our own hand.
        this.released = !(phase === 'Releasing' && result.finalizerIsOff);
        this.state = { ...this.state, notes: this.released ? [result.message] : [] };
        return;
      }
      if (result) await this.rest(result);
    }
  }

  finish(): NodeClassResult {
    const outcome = this.released ? 'Released' : 'Deleted';
    this.enter(noted(this.state, outcome, Date.now()));
    return { outcome, notes: this.state.notes, timeline: this.state.timeline };
  }

  private async rest(result: ClassStepResult & { status: 'refreshed' | 'blocked' }): Promise<void> {
    if (result.status === 'blocked') {
      this.enter(noted(this.state, this.state.phase, Date.now(), result.blockers));
      return this.doorbell.sitOut(result, this.summary);
    }
    const { ready, notes, failed, sleepMs } = result;
    const failures = failed ? this.state.failures + 1 : 0;
    this.enter(noted({ ...this.state, notes, failures }, ready ? 'Ready' : 'NotReady', Date.now()));
    return this.doorbell.sleep(sleepMs, 'Until the next refresh');
  }

  private get summary(): string {
    return summaryOf(this.state, SUMMARIES);
  }

  private enter(state: NodeClassState): void {
    this.state = state;
    setCurrentDetails(
      report(
        `### ${state.phase}: EC2NodeClass ${markdownCode(this.target.nodeClass.name)}`,
        blockersSection(state),
        section(
          'Notes',
          state.notes.map((note) => `- ${markdownText(note)}`),
        ),
        timelineSection(state),
      ),
    );
    showInSearch(state.phase, state);
  }
}
