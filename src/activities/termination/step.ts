import { isRefusal, KubeError } from '../../clients/kubernetes/errors.js';
import { metrics, secondsSince } from '../../clients/metrics.js';
import { blockerKey, dated, kubernetesFinding, reportAtMs } from '../../domain/blocker.js';
import { messageOf } from '../../domain/errors.js';
import { type Node, qualifiedName } from '../../domain/objects.js';
import { NOT_OWN_MODE, standbyFinding } from '../../domain/standby.js';
import { overridesOf } from '../../domain/steering.js';
import { assess, type Assessment, clockOf } from '../../domain/termination/assess.js';
import { hasOpenHook } from '../../domain/termination/group.js';
import { decidePod } from '../../domain/termination/pods.js';
import { MAX_RECORDED_PODS, merged, type TerminationRecord } from '../../domain/termination/record.js';
import { endingWithoutNode } from '../../domain/termination/shutdown.js';
import type { DrainReport, StepInput, StepOutcome, StepResult } from '../../domain/termination/step.js';
import { triggerOf } from '../../domain/termination/trigger.js';
import { sample } from '../../domain/text.js';
import { earliest, SECOND_MS } from '../../domain/time.js';
import { blockedOn, isRetry } from '../temporal.js';
import { perform } from './actions.js';
import { announce, announceDeadline } from './events.js';
import { interruptionOf } from './group.js';
import { NodeWatch, type StepScope } from './node-watch.js';
import { describeStatus, StatusWriter } from './status.js';

const VIEW_PATIENCE_MS = 5 * SECOND_MS;
/** A step that ends within this time need not report separately that its blockers have cleared. */
const CLEARED_REPORT_DELAY_MS = SECOND_MS;

class ViewBehind extends Error {}

/** Does what the assessment says until the node leaves this phase or is blocked in it. */
export async function runStep(
  scope: StepScope,
  input: StepInput,
  show: (text: string) => void,
): Promise<StepResult> {
  const watch = new NodeWatch(scope);
  try {
    await watch.open();
    watch.earlierBlockers = watch.facts()?.node.blocked?.blockers ?? input.shown;
    if (input.isFirstLook) watch.record = await firstImpressions(watch);
    const outcome = await pursue(watch, input, show);
    count(scope, outcome, input);
    return { ...outcome, record: recordOf(watch), interruption: interruptionOf(watch.node) };
  } catch (error) {
    // One failure is left to an ordinary retry.
    const isFailure = error instanceof ViewBehind || error instanceof KubeError;
    if (!isRefusal(error) && !(isFailure && (isRetry() || input.shown.length > 0))) throw error;
    const finding = kubernetesFinding(messageOf(error), `node/${scope.target.node.name}`, isRefusal(error));
    const blockers = dated([finding], input.shown, Date.now());
    await new StatusWriter(watch).obstructed(blockers);
    return {
      ...blockedOn(blockers, hasNewHook(watch, input) ? [] : input.shown),
      record: watch.record,
      interruption: interruptionOf(watch.node),
    };
  } finally {
    watch.close();
  }
}

/** The workflow has to hear of it at once, since the hook's timeout is running. */
function hasNewHook({ node }: NodeWatch, { keepsHook }: StepInput): boolean {
  return !keepsHook && node !== undefined && hasOpenHook(node);
}

async function firstImpressions(watch: NodeWatch): Promise<TerminationRecord> {
  await awaitCurrentView(watch);
  const facts = watch.facts();
  if (!facts) return {};
  const leaving = facts.pods.filter((pod) => decidePod(pod, clockOf(facts, Date.now())).action !== 'leave');
  return { trigger: triggerOf(facts), found: leaving.map(qualifiedName).sort().slice(0, MAX_RECORDED_PODS) };
}

/** A cancellation or a release is on the Node only once it no longer asks for termination. */
function recordOf({ record, node }: NodeWatch): TerminationRecord {
  return merged(record, { overrides: node && [...node.overrides] });
}

function count({ phase }: StepScope, outcome: StepOutcome, { phaseSinceMs }: StepInput): void {
  const hasLeft = outcome.status === 'ended' || (outcome.status === 'moved' && outcome.phase !== phase);
  if (hasLeft) metrics.phaseDuration.observe({ phase }, secondsSince(phaseSinceMs));
  if (outcome.status === 'ended') metrics.finished.inc({ outcome: outcome.ending.outcome });
}

