import { deleteProbe } from '../clients/kubernetes/probes.js';
import { every } from '../clients/retry.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { Pod } from '../domain/kubernetes/objects.js';
import { PROBE_LABEL } from '../domain/names/names.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import { PROBE_LIFETIME_MS } from '../domain/probe/manifest.js';
import type { ClusterContext } from './context.js';

const POLL_MS = 5 * SECOND_MS;

/** A replacement removes its own probe pods. This is for those of one that has ended in some other way. */
export function removeLeftOverProbes(context: ClusterContext): Promise<void> {
  const { api, cache, signal } = context;
  const queue = new WorkQueue<Pod>(context, 'remove a probe pod', 4, (pod) => deleteProbe(api, pod, signal));
  function isLeftOver({ labels, createdAtMs }: Pod): boolean {
    const isTried = cache.nodesOn(labels[PROBE_LABEL]).some(({ rollout }) => rollout !== undefined);
    // The watch of Nodes may be behind that of pods.
    return Date.now() >= createdAtMs + (isTried ? PROBE_LIFETIME_MS : POLL_MS);
  }
  function poll(): void {
    if (cache.problem) return;
    for (const pod of cache.pods.group('probes/').filter(isLeftOver)) queue.add(pod.uid, pod);
  }
  return every(POLL_MS, poll, signal);
}
