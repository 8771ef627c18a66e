// Dry-run evictions, for another tool's drain. They change nothing, and are the only way to hear from a webhook.
import { evictPod } from '../clients/kubernetes/pods.js';
import { within } from '../clients/retry.js';
import { type Finding, printable } from '../domain/blockers/blocker.js';
import type { Explanation } from '../domain/explain/explanation.js';
import { UNTRIED_EVICTIONS } from '../domain/explain/other-drains.js';
import { qualifiedName } from '../domain/kubernetes/objects.js';
import { formatDuration, SECOND_MS } from '../domain/primitives/time.js';
import { evictionRefusedFinding } from '../domain/termination/pod-findings.js';
import type { Snapshot } from './snapshot.js';

const ANSWER_TIMEOUT_MS = 3 * SECOND_MS;

export async function withTriedEvictions<T extends Explanation>(snapshot: Snapshot, item: T): Promise<T> {
  if (item.kind !== 'Node' || !item.unchecked.includes(UNTRIED_EVICTIONS)) return item;
  const due = new Set(
    item.pods?.flatMap(({ pod, fate }) => (fate === 'evict' || fate === 'blocked' ? pod : [])),
  );
  const pods = snapshot.cache.pods
    .group(item.name)
    .filter((pod) => due.has(qualifiedName(pod)) && !pod.deletion);

  const tries = await Promise.all(
    pods.map(async (pod) => ({
      pod,
      answer: await within(ANSWER_TIMEOUT_MS, evictPod(snapshot.api, pod, { isDryRun: true })).catch(
        () => undefined,
      ),
    })),
  );
  const findings: Finding[] = [];
  const untried = new Set<string>();
  for (const { pod, answer } of tries) {
    if (!answer)
      untried.add(
        `${UNTRIED_EVICTIONS}: a dry run got no answer in ${formatDuration(ANSWER_TIMEOUT_MS)}, so one may be hanging`,
      );
    if (answer?.outcome !== 'refused') continue;
    const isExplained =
      answer.byPdb ||
      item.blockers.some(
        ({ kind, subject }) => kind === 'BudgetsOverlap' && subject === `pod/${qualifiedName(pod)}`,
      );
    if (answer.isForbidden)
      untried.add(`${UNTRIED_EVICTIONS}: you may not create pods/eviction, even as a dry run`);
    else if (answer.message.includes('does not support dry run'))
      untried.add(`${UNTRIED_EVICTIONS}: ${answer.message}`);
    else if (!isExplained) findings.push({ ...evictionRefusedFinding(pod, answer), sinceMs: item.sinceMs });
  }
  const unchecked = [...item.unchecked.filter((what) => what !== UNTRIED_EVICTIONS), ...untried];
  return { ...item, blockers: [...item.blockers, ...findings.map(printable)], unchecked };
}
