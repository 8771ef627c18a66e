// The step that puts the old node and its pods back, and removes the new node.
import { annotationsOfCancelled } from '../../clients/kubernetes/hooks.js';
import { annotateIfUnchanged } from '../../clients/kubernetes/overrides.js';
import { isSameRun } from '../../domain/annotations/hook-run.js';
import { begunHttpHooks } from '../../domain/hooks/sequence.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { OVERRIDES } from '../../domain/names/names.js';
import { needsUndoing } from '../../domain/ownership/owner.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { hasBegunToDrain, isStopping } from '../../domain/replacement/replacement.js';
import { isToBePassedOver } from '../../domain/rollout/order.js';
import { isTerminating } from '../../domain/rollout/plan.js';
import {
  concludeReplacement,
  endReplacement,
  isLeftCordoned,
  leaveCordoned,
  retirementReasonOf,
  undoDrain,
} from './end-replacement.js';
import { movePodsBack } from './move-back.js';
import { removeProbes } from './probe.js';
import { DONE, notYet, type ReplacementScope, type StepState } from './shared/scope.js';
import { supplierOf } from './suppliers.js';

export async function rollBackReplacement(
  scope: ReplacementScope,
): Promise<StepState<{ isResumed?: boolean }>> {
  await removeProbes(scope);
  const old = await scope.readOldNode();
  const { step } = scope.replacement;
  if (old && isLeftCordoned(scope, old)) return leaveCordoned(scope, old);
  if (step !== 'RollingBack' && (!old || isTerminating(old))) return concludeReplacement(scope, old);

  // The Node's version is a precondition, so either this or its termination wins. The old node is back before the new one goes.
  if (
    scope.hasMarked(old) &&
    !isTerminating(old) &&
    (old.rollout.isDraining ?? old.rollout.disabledScaleDown)
  ) {
    const annotations =
      old.retire === retirementReasonOf(scope.rollout) ? { [OVERRIDES.retire]: null } : undefined;
    await scope.mark(
      old,
      {
        ...old.rollout,
        isDraining: undefined,
        evictable: undefined,
        evictsUntilMs: undefined,
        deadline: undefined,
      },
      { annotations },
    );
    return notYet();
  }
  if (old && needsUndoing(old)) {
    await undoDrain(scope, old);
    return notYet();
  }

  const untold = begunHttpHooks(scope.replacement.hooks).filter(
    (run) => !old?.hooks?.cancelled.some((other) => isSameRun(other, run)),
  );
  if (old && untold.length > 0) {
    const annotations = annotationsOfCancelled([...untold, ...(old.hooks?.cancelled ?? [])]);
    if (!(await annotateIfUnchanged(scope.services.api, old, annotations, scope.signal))) return notYet();
  }

  if (step !== 'RollingBack')
    await scope.record({
      step: 'RollingBack',
      blockers: [],
      hooks: undefined,
      workloads: [],
      isMoving: undefined,
      soakEndsAtMs: undefined,
    });
  // A repair that has taken the old node over keeps the new one too.
  const isTakenOver = old?.rollout !== undefined && old.rollout.uid !== scope.rollout.uid;
  const moved = isTakenOver ? DONE : await movePodsBack(scope);
  const isNeeded = moved.status === 'not-yet' && moved.findings.some(({ kind }) => kind === 'NowhereToGo');
  if (isNeeded && scope.newNode && (await mayGoOn(scope, old))) return goOn(scope, scope.newNode);
  if (moved.status !== 'done') return moved;

  const takenBack = await supplierOf(scope).takeBack(scope);
  if (takenBack.status === 'not-yet')
    return { ...takenBack, gapMs: takenBack.findings.length > 0 ? SECOND_MS : 200 };
  return endReplacement(scope, { isReplaced: false });
}

/** Whether the replacement went back only because its old node was held, and that hold has since been lifted. */
async function mayGoOn(scope: ReplacementScope, old: Node | undefined): Promise<boolean> {
  const { replacement, rollout } = scope;
  if (hasBegunToDrain(replacement) || replacement.newDrainBeganAtMs !== undefined) return false;
  if (!scope.isPlanned || isStopping(rollout)) return false;
  if (!scope.hasMarked(old) || isTerminating(old) || isToBePassedOver(old)) return false;
  return (await supplierOf(scope).follow(scope)).status === 'done';
}

async function goOn(scope: ReplacementScope, newNode: Node): Promise<StepState<{ isResumed: true }>> {
  await scope.mark(newNode, { role: 'new' }, { taint: null, isUnderWay: true });
  await scope.record({ step: 'Ready', blockers: [] });
  return { ...DONE, isResumed: true };
}
