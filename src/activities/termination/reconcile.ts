// The loop that all steps of a termination share: plan, act, and wait for the next change.
import { AwsError } from '../../clients/aws/call.js';
import { KubeUnavailable } from '../../clients/kubernetes/errors.js';
import { recordProgress } from '../../clients/kubernetes/nodes.js';
import { metrics, secondsSince } from '../../clients/metrics.js';
import type { HookWorkflow } from '../../domain/annotations/hook-run.js';
import { blockerKey, dated, isPolled, reportAtMs } from '../../domain/blockers/blocker.js';
import { hookWorkflowOf } from '../../domain/hooks/payload.js';
import { overridesOf } from '../../domain/overrides/overrides.js';
import { sample } from '../../domain/primitives/text.js';
import { earliest, SECOND_MS } from '../../domain/primitives/time.js';
import type { StepResult, Waiting } from '../../domain/temporal/step.js';
import {
  assess,
  type Assessment,
  assessStage,
  drainContextOf,
  idlePhases,
} from '../../domain/termination/assessment/assess.js';
import { openRecord } from '../../domain/termination/assessment/trigger.js';
import type { Facts } from '../../domain/termination/facts.js';
import { hasOpenHook } from '../../domain/termination/group.js';
import type { NodeAction, TerminationStage } from '../../domain/termination/stage.js';
import { type Phase, TERMINATION_STAGES } from '../../domain/termination/stages/index.js';
import {
  type DrainReport,
  merged,
  type TerminationReport,
  type TerminationRequest,
  type TerminationStepResult,
} from '../../domain/termination/step.js';
import { blockersOfFailure, CacheBehind } from '../shared/failures.js';
import { StandingBy } from '../shared/services.js';
import { blockedOn, failIfLocal } from '../shared/temporal.js';
import { reportToClaim } from './claim-conditions.js';
import { endWithoutNode, leaveToKarpenter } from './ending.js';
import { deadlineEvent } from './events.js';
import { interruptionOf } from './group.js';
import { countDrained } from './metrics.js';
import { NodeState, type StepScope } from './node-state.js';
import { leftNoInterfaces } from './remove-interfaces.js';
import { describeStatus, StatusWriter } from './status.js';

const CACHE_TIMEOUT_MS = 5 * SECOND_MS;
/** A step that ends within this time need not report separately that its blockers have cleared. */
const CLEARED_REPORT_DELAY_MS = SECOND_MS;

/** An action that is due this often in a row has no effect, whatever the API server answers. */
const MAX_REPEATS = 20;

/** `STEPS`, in `index.ts`, has one of these for each line of the workflow. */
export interface TerminationStep<Action extends NodeAction = never> {
  /** The pure function that says what the step still has to do. */
  stage: TerminationStage<Phase, Action>;
  /** A write that meets a conflict does nothing, and the step is planned again. */
  perform?(state: NodeState, action: Action, facts: Facts): Promise<void>;
  /** The step cannot be taken back, so every stage before it has to be done, whichever steps the workflow has run. */
  isIrreversible?: boolean;
}

/** Does what the step's stage calls for, until the step is done or blocked, or an earlier one is undone. */
export function reconcile(
  scope: StepScope,
  step: TerminationStep<NodeAction>,
  request: TerminationRequest,
  show: (text: string) => void,
): Promise<TerminationStepResult> {
  return new Reconciler(scope, step, request, show).run();
}

type Outcome = StepResult & Pick<TerminationReport, 'ending'>;

/** The step has nothing in its way that is worth reporting, and the workflow runs it again at once. */
const NOT_BLOCKED: Waiting = { status: 'waiting', blockers: sample([]) };

class Reconciler {
  private readonly state: NodeState;
  private readonly status: StatusWriter;
  private drain: DrainReport | undefined;
  private passStartedAtMs: number;
  private repeated = { type: '', times: 0 };

  constructor(
    private readonly scope: StepScope,
    private readonly step: TerminationStep<NodeAction>,
    private readonly request: TerminationRequest,
    private readonly show: (text: string) => void,
  ) {
    this.state = new NodeState(scope, step.stage);
    this.status = new StatusWriter(this.state);
    this.passStartedAtMs = this.state.nowMs;
  }

