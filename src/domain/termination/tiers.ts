// Which of the pods that have to leave may do so now.
import { ceilingOf } from '../interruptions/notices.js';
import type { Pod } from '../kubernetes/objects.js';
import { earliest, SECOND_MS } from '../primitives/time.js';
import type { Facts } from './facts.js';
import { openNotices } from './group.js';
import { pdbCoverageOf, refusesEviction } from './pdbs.js';
import { type DrainContext, LAST_TIER, tierOf, type Verdict } from './pods.js';
import { decideSurge } from './surge.js';

/** How much sooner than its grace a pod is evicted before a fixed end, for the request and the kubelet. */
const START_MARGIN_MS = 5 * SECOND_MS;

export interface Judged {
  pod: Pod;
  verdict: Verdict;
}

/** `nextAtMs` is when time alone makes another pod due. */
export function duePods(
  leaving: readonly Judged[],
  facts: Facts,
  context: DrainContext,
): { due: Set<Judged>; nextAtMs?: number } {
  const due = new Set(leaving.filter(({ verdict }) => verdict.action === 'delete'));
  const inTiers = leaving.filter((judged) => !due.has(judged));
  const tiers = [...new Set(inTiers.map(({ pod }) => tierOf(pod, context)))].sort((a, b) => a - b);

  for (const [index, tier] of tiers.entries()) {
    // A protection can last for hours. Later pods need not wait for that, but the agents that serve the node do.
    const mayGo = (pod: Pod): boolean => index === 0 || (!pod.isDaemon && tier !== LAST_TIER);
    const members = inTiers.filter(({ pod }) => tierOf(pod, context) === tier && mayGo(pod));
    for (const member of members) due.add(member);
    if (context.isKarpenters || !members.every((member) => waitsOnProtection(member, facts, context))) break;
  }

  const { reclaimAtMs, hook } = openNotices(facts.node);
  const endMs = earliest(reclaimAtMs, hook && ceilingOf(hook));
  if (endMs === undefined) return { due };
  const startAtMs = ({ pod }: Judged): number => endMs - pod.graceMs - START_MARGIN_MS;
  for (const judged of inTiers) if (context.nowMs >= startAtMs(judged)) due.add(judged);
  return { due, nextAtMs: earliest(...inTiers.filter((judged) => !due.has(judged)).map(startAtMs)) };
}

function waitsOnProtection({ pod, verdict }: Judged, facts: Facts, { nowMs }: DrainContext): boolean {
  if (verdict.action === 'wait') return verdict.reason === 'do-not-disrupt' || verdict.reason === 'rollout';
  return refusesEviction(pdbCoverageOf(pod, facts.pdbs)) && decideSurge(pod, facts, nowMs).step === 'evict';
}
