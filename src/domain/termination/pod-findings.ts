// The wording of what a pod can block a drain with.
import { DO_NOT_DISRUPT } from '../kubernetes/names.js';
import { type Node, type Pdb, type Pod, qualifiedName } from '../kubernetes/objects.js';
import type { BlockerKind, Finding } from '../lifecycle/blocker.js';
import { quoted, shell } from '../primitives/text.js';
import { formatTimestamp } from '../primitives/time.js';
import { deadlineFix } from './deadline.js';
import type { Facts, PodAnswer } from './facts.js';
import { type PdbCoverage, unschedulableUnder } from './pdbs.js';
import { protectionOf } from './pods.js';

export function about(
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

function patchPdb({ namespace, name }: Pdb, spec: object): string {
  return shell`kubectl -n ${namespace} patch pdb ${name} --type merge -p ${JSON.stringify({ spec })}`;
}

export function refusalFinding(
  pod: Pod,
  coverage: PdbCoverage,
  answer: PodAnswer & { outcome: 'refused' },
  facts: Facts,
): Finding {
  if (coverage.state === 'overlap') {
    const names = coverage.pdbs.map(qualifiedName).join(' and ');
    const spare = coverage.pdbs.slice(1).map(({ name }) => shell`${name}`);
    const fix = shell`kubectl -n ${pod.namespace} delete pdb ` + spare.join(' ');
    return about(
      pod,
      'BudgetsOverlap',
      `is selected by PDBs ${names}; Kubernetes evicts no pod with more than one, so keep only the strictest, named first`,
      false,
      fix,
    );
  }
  if (!answer.byPdb || coverage.state === 'none' || coverage.state === 'open') {
    return about(pod, 'EvictionRefused', `could not be removed: ${quoted(answer.message, 300)}`, true);
  }

  const { pdb } = coverage;
  const title = `PDB ${qualifiedName(pdb)}`;
  const needs = `${pdb.desiredHealthy} of ${pdb.expectedPods} pods healthy`;
  switch (coverage.state) {
    case 'exhausted':
      return (
        unschedulableFinding(pod, pdb, facts) ??
        about(pod, 'BudgetExhausted', `waits for ${title}, which needs ${needs} and has none to spare`, true)
      );
    case 'unsatisfiable': {
      const allowOne = pdb.hasFixedMinimum
        ? { minAvailable: pdb.expectedPods - 1 }
        : { minAvailable: null, maxUnavailable: 1 };
      const fix = patchPdb(pdb, allowOne);
      return about(
        pod,
        'BudgetUnsatisfiable',
        `is held by ${title}, which needs ${needs} and so allows no eviction`,
        false,
        fix,
      );
    }
    case 'uncountable': {
      const predicate = `is held by ${title}, which cannot count its pods; for a DaemonSet's, a Job's or bare pods it needs a whole-number minAvailable`;
      return about(
        pod,
        'BudgetUncountable',
        predicate,
        false,
        patchPdb(pdb, { maxUnavailable: null, minAvailable: Math.max(0, pdb.currentHealthy - 1) }),
      );
    }
    case 'unhealthy': {
      const fix = patchPdb(pdb, { unhealthyPodEvictionPolicy: 'AlwaysAllow' });
      return about(
        pod,
        'BudgetGuardsUnhealthyPod',
        `is not Ready, yet ${title} protects it until it has ${needs}`,
        false,
        fix,
      );
    }
  }
}

/** The PDB is used up by a pod that cannot start, so that pod is reported in place of the one that waits. */
function unschedulableFinding(pod: Pod, pdb: Pdb, facts: Facts): Finding | undefined {
  const pending = unschedulableUnder(pdb, facts);
  const predicate = `cannot be scheduled (${quoted(pending?.unschedulable ?? '', 300)}), so PDB ${qualifiedName(pdb)} has no disruption to spare for ${pod.name}. Make room for it, or accept the downtime with a deadline`;
  return (
    pending && {
      ...about(pending, 'ReplacementUnschedulable', predicate, false, deadlineFix(facts)),
      sinceMs: pending.createdAtMs,
    }
  );
}

/** A pod that has had its grace, and that only its finalizers keep. */
export function stuckFinding(pod: Pod, nowMs: number): Finding | undefined {
  const { deletion, finalizers, namespace, name } = pod;
  if (!deletion || finalizers.length === 0 || nowMs < deletion.dueAtMs) return undefined;
  const predicate = `has had its grace and is kept by the finalizer ${quoted(finalizers.join(', '), 200)}. Mortise and Karpenter go on a minute later; other drains wait`;
  const fix = shell`kubectl -n ${namespace} patch pod ${name} --type merge -p ${JSON.stringify({ metadata: { finalizers: null } })}`;
  return { ...about(pod, 'PodFinalizer', predicate, true, fix), sinceMs: deletion.dueAtMs };
}

export function protectedFinding(pod: Pod): Finding {
  const protection = protectionOf(pod);
  const until = protection.kind === 'timed' ? ` until ${formatTimestamp(protection.untilMs)}` : '';
  const fix = shell`kubectl -n ${pod.namespace} annotate pod ${pod.name} ${`${DO_NOT_DISRUPT}-`}`;
  const ends = pod.doNotDisrupt !== 'true' || pod.controller?.kind === 'Job';
  return about(pod, 'DoNotDisrupt', `is protected by ${DO_NOT_DISRUPT}${until}`, ends, fix);
}

export function recreatedFinding(pod: Pod, facts: Facts): Finding {
  const predicate =
    'keeps being put back on this node despite the cordon, so evicting it again would only bring another';
  return about(pod, 'PodRecreated', predicate, false, deadlineFix(facts));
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