async function pursue(
  watch: NodeWatch,
  input: StepInput,
  show: (text: string) => void,
): Promise<StepOutcome> {
  const { scope } = watch;
  const status = new StatusWriter(watch);
  const startedAtMs = Date.now();

  for (;;) {
    scope.signal.throwIfAborted();
    await awaitCurrentView(watch);
    const facts = watch.facts();
    if (!facts) return finishWithoutNode(watch, input);
    if (!watch.isInCharge) return standAside(scope, facts.node, input);

    const nowMs = Date.now();
    const assessment = assess(facts, nowMs);
    const { phase, action, blockers, deadlineMs } = assessment;
    watch.record = merged(watch.record, { overrides: overridesOf(facts.node, deadlineMs) });
    if (phase !== scope.phase || hasNewHook(watch, input))
      return { status: 'moved', phase, drain: drainReport(assessment) };
    show(describeStatus(assessment));
    if (deadlineMs !== undefined) announceDeadline(scope, deadlineMs);
    if (action) {
      await perform(action, facts, watch);
      continue;
    }

    watch.earlierBlockers = blockers;
    const lead = blockers.find((blocker) => nowMs >= reportAtMs(blocker));
    if (!lead) {
      await status.moving(facts, assessment);
      const hasCleared =
        input.shown.length > 0 &&
        !blockers.some((blocker) => input.shown.map(blockerKey).includes(blockerKey(blocker)));
      if (hasCleared && nowMs >= startedAtMs + CLEARED_REPORT_DELAY_MS) return { status: 'moved', phase };
    } else if (!watch.instanceIsFresh) {
      watch.hurryInstance(); // Its death may be why we were woken.
    } else if (!assessment.unsettled && (await status.blocked(facts, assessment, lead))) {
      // Pods that were removed are news too, and a retry would lose them.
      const hasRemoved = [watch.record.evicted, watch.record.deleted].some((pods) => pods?.length);
      return {
        ...blockedOn(blockers, hasRemoved ? [] : input.shown, assessment.wakeAtMs),
        drain: drainReport(assessment),
      };
    }
    await watch.nextChange(
      earliest(assessment.wakeAtMs, ...blockers.map(reportAtMs).filter((atMs) => atMs > nowMs)),
    );
  }
}

/** Writes nothing: the Node is Karpenter's again, for a while or for good. */
function standAside({ services }: StepScope, { progress }: Node, { shown }: StepInput): StepOutcome {
  if (progress.committedAtMs !== undefined)
    return {
      status: 'ended',
      ending: {
        outcome: 'HandedOver',
        message: 'The node is drained and its NodeClaim deleted. Karpenter does the rest.',
      },
    };
  const reason = services.view.karpenter?.standbyReason;
  if (reason) return blockedOn(dated([standbyFinding(reason)], shown, Date.now()), shown);
  return { status: 'ended', ending: { outcome: 'Released', message: NOT_OWN_MODE } };
}

async function awaitCurrentView(watch: NodeWatch): Promise<void> {
  const { view } = watch.scope.services;
  const giveUpAtMs = Date.now() + VIEW_PATIENCE_MS;
  while (view.problem !== undefined) {
    if (Date.now() >= giveUpAtMs) throw new ViewBehind(view.problem);
    await watch.nextChange();
  }
}

function drainReport({ deadlineMs, queued, notDrained }: Assessment): DrainReport {
  return { deadlineMs, queued: sample(queued), notDrained: sample(notDrained, 20) };
}

async function finishWithoutNode(watch: NodeWatch, { phaseSinceMs }: StepInput): Promise<StepOutcome> {
  const { scope, node } = watch;
  if (node && node.deletedAtMs === undefined && !node.released)
    return {
      status: 'ended',
      ending: { outcome: 'Cancelled', message: 'The retirement was cancelled, and the node stays.' },
    };
  if (!watch.instanceIsFresh && watch.instance.state !== 'terminated') await watch.rereadInstance();
  for (;;) {
    const ending = endingWithoutNode(
      scope.target,
      watch.instance,
      { phase: scope.phase, sinceMs: phaseSinceMs },
      Date.now(),
    );
    if (ending?.outcome === 'Released') announce(scope, 'Warning', 'Released', ending.message);
    if (ending) return { status: 'ended', ending };
    if (scope.phase !== 'AwaitingTermination') return { status: 'moved', phase: 'AwaitingTermination' };
    await watch.nextChange();
  }
}
