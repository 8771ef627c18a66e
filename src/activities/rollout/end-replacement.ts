// The step that ends the old node, and how a replacement leaves the record.
import { annotationsOfRuns } from '../../clients/kubernetes/hooks.js';
import { undoTermination } from '../../clients/kubernetes/overrides.js';
import { trialFinding } from '../../domain/judge/trials.js';
import type { Node, RolloutMark, RolloutRef } from '../../domain/kubernetes/objects.js';
import { ADDED_PARTS, DRAINED_BY, OVERRIDES } from '../../domain/names/names.js';
import { isManaged, needsUndoing } from '../../domain/ownership/owner.js';
import { describeRollout } from '../../domain/ownership/rollout-names.js';
import { awaitingNode, isGoingBack, isStopping } from '../../domain/replacement/replacement.js';
import { isTerminating, optInRefusal } from '../../domain/rollout/plan.js';
import { allowEvictions, deadlineFor } from './drain.js';
import { RESTORE_POLL_MS } from './groups/restore.js';
import { movePodsBack } from './move-back.js';
import { checkHealth, checkTrials } from './prove.js';
import { checkWanted, requesterOf } from './requesters/index.js';
import { DONE, notYet, type ReplacementScope, type StepState, STOPPED } from './shared/scope.js';
import { supplierOf } from './suppliers.js';

export async function removeOldNode(scope: ReplacementScope): Promise<StepState> {
  const old = await scope.oldNode();
  if (!old || isTerminating(old)) return concludeReplacement(scope, old);
  if (isLeftCordoned(scope, old)) return leaveCordoned(scope, old);
  if (await checkWanted(scope)) return STOPPED;
  if (old.retire !== undefined) return notYet(...awaitingNode(old));

  // A pause or a closed window keeps the machine, so that there is still a way back.
  const obstacle = scope.obstacleFor(old);
  if (obstacle) return { ...scope.asleep(obstacle), hasNotBegun: true };
  const state = await checkTrials(scope, { isFinal: true });
  if (state.status === 'stopped' || state.status === 'undone') return state;
  const wait = state.status === 'done' ? notYet(...state.trials.map(trialFinding)) : state;
  if (state.status !== 'done' || state.trials.length > 0) return { ...wait, hasNotBegun: true };

  const { rollout } = scope;
  await scope.recordProgress({ step: 'Terminating' });
  const now = await scope.readOldNode();
  // A pod may have landed on the node since its drain, which could evict only until that window closed.
  if (scope.hasMarked(now) && now.progress.drainedAtMs === undefined)
    await allowEvictions(scope, now, undefined, { evictsUntilMs: undefined });
  if (!scope.hasMarked(now) || now.progress.drainedAtMs === undefined)
    return notYet(...(now ? awaitingNode(now) : []));
  if (rollout.settings.drainOnly) return leaveCordoned(scope, now);
  if (!isManaged(now)) return notYet(optInRefusal([now], scope.services.nodeSelector));

  // This cannot be taken back for long, so it rests on the API server's own answer and not on the watch.
  const latest = await scope.services.rollouts.read(rollout, scope.signal);
  if (!isStopping(latest) && !scope.obstacleFor(now, latest))
    await scope.mark(now, finalMark(scope, now), {
      isUnderWay: true,
      annotations: { [OVERRIDES.retire]: retirementReasonOf(rollout) },
    });
  return notYet();
}

/** Whether an earlier attempt got as far as taking the mark off. */
export function isLeftCordoned({ rollout, replacement }: ReplacementScope, old: Node): boolean {
  return (
    rollout.settings.drainOnly === true && replacement.step === 'Terminating' && !old.rollout && !old.released
  );
}

export function retirementReasonOf(rollout: RolloutRef): string {
  return `Replaced by ${describeRollout(rollout)}`;
}

/** A soak may have outlasted a pool's `terminationGracePeriod`, so what is left of the termination gets it anew. */
function finalMark(
  { replacement, nowMs }: ReplacementScope,
  old: Node & { rollout: RolloutMark },
): RolloutMark {
  const { cause, claimName } = replacement;
  return {
    ...old.rollout,
    ...(cause && cause.reason !== 'Unhealthy' && { deadline: deadlineFor(replacement, old, nowMs) }),
    cause: cause && { ...cause, message: `${cause.message} ${claimName ?? 'A new node'} has replaced it.` },
  };
}

/** Of the cordon, only `unschedulable` stays, as `kubectl drain` would have left it. Its hooks are done, and not cancelled. */
export async function leaveCordoned(scope: ReplacementScope, old: Node): Promise<StepState> {
  const parts = old.addedParts.filter((part) => part !== 'unschedulable');
  const drainedBy = JSON.stringify({ rollout: scope.rollout.name, atMs: scope.nowMs });
  await undoDrain(
    scope,
    old.rollout
      ? await scope.mark(old, undefined, {
          annotations: { [ADDED_PARTS]: parts.join(), [DRAINED_BY]: drainedBy, ...annotationsOfRuns([]) },
        })
      : old,
  );
  return endReplacement(scope, { isReplaced: true });
}

/** The operator would do it too, but need not be running. */
export async function undoDrain({ services, signal }: ReplacementScope, node: Node): Promise<void> {
  if (needsUndoing(node)) await undoTermination(services.api, node, {}, signal);
}

/** The next node may start once AWS has accepted the termination, or Karpenter has been handed the node. */
export async function concludeReplacement(
  scope: ReplacementScope,
  old: Node | undefined,
): Promise<StepState> {
  if (old) {
    const { shutdownAtMs, groupAskedAtMs } = old.progress;
    const isHandedOver =
      !scope.services.cache.ownerOf(old).mortiseTerminates && old.deletedAtMs !== undefined;
    if ((shutdownAtMs ?? groupAskedAtMs) === undefined && !isHandedOver) return notYet(...awaitingNode(old));
  }

  const moved = isGoingBack(scope.replacement) ? await movePodsBack(scope) : DONE;
  if (moved.status !== 'done') return moved;
  const concluded = await supplierOf(scope).conclude(scope);
  if (concluded.status !== 'done') return concluded;
  // The replacement can no longer be undone, but harm still keeps the next node from being drained.
  const health = scope.replacement.hasPodsLeft ? await checkHealth(scope) : undefined;
  if (health?.state.status === 'not-yet') return health.state;

  const { drainedAtMs, joinedAtMs } = scope.replacement;
  return endReplacement(scope, { isReplaced: (drainedAtMs ?? joinedAtMs) !== undefined });
}

export async function endReplacement(
  scope: ReplacementScope,
  { isReplaced }: { isReplaced: boolean },
): Promise<StepState> {
  const { replacement, newNode } = scope;
  const { status } = await scope.update(await requesterOf(scope).end(scope, isReplaced));
  if (status.underWay.some(({ uid }) => uid === replacement.uid))
    return { ...notYet(), gapMs: RESTORE_POLL_MS };

  const { name, newInstanceId } = replacement;
  if (isReplaced && scope.rollout.settings.drainOnly)
    scope.event('Normal', 'NodeDrained', `Drained ${name}, which stays cordoned.`);
  else if (isReplaced)
    scope.event(
      'Normal',
      'NodeReplaced',
      `Replaced ${name}${newInstanceId ? ` with ${newNode?.name ?? newInstanceId}` : ''}${newNode?.kubeletVersion ? `, whose kubelet is ${newNode.kubeletVersion}` : ''}.`,
    );
  return DONE;
}
