// What people read of a rollout: its phase, its conditions and the time that it has left.
import type { RecordedBlocker, Replacement, RolloutPhase, RolloutStatus } from '../api/node-rollout.js';
import { type Blocker, dated, type Finding } from '../blockers/blocker.js';
import { falseCondition, mergeConditions, trueCondition } from '../kubernetes/conditions.js';
import type { Pod } from '../kubernetes/objects.js';
import { counted, oneLine } from '../primitives/text.js';
import { SECOND_MS } from '../primitives/time.js';
import {
  isEnding,
  isPaused,
  limitsOf,
  type ReplacementSettings,
  withEnded,
} from '../replacement/replacement.js';
import { protectionOf } from '../termination/pods.js';
import { isAborted, type NodeRollout } from './rollout.js';

const MAX_RECORDED_BLOCKERS = 5;

/** Commands are left out: whoever shows a blocker works out its fix, and takes none on trust. */
export function recordedBlockers(
  findings: readonly Finding[],
  earlier: readonly RecordedBlocker[],
  nowMs: number,
): RecordedBlocker[] {
  return dated(findings.slice(0, MAX_RECORDED_BLOCKERS), earlier as Blocker[], nowMs).map(
    ({ kind, subject, message, sinceMs, clearsByItself }) => ({
      kind,
      subject,
      message: oneLine(message, 1000),
      sinceMs,
      clearsByItself,
    }),
  );
}

/** The status, with the fields that follow from the others and from the spec. */
export function withSummary(rollout: NodeRollout, nowMs: number): RolloutStatus {
  const { status, generation } = rollout;
  const phase = phaseOf(rollout);
  const message = summaryOf(rollout, phase);
  const conditions = [
    phase === 'Complete'
      ? trueCondition('Complete', 'Complete', message)
      : falseCondition('Complete', phase, ''),
    status.halt
      ? trueCondition('Halted', status.halt.reason, status.halt.message)
      : falseCondition('Halted', 'NoHarmSeen', ''),
  ];
  return {
    ...status,
    phase,
    message,
    observedGeneration: generation,
    conditions: mergeConditions({ ...status, generation }, ['Complete', 'Halted'], conditions, nowMs),
  };
}

function phaseOf(rollout: NodeRollout): RolloutPhase {
  const { phase, endedAtMs, halt, underWay, blockers } = rollout.status;
  if (endedAtMs !== undefined && phase === 'Complete') return phase;
  if (endedAtMs !== undefined && isAborted(rollout)) return 'Aborted';
  if (halt) return 'Halted';
  if (endedAtMs !== undefined) return 'Complete';
  if (isAborted(rollout)) return 'Progressing';
  if (isPaused(rollout)) return 'Paused';
  const isSoaking = ({ step, blockers }: Replacement): boolean =>
    step === 'Soaking' || blockers.some(isOnTrial);
  if (underWay.length > 0 ? underWay.some(isSoaking) : blockers.some(isOnTrial)) return 'Soaking';

  const isMoving = underWay.length > 0 ? !underWay.every(isWaiting) : blockers.length === 0;
  return isMoving ? 'Progressing' : 'Waiting';
}

function isOnTrial({ kind }: RecordedBlocker): boolean {
  return kind === 'OnTrial';
}

function isWaiting({ blockers }: Replacement): boolean {
  return blockers.some(
    ({ kind, clearsByItself }) => !clearsByItself || kind === 'WindowClosed' || kind === 'WaitingForTurn',
  );
}

export function countsOf({ spec, status }: NodeRollout): string {
  return `${status.replaced} of ${counted(status.total, 'node')} ${spec.drainOnly ? 'drained' : 'replaced'}.`;
}

function summaryOf(rollout: NodeRollout, phase: RolloutPhase): string {
  const { status } = rollout;
  const counts = countsOf(rollout);
  const isTidying = status.endedAtMs === undefined;
  if (phase === 'Halted')
    return `${counts} ${status.halt?.message ?? ''}${isTidying ? ' Mortise is putting things back.' : ''}`;
  if (phase === 'Aborted') return `${counts} It was aborted.`;
  if (isTidying && isAborted(rollout)) return `${counts} It is aborted, and Mortise is putting things back.`;

  const all = [...status.underWay.flatMap(({ blockers }) => blockers), ...status.blockers];
  const blocker = all.find(({ kind }) => kind !== 'WaitingForTurn') ?? all[0];
  const [first] = status.plannedAtMs === undefined ? [] : [counts];
  const unchecked = status.networkNotChecked && `The network was not checked. ${status.networkNotChecked}`;
  const sentences = [first, phase === 'Waiting' && blocker?.message, unchecked];
  return sentences.filter(Boolean).join(' ') || 'It is being planned.';
}

