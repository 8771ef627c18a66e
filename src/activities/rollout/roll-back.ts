// The step that puts the old node and its pods back, and removes the new node.
import { annotationsOfCancelled } from '../../clients/kubernetes/hooks.js';
import { annotateIfUnchanged } from '../../clients/kubernetes/overrides.js';
import { isSameRun } from '../../domain/hooks/run.js';
import { begunHttpHooks } from '../../domain/hooks/sequence.js';
import { withDrainBegun } from '../../domain/judge/baselines.js';
import { evictionsFrom, whyNoDrain } from '../../domain/judge/drains.js';
import { isDead } from '../../domain/judge/facts.js';
import { needsHealing } from '../../domain/judge/healing.js';
import { isService } from '../../domain/judge/pods.js';
import { recoveryOf } from '../../domain/judge/watch.js';
import { OVERRIDES } from '../../domain/kubernetes/names.js';
import { isLeaving, needsUndoing } from '../../domain/ownership/owner.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { isPastSaving } from '../../domain/rollout/plan.js';
import { awaitingNode, isGoingBack } from '../../domain/rollout/replacement.js';
import { allowEvictions, unstartedDrain } from './drain.js';
import {
  concludeReplacement,
  endReplacement,
  isLeftCordoned,
  leaveCordoned,
  retirementReasonOf,
  undoDrain,
} from './end-replacement.js';
import { heal } from './heal.js';
import { factsReader, syncOldTaints } from './judging.js';
import { findUnschedulablePods } from './placement.js';
import { DONE, notYet, type ReplacementScope, type StepState } from './scope.js';
import { supplierOf } from './suppliers.js';

export async function rollBackReplacement(scope: ReplacementScope): Promise<StepState> {
  const old = await scope.readOldNode();
  const { step } = scope.replacement;
  if (old && isLeftCordoned(scope, old)) return leaveCordoned(scope, old);
  if (step !== 'RollingBack' && (!old || isPastSaving(old))) return concludeReplacement(scope, old);

  // The Node's version is a precondition, so either this or its termination wins. The old node is back before the new one goes.
  if (
    scope.hasMarked(old) &&
    !isPastSaving(old) &&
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
  if (moved.status !== 'done') return moved;

  const takenBack = await supplierOf(scope.replacement).takeBack(scope);
  if (takenBack.status === 'not-yet')
    return { ...takenBack, gapMs: takenBack.findings.length > 0 ? SECOND_MS : 200 };
  return endReplacement(scope, { isReplaced: false });
}

async function movePodsBack(scope: ReplacementScope): Promise<StepState> {
  const { newNode, rollout, replacement } = scope;
  // With every new node that is to go tainted, no pod moves from one of them to the next.
  const isOurs = scope.hasMarked(newNode) && !isLeaving(newNode);
  const isTainted = !isOurs || (await scope.taint(newNode, 'NoSchedule'));
  if (!(await syncOldTaints(scope)) || !isTainted) return notYet();

  // One replacement heals for all of them.
  const isHealer = rollout.status.underWay.find(isGoingBack)?.uid === replacement.uid;
  const healed = isHealer ? await heal(scope) : DONE;
  if (healed.status !== 'done') return healed;
  return needsHealing(scope.rollout.status) ? notYet() : drainNewNode(scope);
}

/** Going back is a drain like any other: it takes its turn, checks that the pods fit, and waits for them to be healthy. */
async function drainNewNode(scope: ReplacementScope): Promise<StepState> {
  const factsOf = await factsReader(scope);
  const [facts, own, seen] = [factsOf(), scope.replacement, scope.newNode];
  const node = scope.hasMarked(seen) && !isPastSaving(seen) && !isDead(seen, facts) ? seen : undefined;
  const hasServices = node !== undefined && facts.cluster.podsOn(node.name).some(isService);

  if (own.newDrainBeganAtMs === undefined) {
    if (!hasServices) return DONE;
    const waits = whyNoDrain(facts, own, node);
    const wait = waits.length > 0 ? notYet(...waits) : await findUnschedulablePods(scope, node);
    if (wait.findings.length > 0) return wait;
    await scope.update((set) => {
      const [now, latest] = [factsOf(set), scope.replacementIn(set)];
      return whyNoDrain(now, latest, node).length > 0
        ? set.status
        : withDrainBegun(now, latest, node, { newDrainBeganAtMs: now.nowMs });
    });
    return notYet();
  }

  if (own.newDrainedAtMs === undefined && node && node.progress.drainedAtMs === undefined) {
    const { allowed, findings } = evictionsFrom(facts, own, node);
    if (await allowEvictions(scope, node, findings.length > 0 ? allowed : undefined, { role: 'spare' }))
      return notYet();
    return notYet(
      ...awaitingNode(node),
      ...findings,
      unstartedDrain(node, own.newDrainBeganAtMs, facts.nowMs),
    );
  }
  const { newDrainedAtMs = facts.nowMs } = own;
  if (own.newDrainedAtMs === undefined) await scope.record({ newDrainedAtMs });

  // A service that stays short still keeps the next node from being drained.
  const { findings } = recoveryOf(facts, own);
  const isWaiting = findings.length > 0 && facts.nowMs < newDrainedAtMs + facts.settings.healthTimeoutMs;
  return isWaiting ? notYet(...findings) : DONE;
}
