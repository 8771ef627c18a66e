import { AwsError } from '../../clients/aws/call.js';
import { KubeUnavailable } from '../../clients/kubernetes/errors.js';
import { metrics, secondsSince } from '../../clients/metrics.js';
import { leftCordonedBy } from '../../domain/explain/other-drains.js';
import { hookWorkflowOf } from '../../domain/hooks/payload.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { blockerKey, dated, isPolled, reportAtMs } from '../../domain/lifecycle/blocker.js';
import { stageOf } from '../../domain/lifecycle/stage.js';
import { overridesOf } from '../../domain/overrides/overrides.js';
import { NOT_OWN_MODE } from '../../domain/ownership/standby.js';
import { oneLine, sample } from '../../domain/primitives/text.js';
import { earliest, SECOND_MS } from '../../domain/primitives/time.js';
import { assess, type Assessment } from '../../domain/termination/assess.js';
import type { Facts } from '../../domain/termination/facts.js';
import { hasOpenHook } from '../../domain/termination/group.js';
import type { NodeAction, TerminationStage } from '../../domain/termination/stage.js';
import { awaitTerminated } from '../../domain/termination/stages/await-terminated.js';
import { type Phase, TERMINATION_STAGES } from '../../domain/termination/stages/index.js';
import { removeFinalizer } from '../../domain/termination/stages/remove-finalizer.js';
import {
  type DrainReport,
  endingWithoutNode,
  merged,
  type StepOutcome,
  type StepResult,
  type TerminationInput,
} from '../../domain/termination/step.js';
import { openRecord } from '../../domain/termination/trigger.js';
import { blockersOfFailure, CacheBehind } from '../failures.js';
import { StandingBy } from '../services.js';
import { blockedOn, isRetry } from '../temporal.js';
import { deadlineEvent, nodeEvent } from './events.js';
import { interruptionOf } from './group.js';
import { NodeState, type StepScope } from './node-state.js';
import { nodeOperations } from './operations.js';
import { leftNoInterfaces } from './remove-interfaces.js';
import { describeStatus, StatusWriter } from './status.js';

const CACHE_TIMEOUT_MS = 5 * SECOND_MS;
/** A step that ends within this time need not report separately that its blockers have cleared. */
const CLEARED_REPORT_DELAY_MS = SECOND_MS;

/** An action that is due this often in a row has no effect, whatever the API server answers. */
const MAX_REPEATS = 20;

/** One run of a stage's activity. It does what the assessment says, until the node leaves the stage or is blocked. */
export class Step {
  private readonly state: NodeState;
  private readonly status: StatusWriter;
  private readonly entered: NonNullable<StepResult['entered']> = [];
  private drain: DrainReport | undefined;
  private passStartedAtMs = Date.now();
  private repeated = { type: '', times: 0 };

  constructor(
    private readonly scope: StepScope,
    stage: TerminationStage<Phase>,
    private readonly input: TerminationInput,
    private readonly show: (text: string) => void,
  ) {
    this.state = new NodeState(scope, stage);
    this.status = new StatusWriter(this.state);
  }

  async run(): Promise<StepResult> {
    const { state, entered } = this;
    const outcome = await this.reconcile()
      .catch((error: unknown) => this.recover(error))
      .finally(() => state.close());
    if (outcome.status === 'ended') metrics.finished.inc({ outcome: outcome.ending.outcome });
    if (outcome.status === 'ended' || (outcome.status === 'moved' && outcome.phase !== this.phase))
      this.timeStage();
    // A cancellation or a release is on the Node only once it no longer asks for termination.
    const record = merged(state.record, {
      overrides: state.node && [...state.node.overrides],
      hooks: state.node?.hooks?.runs,
    });
    return {
      ...outcome,
      entered,
      drain: this.drain,
      record,
      interruption: interruptionOf(state.node),
      hookWorkflow: this.hookWorkflow,
      leftNoInterfaces: await this.lookForInterfaces(outcome),
    };
  }

  /** After a blocker, a signal may cancel this activity, so it has to report its ending without delay. */
  private async lookForInterfaces(outcome: StepOutcome): Promise<boolean | undefined> {
    const isTerminated = outcome.status === 'ended' && outcome.ending.outcome === 'Terminated';
    if (!isTerminated || this.input.shown.length > 0) return undefined;
    return leftNoInterfaces(this.scope.services, this.scope.target);
  }