  async run(): Promise<TerminationStepResult> {
    const { scope, state, request } = this;
    const outcome = await this.untilOutcome()
      .catch((error: unknown) => this.recover(error))
      .finally(() => state.close());
    // The lookup of interfaces is skipped after a blocker, since a signal may then cancel this activity and lose its ending.
    const endsUnblocked = outcome.ending?.outcome === 'Terminated' && request.shown.length === 0;
    const hasLeftNone = endsUnblocked ? await leftNoInterfaces(scope.services, scope.target) : undefined;
    // The result of an activity that has been cancelled is dropped, and the next one counts instead.
    if (outcome.status !== 'waiting' && !scope.signal.aborted) {
      metrics.phaseDuration.observe({ phase: state.stage.phase }, secondsSince(request.phaseSinceMs));
      if (outcome.ending) metrics.finished.inc({ outcome: outcome.ending.outcome });
    }
    // The overrides are read again, since the last of them may be the cancellation or the release that ended the run.
    const record = merged(state.record, {
      overrides: state.node && [...state.node.overrides],
      hooks: state.node?.hooks?.runs,
    });
    return {
      ...outcome,
      drain: this.drain,
      record,
      interruption: interruptionOf(state.node),
      hookWorkflow: outcome.ending ? undefined : state.node ? this.hookWorkflow : 'unknown',
      leftNoInterfaces: hasLeftNone,
    };
  }

  private get hookWorkflow(): HookWorkflow | undefined {
    const { node } = this.state;
    const { target, policy } = this.scope;
    return node && hookWorkflowOf(target.cluster, node, node.hooks?.runs, policy.hooks);
  }

  /** The workflow has to hear of a lifecycle hook at once, since the hook's timeout is running. */
  private get hasNewHook(): boolean {
    return !this.request.keepsHook && this.state.node !== undefined && hasOpenHook(this.state.node);
  }

  /** The stages whose work has to hold for this step to go on. */
  private get earlierStages(): TerminationStage<Phase, NodeAction>[] {
    const own = TERMINATION_STAGES.findIndex(({ phase }) => phase === this.step.stage.phase);
    return TERMINATION_STAGES.filter(
      ({ phase }, index) => this.request.earlier.includes(phase) || (this.step.isIrreversible && index < own),
    );
  }

  private async untilOutcome(): Promise<Outcome> {
    const { scope, state, step, request, earlierStages } = this;
    await state.open();
    state.earlierBlockers = state.facts()?.node.blocked?.blockers ?? request.shown;
    const startedAtMs = state.nowMs;

    for (;;) {
      scope.signal.throwIfAborted();
      this.passStartedAtMs = state.nowMs;
      await this.awaitCurrentCache();
      const facts = state.facts();
      if (!facts) return endWithoutNode(state, request.phaseSinceMs);
      if (request.isFirstStep && state.record.trigger === undefined)
        state.record = openRecord(facts, state.nowMs);
      // While the watches that detect a running Karpenter are down, the node's owner is unknown.
      const unconfirmed = facts.owner.hasNodeClaim ? scope.services.cache.karpenter?.unconfirmed : undefined;
      if (unconfirmed) throw new StandingBy(unconfirmed);
      if (!state.isInCharge) return leaveToKarpenter(scope, facts.node);

      const context = drainContextOf(facts, state.nowMs);
      const isUndone = earlierStages.some(({ plan }) => plan(facts, context));
      const assessment = isUndone ? undefined : assessStage(step.stage, facts, context);
      this.note(facts, assessment ?? assess(facts, context.nowMs));
      if (!assessment) return { status: isUndone ? 'undone' : 'done', skips: idlePhases(facts, context) };
      if (this.hasNewHook) return NOT_BLOCKED;

      const { action, deadlineMs } = assessment;
      this.show(describeStatus(assessment));
      if (deadlineMs !== undefined) deadlineEvent(scope, deadlineMs);
      if (action) {
        await this.perform(action, facts);
        continue;
      }
      failIfLocal();
      this.repeated.times = 0;
      const outcome = await this.waitOrReport(facts, assessment, context.nowMs, context.nowMs - startedAtMs);
      if (outcome) return outcome;
    }
  }

