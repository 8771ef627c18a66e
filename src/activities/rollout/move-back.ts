// Moves the pods off a new node that is to be removed.
import { withDrainBegun } from '../../domain/judge/baselines.js';
import { evictionsFrom, shortagesOn, unjudgedOn, whyNoDrain } from '../../domain/judge/drains.js';
import { isDead } from '../../domain/judge/facts.js';
import { needsHealing } from '../../domain/judge/healing.js';
import { recoveryOf } from '../../domain/judge/watch.js';
import { isService } from '../../domain/kubernetes/pod-health.js';
import { isLeaving } from '../../domain/ownership/owner.js';
import { awaitingNode, isGoingBack, isStopping } from '../../domain/replacement/replacement.js';
import { isTerminating } from '../../domain/rollout/plan.js';
import { allowEvictions, unstartedDrain } from './drain.js';
import { heal } from './heal.js';
import { factsReader, syncOldTaints, watchNewVersion } from './shared/judging.js';
import { findUnschedulablePods } from './shared/placement.js';
import { DONE, notYet, type ReplacementScope, type StepState } from './shared/scope.js';

export async function movePodsBack(scope: ReplacementScope): Promise<StepState> {
  const { newNode, rollout, replacement } = scope;
  // A node that the group has launched by itself may have been given pods before Mortise came to it.
  if (newNode && !newNode.rollout && !newNode.released && !isLeaving(newNode)) {
    await scope.mark(newNode, { role: 'new' }, { isUnderWay: true });
    return notYet();
  }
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
  const node = scope.hasMarked(seen) && !isTerminating(seen) && !isDead(seen, facts) ? seen : undefined;
  const hasServices = node !== undefined && facts.cluster.podsOn(node.name).some(isService);

  if (own.newDrainBeganAtMs === undefined) {
    if (!hasServices) return DONE;
    // While the rollout goes on, the pods that are failing here may yet show that the version is bad.
    const waits = [
      ...whyNoDrain(facts, own, node),
      ...(isStopping(scope.rollout) ? [] : [...shortagesOn(facts, node), ...unjudgedOn(facts, node)]),
    ];
    const wait = waits.length > 0 ? notYet(...waits) : await findUnschedulablePods(scope, node);
    // This would wait for ever for a service that the new version harms, so even an abort still halts, and is healed.
    if (waits.length > 0) await watchNewVersion(scope);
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
    // A PDB may hold the drain up for long enough that others take the room which it counted on.
    const isHeldUp = (node.blocked ?? node.rollout.evictable) !== undefined;
    const { findings: noRoom } = isHeldUp ? await findUnschedulablePods(scope, node) : notYet();
    const evictions = evictionsFrom(facts, own, node);
    const allowed = evictions.allowed.filter((pod) => noRoom.length === 0 || !(pod.ready && isService(pod)));
    const findings = [...noRoom, ...evictions.findings];
    if (await allowEvictions(scope, node, findings.length > 0 ? allowed : undefined, { role: 'spare' }))
      return notYet();
    // The same goes for a drain that a PDB holds up, because the new version has harmed the PDB's other pods.
    if (node.blocked && scope.rollout.settings.isAborted) await watchNewVersion(scope);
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
