import type { RecordedBlocker, RolloutStatus } from '../api/node-rollout.js';
import { distinct, type Finding } from '../blockers/blocker.js';
import { command } from '../blockers/fix.js';
import { skipFix } from '../hooks/sequence.js';
import { trialFinding } from '../judge/trials.js';
import type { Identity, Node } from '../kubernetes/objects.js';
import { subjectOfRollout } from '../ownership/rollout-names.js';
import { oneLine, sample, shell } from '../primitives/text.js';
import { formatRoughly, formatTimestamp } from '../primitives/time.js';
import { isStopping, pausedFinding, type ReplacementSet } from '../replacement/replacement.js';
import { holdOn } from '../rollout/order.js';
import { undoableGroups } from '../rollout/plan.js';
import { awaitsApproval, describeTarget, isAborted, type NodeRollout } from '../rollout/rollout.js';
import { countsOf, isWatched, SIGN_OF_LIFE_MS, timeLeftMs } from '../rollout/status.js';
import { type Explanation, needingPeopleFirst, OWNERS } from './explanation.js';
import { stallFinding } from './stall.js';

/** Whether `mortise status` lists it: it is under way, or it has halted and nobody has dealt with that. */
export function isOpen(rollout: NodeRollout): boolean {
  const { endedAtMs, halt } = rollout.status;
  return endedAtMs === undefined || (halt !== undefined && !isAborted(rollout));
}

export function explainRollout(
  rollout: NodeRollout,
  nodeNamed: (name: string) => Node | undefined,
  nowMs: number,
): Explanation {
  const { name, uid, spec, status, createdAtMs } = rollout;
  const recorded = [
    ...blockersUnderWay(rollout, nodeNamed),
    ...[...status.blockers, ...(isOpen(rollout) ? (status.healing?.blockers ?? []) : [])].map((blocker) =>
      withFix(blocker, nodeNamed),
    ),
  ];
  // An edit shows here at once, and in the status only when a worker has seen it.
  const findings = [
    ...[ownFinding(rollout) ?? []].flat(),
    ...recorded.filter(({ kind }) => kind !== 'RolloutPaused'),
  ];
  const causes = distinct(findings).filter(({ kind }) => kind !== 'WaitingForTurn');
  const stall = stallOf(rollout, causes, nowMs);
  const leftMs = isStopping(rollout) || stall ? undefined : timeLeftMs(rollout.settings, status, nowMs);

  return {
    kind: 'NodeRollout',
    name,
    uid,
    owner: OWNERS.mortise,
    phase: status.phase ?? 'Waiting',
    isDryRun: false,
    sinceMs: createdAtMs,
    blockers: needingPeopleFirst([...causes, ...(stall ? [stall] : [])]),
    queued: [],
    notes: [
      `It takes ${describeTarget(spec.target)}. ${countsOf(rollout)}${leftMs ? ` About ${formatRoughly(leftMs)} of work is left.` : ''}`,
      ...describeTrials(status),
    ],
    unchecked: [],
    waitsFor: drainingIn(rollout),
  };
}

export function blockersUnderWay(
  { status }: ReplacementSet,
  nodeNamed: (name: string) => Node | undefined,
): Finding[] {
  return status.underWay.flatMap((one) => one.blockers.map((blocker) => withFix(blocker, nodeNamed, one)));
}

export function drainingIn({ status }: ReplacementSet): string[] {
  return status.underWay.flatMap(({ name, step }) =>
    step === 'Draining' || step === 'Terminating' ? name : [],
  );
}

export function describeUnderWay({ status }: ReplacementSet): string[] {
  const steps = sample(status.underWay).first.map((one) => {
    const endsAtMs = one.soakEndsAtMs;
    const step = `${one.step}${endsAtMs === undefined ? '' : ` until ${formatTimestamp(endsAtMs)}`}`;
    return `${one.isCanary ? 'The canary' : 'The replacement'} for ${one.name} is at the step ${step}. ${oneLine(one.cause?.message ?? '')}`;
  });
  return [...steps, ...(steps.length > 0 ? describeTrials(status) : [])];
}