  private get hookWorkflow(): StepResult['hookWorkflow'] {
    const { node } = this.state;
    const { target, policy } = this.scope;
    return node && (hookWorkflowOf(target.cluster, node, node.hooks?.runs, policy.hooks) ?? null);
  }

  private get phase(): Phase {
    return this.state.stage.phase;
  }

  private get phaseSinceMs(): number {
    return this.entered.at(-1)?.atMs ?? this.input.phaseSinceMs;
  }

  /** The workflow has to hear of a lifecycle hook at once, since the hook's timeout is running. */
  private get hasNewHook(): boolean {
    return !this.input.keepsHook && this.state.node !== undefined && hasOpenHook(this.state.node);
  }

  private async reconcile(): Promise<StepOutcome> {
    const { scope, state, input } = this;
    await state.open();
    state.earlierBlockers = state.facts()?.node.blocked?.blockers ?? input.shown;
    const startedAtMs = Date.now();

    for (;;) {
      scope.signal.throwIfAborted();
      this.passStartedAtMs = Date.now();
      await this.awaitCurrentCache();
      const facts = state.facts();
      if (!facts) return this.finishWithoutNode();
      if (input.isFirstLook && state.record.trigger === undefined)
        state.record = openRecord(facts, Date.now());
      // While a watch of Karpenter's signs is broken, whose node this is cannot be told.
      const doubt = facts.owner.hasNodeClaim ? scope.services.cache.karpenter?.doubt : undefined;
      if (doubt) throw new StandingBy(doubt);
      if (!state.isInCharge) return this.leaveToKarpenter(facts.node);

      const nowMs = Date.now();
      const assessment = assess(facts, nowMs);
      const { phase, action, deadlineMs } = assessment;
      state.record = merged(state.record, {
        overrides: overridesOf(facts.node, deadlineMs),
        hooks: facts.node.hooks?.runs,
      });
      this.drain = {
        deadlineMs,
        queued: sample(assessment.queued),
        notDrained: sample(assessment.notDrained, 20),
      };

      // Any waiting is left to the stage's own activity, so that the workflow shows it under the right phase.
      if (this.hasNewHook || (!action && this.entered.length > 0)) return { status: 'moved', phase };
      if (phase !== this.phase) {
        if (action && (await this.carryOnInto(stageOf(TERMINATION_STAGES, phase)))) continue;
        return { status: 'moved', phase };
      }

      this.show(describeStatus(assessment));
      if (deadlineMs !== undefined) deadlineEvent(scope, deadlineMs);
      if (action) {
        this.countRepeats(action);
        await action.perform(nodeOperations(state, facts));
      } else {
        this.repeated.times = 0;
        const outcome = await this.waitOrReport(facts, assessment, nowMs, nowMs - startedAtMs);
        if (outcome) return outcome;
      }
    }
  }

  /** Waves of evictions are many by nature, and each pod's answer paces them. Hooks may be done one after another. */
  private countRepeats({ type }: NodeAction): void {
    this.repeated = { type, times: type === this.repeated.type ? this.repeated.times + 1 : 1 };
    if (type !== 'remove-pods' && type !== 'ask-hook' && this.repeated.times > MAX_REPEATS)
      throw new KubeUnavailable(
        `the step "${type}" was taken ${MAX_REPEATS} times with no effect: a mutating webhook undoes it, or a watch has fallen silent`,
      );
  }

  /** An activity costs Temporal more than a brief stage takes. After any trouble, each stage gets its own. */
  private async carryOnInto(stage: TerminationStage<Phase>): Promise<boolean> {
    const hasBeenThere = this.entered.some(({ phase }) => phase === stage.phase);
    const hasHadTrouble = isRetry() || this.input.shown.length > 0 || !('inCluster' in this.state.instance);
    if (!stage.isBrief || hasBeenThere || hasHadTrouble) return false;
    this.timeStage();
    this.entered.push({ phase: stage.phase, atMs: Date.now() });
    await this.state.enter(stage);
    return true;
  }