  /** Keeps what the workflow shows of the node, and what it adds to the record. */
  private note({ node }: Facts, { deadlineMs, queued, notDrained }: Assessment): void {
    const { state } = this;
    state.record = merged(state.record, {
      overrides: overridesOf(node, deadlineMs),
      hooks: node.hooks?.runs,
    });
    this.drain = { deadlineMs, queued: sample(queued), notDrained: sample(notDrained, 20) };
  }

  private async perform(action: NodeAction, facts: Facts): Promise<void> {
    const { scope, state } = this;
    const { type, progress = {} } = action;
    this.repeated = { type, times: type === this.repeated.type ? this.repeated.times + 1 : 1 };
    // Waves of evictions are many by nature, and each pod's answer paces them. Hooks may be done one after another.
    if (type !== 'remove-pods' && type !== 'ask-hook' && this.repeated.times > MAX_REPEATS)
      throw new KubeUnavailable(
        `the step "${type}" was taken ${MAX_REPEATS} times with no effect: a mutating webhook undoes it, or a watch has fallen silent`,
      );

    if (type === 'record') {
      const written = await recordProgress(scope.services.api, facts.node, progress, scope.signal);
      if (written && progress.drainedAtMs) countDrained(facts);
      await state.wrote(written);
    } else await this.step.perform?.(state, action, facts);
    await reportToClaim(state);
  }

  /** Waits for the next change, unless a blocker has lasted long enough to be handed to the workflow. */
  private async waitOrReport(
    facts: Facts,
    assessment: Assessment,
    nowMs: number,
    elapsedMs: number,
  ): Promise<Outcome | undefined> {
    const { state, status } = this;
    const { shown } = this.request;
    const { blockers, wakeAtMs } = assessment;
    state.earlierBlockers = blockers;
    const lead = blockers.find((blocker) => nowMs >= reportAtMs(blocker));
    if (!lead) {
      await status.moving(facts, assessment);
      const hasCleared =
        shown.length > 0 && !blockers.some((blocker) => shown.map(blockerKey).includes(blockerKey(blocker)));
      if (hasCleared && elapsedMs >= CLEARED_REPORT_DELAY_MS) return NOT_BLOCKED;
    } else if (!state.instanceIsFresh) {
      state.refreshInstance(); // The instance's death may be why we were woken.
    } else if (!state.joining && blockers.some(({ kind }) => kind === 'ReplacementUnschedulable')) {
      await state.findJoining();
      return undefined;
    } else if (!assessment.unsettled) {
      const write = await status.blocked(facts, assessment, lead);
      if (write.outcome === 'node-gone') return undefined;
      // With no record on the Node nothing would wake the workflow. The failure is a blocker that is polled.
      const all =
        write.outcome === 'failed' ? [...blockers, ...dated([write.finding], shown, nowMs)] : blockers;
      // A retry would lose the names of the pods that were removed, so those are always reported.
      const hasRemoved = [state.record.evicted, state.record.deleted].some((pods) => pods?.length);
      // Nor would it tell the workflow which child to run.
      const hasOtherChild = this.hookWorkflow?.workflowId !== this.request.hookWorkflowId;
      return blockedOn(
        all,
        hasRemoved || hasOtherChild ? [] : shown,
        wakeAtMs,
        write.outcome === 'failed' || all.some(isPolled),
      );
    }
    await state.nextChange(earliest(wakeAtMs, ...blockers.map(reportAtMs).filter((atMs) => atMs > nowMs)));
    return undefined;
  }

  private async recover(error: unknown): Promise<Outcome> {
    const { scope, request } = this;
    // With its Node gone, nothing is waiting for this run.
    if (!this.state.node && error instanceof AwsError) throw error;
    const subject = `node/${scope.target.node.name}`;
    const blockers = blockersOfFailure(error, {
      subject,
      shown: request.shown,
      startedAtMs: this.passStartedAtMs,
      signal: scope.signal,
    });
    if (!(error instanceof StandingBy)) await this.status.obstructed(blockers);
    return blockedOn(blockers, this.hasNewHook ? [] : request.shown);
  }

  private async awaitCurrentCache(): Promise<void> {
    const { cache } = this.scope.services;
    const giveUpAtMs = this.state.nowMs + CACHE_TIMEOUT_MS;
    while (cache.problem !== undefined) {
      if (this.state.nowMs >= giveUpAtMs) throw new CacheBehind(cache.problem);
      await this.state.nextChange();
    }
  }
}
