// The versions that a policy does not try again by itself: those that have halted, and those that a person has taken back.
import type { Rejection } from '../api/node-rollout-policy.js';
import type { Finding } from '../blockers/blocker.js';
import { shell } from '../primitives/text.js';
import { formatTimestamp, HOUR_MS } from '../primitives/time.js';
import { suppliersOf } from '../rollout/plan.js';
import { isAborted, type NodeRollout } from '../rollout/rollout.js';
import type { StageGroup } from './groups.js';
import { isOwnedBy, type RolloutPolicy, subjectOfPolicy } from './policy.js';

const ABORT_HOLDS_MS = 24 * HOUR_MS;
const MAX_REJECTIONS = 100;

/** The version that the rollout moves to. Its own plan knows best, since a resumed rollout is planned again. */
export function versionOfRollout({ status, origin }: NodeRollout): string | undefined {
  return suppliersOf(status)[0]?.version ?? origin?.version;
}

function rejectionBy(
  policy: RolloutPolicy,
  rollout: NodeRollout,
  all: readonly NodeRollout[],
): Rejection | undefined {
  const { name, origin, status, actions, createdAtMs } = rollout;
  const version = versionOfRollout(rollout);
  if (!origin || version === undefined) return undefined;
  const found = {
    stage: origin.stage,
    version,
    imageId: version === origin.version ? origin.imageId : undefined,
    rollout: name,
  };
  // A change of the target blames no version.
  if (status.halt && status.halt.reason !== 'TargetChanged')
    return { ...found, reason: 'Halted', atMs: status.halt.atMs };

  const undo = all.find(({ undoes, createdAtMs: atMs }) => undoes === name && atMs >= createdAtMs);
  const abort = actions.findLast(({ action }) => action === 'abort' || action === 'undo');
  if (!undo && (!isAborted(rollout) || abort?.by === subjectOfPolicy(policy))) return undefined;
  const atMs = abort?.atMs ?? undo?.createdAtMs ?? status.endedAtMs ?? createdAtMs;
  return { ...found, reason: 'Aborted', atMs, ...(origin.isForAge && { untilMs: atMs + ABORT_HOLDS_MS }) };
}

/** A version is forgiven once anyone's rollout to it has completed, and has not been undone. */
export function rejectionsOf(policy: RolloutPolicy, all: readonly NodeRollout[], nowMs: number): Rejection[] {
  const seen = all.flatMap(
    (rollout) => (isOwnedBy(policy, rollout) && rejectionBy(policy, rollout, all)) || [],
  );
  const latest = new Map(
    [...policy.status.rejected, ...seen]
      .sort((a, b) => a.atMs - b.atMs)
      .map((one) => [`${one.stage} ${one.version}`, one]),
  );
  const isForgiven = ({ version, atMs }: Rejection): boolean =>
    all.some(
      (rollout) =>
        rollout.status.phase === 'Complete' &&
        rollout.status.replaced > 0 &&
        (rollout.status.endedAtMs ?? 0) > atMs &&
        versionOfRollout(rollout) === version,
    );
  return [...latest.values()]
    .filter((one) => nowMs < (one.untilMs ?? Infinity) && !isForgiven(one))
    .slice(-MAX_REJECTIONS);
}

/** Another stage's verdict counts too, since two groups with templates of their own may share an image. */
export function rejectionOf(
  rejections: readonly Rejection[],
  stage: string,
  { version, image }: StageGroup,
  isImageNew: boolean,
): Rejection | undefined {
  return rejections.findLast((one) =>
    one.stage === stage
      ? one.version === version
      : isImageNew && one.untilMs === undefined && one.imageId !== undefined && one.imageId === image?.id,
  );
}

export function rejectionFinding(
  { stage, version, reason, rollout, untilMs }: Rejection,
  subject: string,
): Finding {
  const what = `Rollout ${rollout} of stage ${stage}, to ${version}, ${reason === 'Halted' ? 'has halted' : 'was aborted or undone'}.`;
  const next =
    untilMs === undefined
      ? `The policy tries only a newer version, unless a rollout to this one completes. See: ${shell`mortise rollout report ${rollout}`}`
      : `The policy starts another at ${formatTimestamp(untilMs)}.`;
  return {
    kind: 'RolloutHalted',
    subject,
    message: `${what} ${next}`,
    clearsByItself: untilMs !== undefined,
  };
}
