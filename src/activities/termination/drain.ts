import { countLateRemovals } from '../../clients/kubernetes/nodes.js';
import {
  abandonSurge,
  deletePod,
  podExists,
  refusedRemoval,
  type Removal,
  surgePod,
} from '../../clients/kubernetes/pods.js';
import { type Pod, qualifiedName } from '../../domain/kubernetes/objects.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import type { Facts, PodAnswer } from '../../domain/termination/facts.js';
import { lateWorkloadOf } from '../../domain/termination/pods.js';
import type { Deletion, Eviction, Surger, Wave } from '../../domain/termination/stage.js';
import { answerKey, drainStage, type RemovePods } from '../../domain/termination/stages/drain.js';
import { merged } from '../../domain/termination/step.js';
import { recordEvictions } from '../shared/evictions.js';
import type { EvictionAnswer } from '../shared/evictor.js';
import { deletionEvent, evictionEvents, surgeEvent } from './events.js';
import { countRemoval } from './metrics.js';
import type { NodeState } from './node-state.js';
import type { TerminationStep } from './reconcile.js';

export const drain: TerminationStep<RemovePods> = {
  stage: drainStage,
  // A hold or a release may be newer than the cache, so the wave is planned again on the Node as it is now.
  async perform(state) {
    await state.rereadNode();
    const [facts, wave] = [state.facts(), dueWave(state)];
    // The wave's own first evictions change the endpoints, which must not hold back the rest of it.
    const isStillToEvict = ({ uid }: Pod): boolean =>
      dueWave(state, { endpoints: undefined })?.evictions.some(({ pod }) => pod.uid === uid) ?? false;
    if (facts && wave) await removePods(state, facts, wave, isStillToEvict);
  },
};

function dueWave(state: NodeState, others?: Partial<Facts>): Wave | undefined {
  const action = state.dueAction(others);
  return action?.type === 'remove-pods' ? (action as RemovePods) : undefined;
}

/** One wave of surges, evictions and deadline deletions. An eviction can wait its turn while its node changes. */
async function removePods(
  state: NodeState,
  facts: Facts,
  { evictions, deletions, surges, abandons }: Wave,
  isStillToEvict: (pod: Pod) => boolean,
): Promise<void> {
  const { scope } = state;
  const { services, signal } = scope;
  const answers = new Map<string, PodAnswer>();
  const removed: Pod[] = [];

  function noteEviction({ pod, shortfall }: Eviction, removal: Removal): void {
    countRemoval(facts, 'evicted', removal);
    if (removal.outcome !== 'accepted') return;
    state.record = merged(state.record, { evicted: [qualifiedName(pod)] });
    evictionEvents(scope, facts.node, pod, shortfall);
  }

  async function evict(eviction: Eviction): Promise<EvictionAnswer | undefined> {
    const { pod, pdbState } = eviction;
    if (pdbState !== '') {
      const askedAtMs = state.nowMs;
      // Evicting a pod that has been recreated fails on its UID, yet uses up one of the PDB's disruptions for two minutes.
      const obstacle = await podExists(services.api, pod, signal).then(
        (exists) => (exists ? undefined : ({ outcome: 'gone' } as const)),
        refusedRemoval,
      );
      // The pod has been waiting for its PDB, and the node may have changed since the eviction was planned.
      if (!isStillToEvict(pod)) return undefined;
      if (obstacle) {
        noteEviction(eviction, obstacle);
        return { ...obstacle, askedAtMs };
      }
    }
    // Another node's drain must not count on this replica, even before the watch shows that it is going.
    services.cache.evicting.set(pod.uid, true);
    const answer = await services.evictor.evict(pod, {
      isStillWanted: () => isStillToEvict(pod),
      onAnswer: (removal) => noteEviction(eviction, removal),
    });
    if (!answer || answer.outcome === 'refused') services.cache.evicting.delete(pod.uid);
    return answer;
  }

  async function evictInTurn(lane: Eviction[]): Promise<void> {
    for (const [index, eviction] of lane.entries()) {
      const answer = await services.pdbQueues.inTurn(eviction, () => evict(eviction));
      if (!answer) return;
      if (answer.outcome === 'accepted') removed.push(eviction.pod);
      answers.set(answerKey(eviction.pod, 'evict'), answerOf(answer, eviction.pdbState));
      // Behind a webhook that hangs, taking turns would only multiply the wait.
      if (answer.outcome === 'unanswered') {
        await allFinished(lane.slice(index + 1).map((other) => evictInTurn([other])));
        return;
      }
    }
  }

  async function deleteForDeadline({ pod, graceSeconds }: Deletion): Promise<void> {
    const removal = await deletePod(services.api, pod, graceSeconds, signal);
    countRemoval(facts, 'deleted', removal);
    if (removal.outcome === 'accepted') {
      removed.push(pod);
      deletionEvent(scope, pod, graceSeconds);
    }
    answers.set(answerKey(pod, 'delete'), answerOf(removal, ''));
  }

  async function surge(surger: Surger): Promise<void> {
    const answer = await surgePod(services.api, surger, signal);
    if (answer.outcome === 'accepted') surgeEvent(scope, surger.pod);
    answers.set(answerKey(surger.pod, 'surge'), answerOf(answer, ''));
  }

  async function abandon(pod: Pod): Promise<void> {
    answers.set(answerKey(pod, 'surge'), answerOf(await abandonSurge(services.api, pod, signal), ''));
  }

  await allFinished([
    ...abandons.map(abandon),
    ...surges.map(surge),
    ...lanesOf(evictions).map(evictInTurn),
    ...deletions.map(deleteForDeadline),
  ]);

  recordEvictions(services, facts.node.rollout, removed);
  const deleted = deletions.map(({ pod }) => pod).filter((pod) => removed.includes(pod));
  state.record = merged(state.record, { deleted: deleted.map(qualifiedName) });
  const late = removed.flatMap(
    (pod) => lateWorkloadOf(pod, facts.node, deleted.includes(pod) ? 'delete' : 'evict') ?? [],
  );
  if (late.length > 0) await state.wrote(await countLateRemovals(services.api, facts.node, late));
  state.notePodAnswers(answers);
}

/** A lane is one PDB's evictions, unready pods first. They are sent one at a time, so that nodes take turns at the PDB. */
function lanesOf(evictions: readonly Eviction[]): Eviction[][] {
  const lanes = new Map<string, Eviction[]>();
  for (const eviction of evictions.toSorted((a, b) => Number(a.pod.ready) - Number(b.pod.ready))) {
    const key = eviction.pdbUid ?? eviction.pod.uid;
    lanes.set(key, [...(lanes.get(key) ?? []), eviction]);
  }
  return [...lanes.values()];
}

function answerOf(removal: Removal | EvictionAnswer, pdbState: string): PodAnswer {
  if (removal.outcome === 'unanswered') return removal;
  return removal.outcome === 'refused' ? { ...removal, pdbState } : { outcome: 'accepted' };
}
