// PodDisruptionBudgets and the Eviction API.
import { deletePod, isActive } from './kubelet.js';

/** Every simulated PDB lets one pod be unavailable. */
export function budgetOf({ pods, replicas }) {
  const currentHealthy = pods.filter((pod) => pod.isReady && isActive(pod)).length;
  const desiredHealthy = Math.max(0, replicas - 1);
  const disruptionsAllowed = Math.max(0, currentHealthy - desiredHealthy);
  return { expectedPods: replicas, currentHealthy, desiredHealthy, disruptionsAllowed };
}

// https://github.com/kubernetes/kubernetes/blob/master/pkg/registry/core/pod/storage/eviction.go
export function mayEvict(pod) {
  const { pdb } = pod.workload;
  if (!pdb || pod.phase !== 'Running' || pod.deletedAtMs !== undefined) return true;
  const { currentHealthy, desiredHealthy, disruptionsAllowed } = budgetOf(pod.workload);
  if (!pod.isReady && (pdb === 'AlwaysAllow' || (currentHealthy >= desiredHealthy && desiredHealthy > 0)))
    return true;
  return disruptionsAllowed > 0;
}

/** Returns false if a PDB refuses. With `isForced` it is a deletion, which asks no PDB. */
export function evict(world, pod, { isForced = false } = {}) {
  if (!isForced && !mayEvict(pod)) return false;
  if (isActive(pod)) {
    world.tell(
      `Mortise ${isForced ? 'deletes' : 'evicts'} ${pod.name} from ${pod.machine?.name ?? 'no node'}.`,
    );
    world.announce('eviction', pod);
  }
  deletePod(world, pod);
  return true;
}
