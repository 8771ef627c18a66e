import { deletePod, evictPod, podExists, type Removal } from '../../clients/kubernetes/pods.js';
import { abandonSurge, surgePod } from '../../clients/kubernetes/surges.js';
import type { Pod } from '../../domain/objects.js';
import { answerKey } from '../../domain/termination/drain.js';
import type { Facts, PodAnswer } from '../../domain/termination/facts.js';
import type { Deletion, Eviction, Surger, Wave } from '../../domain/termination/plan.js';
import { countRemoval } from './counts.js';
import { announceDeletion, announceEviction, announceSurge } from './events.js';
import type { StepScope } from './node-watch.js';

/** One wave of surges, evictions and deadline deletions. */
export async function removePods(
  scope: StepScope,
  facts: Facts,
  { evictions, deletions, surges, abandons }: Wave,
): Promise<{ answers: Map<string, PodAnswer>; removed: Pod[] }> {
  const { services, signal } = scope;
  const answers = new Map<string, PodAnswer>();
  const removed: Pod[] = [];

  async function evictInTurn(lane: Eviction[]): Promise<void> {
    let refusal: Removal | undefined;
    for (const { pod, gate, shortfall } of lane) {
      // Evicting a pod that has been replaced fails, yet spends its budget for two minutes.
      const isGone = !refusal && gate !== '' && !(await podExists(services.api, pod, signal));
      const removal: Removal =
        refusal ?? (isGone ? { outcome: 'gone' } : await evictPod(services.api, pod, signal));
      if (!refusal) countRemoval(facts, 'evicted', removal);
      if (removal.outcome === 'refused' && removal.byBudget && pod.ready) refusal = removal;
      if (removal.outcome === 'accepted') {
        removed.push(pod);
        announceEviction(scope, pod, shortfall);
      }
      answers.set(answerKey(pod, 'evict'), answerOf(removal, gate));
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

  await Promise.all([
    ...abandons.map(abandon),
    ...surges.map(surge),
    ...lanesOf(evictions).map(evictInTurn),
    ...deletions.map(deleteForDeadline),
  ]);
  return { answers, removed };
}

/**
 * Pods of one budget go one by one: at once they would collide on its status, which the API server retries
 * only after half a second. Unready pods lead, since a refusal of a ready pod answers for the rest.
 */
function lanesOf(evictions: readonly Eviction[]): Eviction[][] {
  const lanes = new Map<string, Eviction[]>();
  for (const eviction of evictions.toSorted((a, b) => Number(a.pod.ready) - Number(b.pod.ready))) {
    const key = eviction.gate || eviction.pod.uid;
    lanes.set(key, [...(lanes.get(key) ?? []), eviction]);
  }
  return [...lanes.values()];
}

function answerOf(removal: Removal, gate: string): PodAnswer {
  return removal.outcome === 'refused' ? { ...removal, gate } : { outcome: 'accepted' };
}