  /** Waits for the next change, unless a blocker has lasted long enough to be handed to the workflow. */
  private async waitOrReport(
    facts: Facts,
    assessment: Assessment,
    nowMs: number,
    elapsedMs: number,
  ): Promise<StepOutcome | undefined> {
    const { state, status } = this;
    const { shown } = this.input;
    const { blockers, wakeAtMs } = assessment;
    state.earlierBlockers = blockers;
    const lead = blockers.find((blocker) => nowMs >= reportAtMs(blocker));
    if (!lead) {
      await status.moving(facts, assessment);
      const hasCleared =
        shown.length > 0 && !blockers.some((blocker) => shown.map(blockerKey).includes(blockerKey(blocker)));
      if (hasCleared && elapsedMs >= CLEARED_REPORT_DELAY_MS) return { status: 'moved', phase: this.phase };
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
      const hasOtherChild = this.hookWorkflow?.workflowId !== this.input.hookWorkflowId;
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

  private async recover(error: unknown): Promise<StepOutcome> {
    const { scope, input } = this;
    // The stage's own activity tries again, and what this one has recorded is kept, even if the worker is stopping.
    if (this.entered.length > 0) return { status: 'moved', phase: this.phase };

    // With its Node gone, nothing is waiting for this run.
    if (!this.state.node && error instanceof AwsError) throw error;
    const subject = `node/${scope.target.node.name}`;
    const blockers = blockersOfFailure(error, {
      subject,
      shown: input.shown,
      startedAtMs: this.passStartedAtMs,
      signal: scope.signal,
    });
    if (!(error instanceof StandingBy)) await this.status.obstructed(blockers);
    return blockedOn(blockers, this.hasNewHook ? [] : input.shown);
  }

  private async awaitCurrentCache(): Promise<void> {
    const { cache } = this.scope.services;
    const giveUpAtMs = Date.now() + CACHE_TIMEOUT_MS;
    while (cache.problem !== undefined) {
      if (Date.now() >= giveUpAtMs) throw new CacheBehind(cache.problem);
      await this.state.nextChange();
    }
  }

  /** This writes nothing, because the Node is Karpenter's again, for a while or for good. */
  private leaveToKarpenter({ progress }: Node): StepOutcome {
    if (progress.committedAtMs !== undefined) {
      const message = 'The node is drained and its NodeClaim deleted. Karpenter does the rest.';
      return { status: 'ended', ending: { outcome: 'HandedOver', message } };
    }
    const reason = this.scope.services.cache.karpenter?.standbyReason;
    if (reason) throw new StandingBy(reason);
    return { status: 'ended', ending: { outcome: 'Released', message: NOT_OWN_MODE } };
  }

  private async finishWithoutNode(): Promise<StepOutcome> {
    const { scope, state, phase } = this;
    const { node } = state;
    if (node && node.deletedAtMs === undefined && !node.released) {
      const drain = leftCordonedBy(node);
      const message = drain
        ? `Rollout ${oneLine(drain.rollout)} drained the node and left it cordoned.`
        : 'The retirement was cancelled, and the node stays.';
      return { status: 'ended', ending: { outcome: 'Cancelled', message } };
    }
    if (!state.instanceIsFresh && state.instance.state !== 'terminated') await state.rereadInstance();
    // An earlier attempt may have carried on and removed the finalizer, and only EC2 can tell that from a release.
    if (
      state.instance.state === 'unreadable' &&
      isRetry() &&
      this.input.shown.length === 0 &&
      state.stage !== removeFinalizer
    )
      throw new AwsError(state.instance.failure);
    const otherNode = scope.services.cache
      .nodesOn(scope.target.instance.id)
      .find(({ uid }) => uid !== scope.target.node.uid);
    for (;;) {
      const ending = endingWithoutNode(
        scope.target,
        state.instance,
        { phase, sinceMs: this.phaseSinceMs, otherNode },
        Date.now(),
      );
      if (ending?.outcome === 'Released' && !otherNode)
        nodeEvent(scope, 'Warning', 'Released', ending.message);
      if (ending) return { status: 'ended', ending };
      if (state.stage !== awaitTerminated) return { status: 'moved', phase: awaitTerminated.phase };
      await state.nextChange();
    }
  }

  private timeStage(): void {
    metrics.phaseDuration.observe({ phase: this.phase }, secondsSince(this.phaseSinceMs));
  }
}
