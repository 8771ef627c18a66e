import { countLateRemovals } from '../../clients/kubernetes/nodes.js';
import {
  abandonSurge,
  deletePod,
  evictPod,
  podExists,
  type Removal,
  surgePod,
} from '../../clients/kubernetes/pods.js';
import { type Pod, qualifiedName } from '../../domain/kubernetes/objects.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import type { Facts, PodAnswer } from '../../domain/termination/facts.js';
import { lateWorkloadOf } from '../../domain/termination/pods.js';
import type { Deletion, Eviction, Surger, Wave } from '../../domain/termination/stage.js';
import { answerKey } from '../../domain/termination/stages/drain.js';
import { merged } from '../../domain/termination/step.js';
import { deletionEvent, evictionEvents, surgeEvent } from './events.js';
import { countRemoval } from './metrics.js';
import type { NodeState } from './node-state.js';

/** One wave of surges, evictions and deadline deletions. An eviction can wait its turn while its node changes. */
export async function removePods(
  state: NodeState,
  facts: Facts,
  { evictions, deletions, surges, abandons }: Wave,
  isStillToEvict: (pod: Pod) => boolean,
): Promise<void> {
  const { scope } = state;
  const { services, signal } = scope;
  const answers = new Map<string, PodAnswer>();
  const removed: Pod[] = [];

  async function evict({ pod, pdbState, shortfall }: Eviction): Promise<Removal | undefined> {
    const hasPdb = pdbState !== '';
    // Evicting a pod that has been replaced fails, yet spends its PDB for two minutes.
    const isGone = hasPdb && !(await podExists(services.api, pod, signal));
    // Only a pod with a PDB has waited since its wave was planned.
    if (hasPdb && !isStillToEvict(pod)) return undefined;
    const removal: Removal = isGone ? { outcome: 'gone' } : await evictPod(services.api, pod, signal);
    countRemoval(facts, 'evicted', removal);
    if (removal.outcome === 'accepted') {
      removed.push(pod);
      evictionEvents(scope, pod, shortfall);
    }
    return removal;
  }

  async function evictInTurn(lane: Eviction[]): Promise<void> {
    for (const eviction of lane) {
      const removal = await services.pdbQueues.inTurn(eviction, () => evict(eviction));
      if (!removal) return;
      answers.set(answerKey(eviction.pod, 'evict'), answerOf(removal, eviction.pdbState));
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

  const names = (requests: readonly { pod: Pod }[]): string[] =>
    requests.flatMap(({ pod }) => (removed.includes(pod) ? qualifiedName(pod) : []));
  state.record = merged(state.record, { evicted: names(evictions), deleted: names(deletions) });
  const late = removed.flatMap((pod) => lateWorkloadOf(pod, facts.node) ?? []);
  if (late.length > 0) await state.wrote(await countLateRemovals(services.api, facts.node, late));
  state.notePodAnswers(answers);
}

/** A node has one pod at a time in a PDB's queue, so that nodes take turns. Unready pods lead. */
function lanesOf(evictions: readonly Eviction[]): Eviction[][] {
  const lanes = new Map<string, Eviction[]>();
  for (const eviction of evictions.toSorted((a, b) => Number(a.pod.ready) - Number(b.pod.ready))) {
    const key = eviction.pdbUid ?? eviction.pod.uid;
    lanes.set(key, [...(lanes.get(key) ?? []), eviction]);
  }
  return [...lanes.values()];
}

function answerOf(removal: Removal, pdbState: string): PodAnswer {
  return removal.outcome === 'refused' ? { ...removal, pdbState } : { outcome: 'accepted' };
}