function describeTrials({ trials = [] }: RolloutStatus): string[] {
  return sample(trials, 5).first.map((trial) => trialFinding(trial).message);
}

/** When a replacement last took a step, or when its soak ends. */
export function lastMovesAtMs({ status }: ReplacementSet): number | undefined {
  const timesMs = status.underWay
    .flatMap((one) => [one.askedAtMs, one.joinedAtMs, one.drainedAtMs, one.healthyAtMs, one.soakEndsAtMs])
    .filter((atMs) => atMs !== undefined);
  return timesMs.length > 0 ? Math.max(...timesMs) : undefined;
}

/** Anyone who may write the status could put a command there, so the fix is worked out here. */
function withFix(
  blocker: RecordedBlocker,
  nodeNamed: (name: string) => Node | undefined,
  old?: Identity,
): Finding {
  const finding = blocker as Finding;
  if (finding.kind === 'AwaitingHook')
    return { ...finding, fix: old && skipFix(old, finding.subject.split('/')[1] ?? '') };
  const held = finding.kind === 'Held' ? nodeNamed(finding.subject.replace('node/', '')) : undefined;
  return { ...finding, fix: held && holdOn(held)?.fix };
}

/** The halt or the pause of a rollout that nobody has given up. */
export function ownFinding(rollout: NodeRollout): Finding | undefined {
  if (!isOpen(rollout) || isAborted(rollout)) return undefined;
  const paused = pausedFinding(rollout);
  const message = `Rollout ${rollout.name} waits for approval.`;
  return haltFinding(rollout) ?? (paused && awaitsApproval(rollout) ? { ...paused, message } : paused);
}

function haltFinding(rollout: NodeRollout): Finding | undefined {
  const { name, status } = rollout;
  const { halt } = status;
  if (!halt) return undefined;
  const canUndo = status.groups.some(({ from }) => from !== undefined) || undoableGroups(status).length > 0;
  const effect = `The fix ${canUndo ? 'goes back to the old version' : 'gives the rollout up'}. Once the cause is mended, "${shell`mortise rollout resume ${name}`}" tries a new canary instead.`;
  return {
    kind: 'RolloutHalted',
    subject: halt.node ? `node/${halt.node}` : subjectOfRollout(rollout),
    message: halt.message,
    sinceMs: halt.atMs,
    clearsByItself: false,
    fix: { effect, run: [command`mortise rollout ${canUndo ? 'undo' : 'abort'} ${name}`] },
  };
}

/** In a drain or a soak, a worker gives signs of life. Any other step either moves or has a blocker. */
function stallOf(rollout: NodeRollout, causes: readonly Finding[], nowMs: number): Finding | undefined {
  const { status, createdAtMs } = rollout;
  const subject = subjectOfRollout(rollout);
  if (status.phase === undefined) return stallFinding('NotStarted', subject, createdAtMs, nowMs);
  const isResting =
    isStopping(rollout) || causes.some(({ kind }) => kind === 'RolloutPaused' || kind === 'WindowClosed');
  if (isWatched(status) && !isResting && status.changedAtMs !== undefined)
    return stallFinding('NotMoving', subject, status.changedAtMs + SIGN_OF_LIFE_MS, nowMs);
  if (
    status.endedAtMs !== undefined ||
    causes.length > 0 ||
    status.underWay.some(({ step }) => step === 'Draining' || step === 'Terminating')
  )
    return undefined;
  const dueAtMs = Math.max(
    status.changedAtMs ?? createdAtMs,
    ...status.underWay.map(({ soakEndsAtMs = 0 }) => soakEndsAtMs),
  );
  return stallFinding('NotMoving', subject, dueAtMs, nowMs);
}
