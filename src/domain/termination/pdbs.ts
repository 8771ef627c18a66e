import { type Pdb, type Pod, selects } from '../kubernetes/objects.js';
import { byText } from '../primitives/text.js';
import type { ClusterFacts } from './facts.js';

export type PdbCoverage =
  | { state: 'none' }
  | { state: 'open' | 'exhausted' | 'unsatisfiable' | 'unhealthy' | 'uncountable'; pdb: Pdb }
  | { state: 'overlap'; pdbs: Pdb[] };

/** Mirrors the API server's checks, to explain a refusal and to tell when to ask again. The API server decides. */
// https://github.com/kubernetes/kubernetes/blob/master/pkg/registry/core/pod/storage/eviction.go
export function pdbCoverageOf(pod: Pod, all: readonly Pdb[]): PdbCoverage {
  const pdbs = all.filter((pdb) => selects(pdb, pod));
  const [pdb] = pdbs;
  if (!pdb || pod.phase === 'Pending') return { state: 'none' };
  if (pdbs.length > 1) return { state: 'overlap', pdbs: pdbs.toSorted(strictestFirst) };

  const { currentHealthy, desiredHealthy, expectedPods } = pdb;
  // https://kubernetes.io/docs/tasks/run-application/configure-pdb/#unhealthy-pod-eviction-policy
  if (!pod.ready) {
    const spare =
      pdb.unhealthyPodEvictionPolicy === 'AlwaysAllow' ||
      (desiredHealthy > 0 && currentHealthy >= desiredHealthy);
    if (spare) return { state: 'open', pdb };
  }
  if (pdb.syncFailed) return { state: 'uncountable', pdb };
  if (!pdb.statusIsCurrent) return { state: 'exhausted', pdb };
  if (pdb.disruptionsAllowed > 0) return { state: 'open', pdb };
  if (expectedPods === 0) return { state: 'uncountable', pdb };
  if (!pod.ready) return { state: 'unhealthy', pdb };
  return { state: desiredHealthy >= expectedPods ? 'unsatisfiable' : 'exhausted', pdb };
}

/** Whether the API server would refuse the eviction just now. */
export function refusesEviction({ state }: PdbCoverage): boolean {
  return state !== 'none' && state !== 'open';
}

export function unschedulableUnder(
  pdb: Pdb,
  { unschedulable }: Pick<ClusterFacts, 'unschedulable'>,
): Pod | undefined {
  const pods = unschedulable.filter((pod) => !pod.deletion && selects(pdb, pod));
  return pods.sort((a, b) => a.createdAtMs - b.createdAtMs || byText(a.name, b.name))[0];
}

/** How many of its pods may be down at once. */
export function slackOf({ expectedPods, desiredHealthy }: Pdb): number {
  return expectedPods - desiredHealthy;
}

function strictestFirst(left: Pdb, right: Pdb): number {
  return slackOf(left) - slackOf(right) || byText(left.name, right.name);
}

/** Changes whenever a refused eviction is worth asking for again. */
export function pdbStateKey(coverage: PdbCoverage): string {
  switch (coverage.state) {
    case 'none':
      return '';
    case 'overlap':
      return coverage.pdbs.map(({ uid }) => uid).join();
    case 'open':
      // The PDB may have closed and opened again unseen, so every version of an open PDB counts.
      return `${coverage.pdb.uid} open ${coverage.pdb.resourceVersion}`;
    default:
      return `${coverage.pdb.uid} ${coverage.state}`;
  }
}
