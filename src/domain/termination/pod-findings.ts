// The wording of what a pod can block a drain with.
import type { BlockerKind, Finding } from '../blocker.js';
import { DO_NOT_DISRUPT } from '../names.js';
import { qualifiedName, type Budget, type Node, type Pod } from '../objects.js';
import { quoted, shell } from '../text.js';
import { formatTimestamp } from '../time.js';
import type { Guard } from './budgets.js';
import { setDeadlineCommand } from './deadline.js';
import type { PodAnswer } from './facts.js';
import { protectionOf } from './pods.js';

function about(
  pod: Pod,
  kind: BlockerKind,
  predicate: string,
  clearsByItself: boolean,
  fix?: string,
): Finding {
  const owner = pod.controller && `${pod.controller.kind}/${pod.controller.name}`;
  const message = `Pod ${qualifiedName(pod)}${owner ? ` of ${owner}` : ''} ${predicate}.`;
  return { kind, subject: `pod/${qualifiedName(pod)}`, owner, message, clearsByItself, fix };
}

function patchBudget({ namespace, name }: Budget, spec: object): string {
  return shell`kubectl -n ${namespace} patch pdb ${name} --type merge -p ${JSON.stringify({ spec })}`;
}

export function refusalFinding(pod: Pod, guard: Guard, answer: PodAnswer & { outcome: 'refused' }): Finding {
  if (guard.state === 'overlap') {
    const names = guard.budgets.map(qualifiedName).join(' and ');
    const spare = guard.budgets.slice(1).map(({ name }) => shell`${name}`);
    const fix = shell`kubectl -n ${pod.namespace} delete pdb ` + spare.join(' ');
    return about(
      pod,
      'BudgetsOverlap',
      `is selected by PDBs ${names}; Kubernetes evicts no pod with more than one, so keep only the strictest, named first`,
      false,
      fix,
    );
  }
  if (!answer.byBudget || guard.state === 'unguarded' || guard.state === 'open') {
    return about(pod, 'EvictionRefused', `could not be removed: ${quoted(answer.message, 300)}`, true);
  }

  const { budget } = guard;
  const pdb = `PDB ${qualifiedName(budget)}`;
  const needs = `${budget.desiredHealthy} of ${budget.expectedPods} pods healthy`;
  switch (guard.state) {
    case 'exhausted':
      return about(
        pod,
        'BudgetExhausted',
        `waits for ${pdb}, which needs ${needs} and has none to spare`,
        true,
      );
    case 'unsatisfiable': {
      const allowOne = budget.hasFixedMinimum
        ? { minAvailable: budget.expectedPods - 1 }
        : { minAvailable: null, maxUnavailable: 1 };
      const fix = patchBudget(budget, allowOne);
      return about(
        pod,
        'BudgetUnsatisfiable',
        `is held by ${pdb}, which needs ${needs} and so allows no eviction`,
        false,
        fix,
      );
    }
    case 'uncountable': {
      const predicate = `is held by ${pdb}, which cannot count its pods; for a DaemonSet's, a Job's or bare pods it needs a whole-number minAvailable`;
      return about(pod, 'BudgetUncountable', predicate, false);
    }
    case 'unhealthy': {
      const fix = patchBudget(budget, { unhealthyPodEvictionPolicy: 'AlwaysAllow' });
      return about(
        pod,
        'BudgetGuardsUnhealthyPod',
        `is not Ready, yet ${pdb} protects it until it has ${needs}`,
        false,
        fix,
      );
    }
  }
}

export function protectedFinding(pod: Pod): Finding {
  const protection = protectionOf(pod);
  const until = protection.kind === 'timed' ? ` until ${formatTimestamp(protection.untilMs)}` : '';
  const fix = shell`kubectl -n ${pod.namespace} annotate pod ${pod.name} ${`${DO_NOT_DISRUPT}-`}`;
  const ends = pod.doNotDisrupt !== 'true' || pod.controller?.kind === 'Job';
  return about(pod, 'DoNotDisrupt', `is protected by ${DO_NOT_DISRUPT}${until}`, ends, fix);
}

export function recreatedFinding(pod: Pod, node: Node): Finding {
  const predicate =
    'keeps being put back on this node despite the cordon, so evicting it again would only bring another';
  return about(pod, 'PodRecreated', predicate, false, setDeadlineCommand(node));
}

/** One finding for all exiting pods: it names the one with the most time left. */
export function exitingFinding(pods: readonly Pod[], node: Node): Finding {
  const dueAtMs = (pod: Pod): number => pod.deletion?.dueAtMs ?? 0;
  const last = pods.reduce((latest, pod) => (dueAtMs(pod) > dueAtMs(latest) ? pod : latest));
  const grace = `the grace of ${qualifiedName(last)} ends last, at ${formatTimestamp(dueAtMs(last))}`;
  return {
    kind: node.ready ? 'PodsExiting' : 'KubeletDown',
    subject: `node/${node.name}`,
    message: node.ready
      ? `Waiting for pods to exit; ${grace}.`
      : `The node is not Ready, so its pods may never finish; ${grace}, and the drain goes on a minute later.`,
    clearsByItself: true,
  };
}
