// The step in which an old node waits until it may be drained.
import { withDrainBegun } from '../../domain/judge/baselines.js';
import { whyNoDrain } from '../../domain/judge/drains.js';
import { isDead, type JudgeFacts } from '../../domain/judge/facts.js';
import { hasAnythingToProve } from '../../domain/judge/trials.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { awaitsTurn, hasBegunToDrain, isStopping } from '../../domain/replacement/replacement.js';
import { holdOn, isToBePassedOver } from '../../domain/rollout/order.js';
import { isTerminating } from '../../domain/rollout/plan.js';
import { passHooks } from './between-nodes.js';
import { correctZone } from './groups/zones.js';
import { checkNewNode } from './new-node.js';
import { checkWanted, requesterOf } from './requesters/index.js';
import { factsReader, judge } from './shared/judging.js';
import { findUnschedulablePods } from './shared/placement.js';
import { DONE, notYet, type ReplacementScope, type StepState, STOPPED } from './shared/scope.js';

export async function awaitDrainTurn(scope: ReplacementScope): Promise<StepState> {
  const stopped = await checkWanted(scope);
  if (stopped ?? hasBegunToDrain(scope.replacement)) return stopped ?? DONE;
  const facts = await judge(scope);
  const ofNewNode = facts ? await checkNewNode(scope, facts) : STOPPED;
  if (!facts || ofNewNode.status !== 'done') return ofNewNode;

  const seen = await scope.oldNode();
  const old = seen && !isTerminating(seen) ? seen : undefined;
  const state = old ? await checkOldNode(scope, facts, old) : DONE;
  if (state.status !== 'done') return state;

  if (!(await judge(scope, { isFinal: true }))) return STOPPED;
  const factsOf = await factsReader(scope);
  await scope.update((set) => {
    const [own, now] = [scope.replacementIn(set), factsOf(set)];
    const isInTheWay = old && (scope.obstacleFor(old, set) ?? whyNoDrain(now, own, old)[0]);
    if (!awaitsTurn(own) || isStopping(set) || isInTheWay) return set.status;

    const isRepair = old !== undefined && own.cause === undefined && scope.isDueForRepair(old);
    return withDrainBegun(now, own, old, {
      drainBeganAtMs: now.nowMs,
      isMoving: true,
      isCanary: old !== undefined && !isDead(old, now) && (own.isCanary || hasAnythingToProve(now, own, old)),
      drainTimeoutMs: isRepair ? scope.services.repair?.drainTimeoutMs : own.drainTimeoutMs,
    });
  });
  return hasBegunToDrain(scope.replacement) ? DONE : notYet();
}

async function checkOldNode(scope: ReplacementScope, facts: JudgeFacts, old: Node): Promise<StepState> {
  const obstacle = scope.obstacleFor(old);
  if (obstacle) {
    // What a query has seen will be out of date by the time that the node may drain.
    const hooks = scope.replacement.hooks?.filter(({ kind }) => kind !== 'promql');
    await scope.record({ hooks: hooks?.length ? hooks : undefined });
    return scope.asleep(obstacle);
  }
  // The new node is removed again, so that its place is free for another.
  if (isToBePassedOver(old)) return STOPPED;
  const hold = old.retire === undefined ? holdOn(old) : undefined;
  const waits = hold ? [hold] : whyNoDrain(facts, scope.replacement, old);
  if (waits.length > 0) return notYet(...waits);

  // The pods of a dead node have nothing to lose, and a gate that waits for the cluster to be whole would never open.
  if (isDead(old, facts)) return DONE;
  const unschedulable = await findUnschedulablePods(scope, old);
  const isStranded = unschedulable.findings.length > 0;
  if (await correctZone(scope, old, isStranded)) return { ...notYet(), gapMs: SECOND_MS };
  if (isStranded) return unschedulable;
  return requesterOf(scope).hasHooks ? passHooks(scope, facts.cluster, old) : DONE;
}
