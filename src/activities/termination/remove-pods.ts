import { deletePod, evictPod, podExists, type Removal } from '../../clients/kubernetes/pods.js';
import { abandonSurge, surgePod } from '../../clients/kubernetes/surges.js';
import type { Pod } from '../../domain/objects.js';
import { answerKey } from '../../domain/termination/drain.js';
import type { Facts, PodAnswer } from '../../domain/termination/facts.js';
import type { Deletion, Eviction, Surger, Wave } from '../../domain/termination/plan.js';
import { allFinished } from '../all-finished.js';
import { countRemoval } from './counts.js';
import { announceDeletion, announceEviction, announceSurge } from './events.js';
import type { StepScope } from './node-watch.js';

/** One wave of surges, evictions and deadline deletions. An eviction can wait its turn while its node changes. */
export async function removePods(
  scope: StepScope,
  facts: Facts,
  { evictions, deletions, surges, abandons }: Wave,
  isStillToEvict: (pod: Pod) => boolean,
): Promise<{ answers: Map<string, PodAnswer>; removed: Pod[] }> {
  const { services, signal } = scope;
  const answers = new Map<string, PodAnswer>();
  const removed: Pod[] = [];

  async function evict({ pod, gate, shortfall }: Eviction): Promise<Removal | undefined> {
    const isGuarded = gate !== '';
    // Evicting a pod that has been replaced fails, yet spends its budget for two minutes.
    const isGone = isGuarded && !(await podExists(services.api, pod, signal));
    // Only a guarded pod has waited since its wave was planned.
    if (isGuarded && !isStillToEvict(pod)) return undefined;
    const removal: Removal = isGone ? { outcome: 'gone' } : await evictPod(services.api, pod, signal);
    countRemoval(facts, 'evicted', removal);
    if (removal.outcome === 'accepted') {
      removed.push(pod);
      announceEviction(scope, pod, shortfall);
    }
    return removal;
  }

  async function evictInTurn(lane: Eviction[]): Promise<void> {
    for (const eviction of lane) {
      const removal = await services.budgetQueues.inTurn(eviction, () => evict(eviction));
      if (!removal) return;
      answers.set(answerKey(eviction.pod, 'evict'), answerOf(removal, eviction.gate));
    }
  }

  async function deleteForDeadline({ pod, graceSeconds }: Deletion): Promise<void> {
    const removal = await deletePod(services.api, pod, graceSeconds, signal);
    countRemoval(facts, 'deleted', removal);
    if (removal.outcome === 'accepted') {
      removed.push(pod);
      announceDeletion(scope, pod, graceSeconds);
    }
    answers.set(answerKey(pod, 'delete'), answerOf(removal, ''));
  }

  async function surge(surger: Surger): Promise<void> {
    const answer = await surgePod(services.api, surger, signal);
    if (answer.outcome === 'accepted') announceSurge(scope, surger.pod);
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
  return { answers, removed };
}

/** A node has one pod at a time in a budget's queue, so that nodes take turns. Unready pods lead. */
function lanesOf(evictions: readonly Eviction[]): Eviction[][] {
  const lanes = new Map<string, Eviction[]>();
  for (const eviction of evictions.toSorted((a, b) => Number(a.pod.ready) - Number(b.pod.ready))) {
    const key = eviction.budgetUid ?? eviction.pod.uid;
    lanes.set(key, [...(lanes.get(key) ?? []), eviction]);
  }
  return [...lanes.values()];
}

function answerOf(removal: Removal, gate: string): PodAnswer {
  return removal.outcome === 'refused' ? { ...removal, gate } : { outcome: 'accepted' };
}