/** Adds the time that the work takes to the waits whose end is known. Returns undefined during any other wait. */
export function timeLeftMs(
  settings: ReplacementSettings,
  status: Pick<
    RolloutStatus,
    'pace' | 'total' | 'remaining' | 'underWay' | 'blockers' | 'soaks' | 'trials' | 'protectedUntilMs'
  >,
  nowMs: number,
): number | undefined {
  const { pace, total, remaining, underWay, soaks, trials = [], protectedUntilMs = 0 } = status;
  const isOpenEnded = [...status.blockers, ...underWay.flatMap(({ blockers }) => blockers)].some(
    ({ kind, clearsByItself }) =>
      kind === 'DoNotDisrupt' ? protectedUntilMs <= nowMs : !clearsByItself && kind !== 'RolloutPaused',
  );
  if (!pace || remaining === 0 || isOpenEnded) return undefined;

  const { bootMs, moveMs } = pace;
  const canaries = underWay.filter((one) => one.isCanary && !isEnding(one));
  const soakingMs = Math.max(
    0,
    ...trials.map(({ endsAtMs = nowMs + settings.soakMs }) => endsAtMs - nowMs),
    ...canaries.map(({ joinedAtMs, healthyAtMs }) =>
      healthyAtMs === undefined ? (joinedAtMs === undefined ? bootMs : 0) + moveMs + settings.soakMs : 0,
    ),
  );
  const laterSoaksMs = (soaks?.rounds ?? 0) * (bootMs + moveMs + settings.soakMs);

  // Whichever is slower sets the pace: the drains, or the rounds of new nodes.
  const rest = Math.max(0, remaining - canaries.length - (soaks?.left ?? 0));
  const limits = limitsOf(settings, total);
  const restMs = Math.max(
    Math.ceil(rest / limits.draining) * moveMs,
    Math.ceil(rest / limits.underWay) * (bootMs + moveMs),
  );
  return Math.max(soakingMs + laterSoaksMs + restMs, protectedUntilMs + moveMs - nowMs);
}

/** When the last timed protection of these pods runs out, if any has yet to. */
export function protectedUntilMsOf(pods: readonly Pod[], nowMs: number): number | undefined {
  const untilMs = pods
    .map(protectionOf)
    .reduce(
      (latest, protection) => Math.max(latest, protection.kind === 'timed' ? protection.untilMs : 0),
      0,
    );
  return untilMs > nowMs ? untilMs : undefined;
}

/** The mean over the nodes that have been replaced. */
function paceAfter(
  { pace }: RolloutStatus,
  { askedAtMs = 0, joinedAtMs = askedAtMs, drainBeganAtMs, healthyAtMs }: Replacement,
): RolloutStatus['pace'] {
  if (!pace || drainBeganAtMs === undefined || healthyAtMs === undefined) return pace;
  const measured = pace.measured + 1;
  const mean = (before: number, latest: number): number =>
    Math.round(before + (Math.max(0, latest) - before) / measured);
  return {
    measured,
    bootMs: mean(pace.bootMs, askedAtMs && joinedAtMs - askedAtMs),
    moveMs: mean(pace.moveMs, healthyAtMs - drainBeganAtMs),
  };
}

/** The status without this replacement, and with its counts. */
export function withRolloutEnded(
  status: RolloutStatus,
  ended: Replacement,
  isReplaced: boolean,
): RolloutStatus {
  const counts = isReplaced && {
    replaced: status.replaced + 1,
    remaining: Math.max(0, status.remaining - 1),
    pace: paceAfter(status, ended),
  };
  return { ...withEnded(status, ended), ...counts };
}

/** Nothing else need change during a soak or a drain, so a worker writes `watchedAtMs` this often. */
export const SIGN_OF_LIFE_MS = 30 * SECOND_MS;

export function isWatched({ trials = [], underWay }: RolloutStatus): boolean {
  return trials.length > 0 || underWay.some(({ step }) => step === 'Draining');
}
