import type { Budget, Pod } from '../objects.js';
import { matches } from '../selector.js';
import { byText } from '../text.js';
import type { ClusterFacts } from './facts.js';

export type Guard =
  | { state: 'unguarded' }
  | { state: 'open' | 'exhausted' | 'unsatisfiable' | 'unhealthy' | 'uncountable'; budget: Budget }
  | { state: 'overlap'; budgets: Budget[] };

/** How a pod's budgets stand. This explains a refusal and tells when to ask again; the API server decides. */
export function guardOf(pod: Pod, all: readonly Budget[]): Guard {
  const budgets = all.filter(
    ({ namespace, selector }) => namespace === pod.namespace && selector && matches(selector, pod.labels),
  );
  const [budget] = budgets;
  if (!budget || pod.phase === 'Pending') return { state: 'unguarded' };
  if (budgets.length > 1) return { state: 'overlap', budgets: budgets.toSorted(strictestFirst) };

  const { currentHealthy, desiredHealthy, expectedPods } = budget;
  if (!pod.ready) {
    const spare = budget.alwaysAllowsUnhealthy || (desiredHealthy > 0 && currentHealthy >= desiredHealthy);
    if (spare) return { state: 'open', budget };
  }
  if (budget.syncFailed) return { state: 'uncountable', budget };
  if (!budget.statusIsCurrent) return { state: 'exhausted', budget };
  if (budget.disruptionsAllowed > 0) return { state: 'open', budget };
  if (expectedPods === 0) return { state: 'uncountable', budget };
  if (!pod.ready) return { state: 'unhealthy', budget };
  return { state: desiredHealthy >= expectedPods ? 'unsatisfiable' : 'exhausted', budget };
}

export function unschedulableUnder(
  { namespace, selector }: Budget,
  { unschedulable }: Pick<ClusterFacts, 'unschedulable'>,
): Pod | undefined {
  const pods = unschedulable.filter(
    (pod) => pod.namespace === namespace && !pod.deletion && selector && matches(selector, pod.labels),
  );
  return pods.sort((a, b) => a.createdAtMs - b.createdAtMs || byText(a.name, b.name))[0];
}

function strictestFirst(left: Budget, right: Budget): number {
  const slack = ({ expectedPods, desiredHealthy }: Budget): number => expectedPods - desiredHealthy;
  return slack(left) - slack(right) || byText(left.name, right.name);
}

/** Changes whenever a refused eviction is worth asking for again. */
export function gateOf(guard: Guard): string {
  switch (guard.state) {
    case 'unguarded':
      return '';
    case 'overlap':
      return guard.budgets.map(({ uid }) => uid).join();
    case 'open':
      // It may have closed and opened again unseen, so every version of an open budget counts.
      return `${guard.budget.uid} open ${guard.budget.resourceVersion}`;
    default:
      return `${guard.budget.uid} ${guard.state}`;
  }
}
