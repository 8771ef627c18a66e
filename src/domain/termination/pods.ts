import { DISRUPTED_TAINT, DO_NOT_DISRUPT } from '../kubernetes/names.js';
import {
  isFinished,
  type Node,
  type Pdb,
  type Pod,
  qualifiedName,
  type Toleration,
} from '../kubernetes/objects.js';
import type { BlockerKind, Finding } from '../lifecycle/blocker.js';
import { quoted, shell } from '../primitives/text.js';
import { earliest, formatTimestamp, MINUTE_MS, parseDuration, SECOND_MS } from '../primitives/time.js';
import { deadlineFix } from './deadline.js';
import type { Facts, PodAnswer } from './facts.js';
import { type PdbCoverage, unschedulableUnder } from './pdbs.js';

/** As in Karpenter's `IsStuckTerminating`, a pod that is this long past its grace period no longer holds up a drain. */
const STUCK_MARGIN_MS = MINUTE_MS;
/** The scheduler may place a pod or two before it sees the cordon. A workload that keeps coming back is bypassing it. */
const MAX_LATE_REMOVALS = 3;

type StayReason =
  | 'finished'
  | 'tolerates the taint'
  | 'static'
  | 'stuck terminating'
  | 'pinned to the node'
  | "a DaemonSet's";

export type Verdict =
  | { action: 'leave'; reason: StayReason }
  | { action: 'delete'; graceSeconds: number }
  | { action: 'evict'; changesAtMs?: number }
  | { action: 'wait'; reason: 'exiting' | 'do-not-disrupt' | 'recreated'; changesAtMs?: number };

export interface DrainClock {
  nowMs: number;
  deadlineMs?: number;
  node: Node;
  leavesDaemons?: boolean;
}

// Which pods stay, and when one is stuck, follows Karpenter's `IsDrainable`.
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/utils/pod/scheduling.go
export function decidePod(pod: Pod, { nowMs, deadlineMs, node, leavesDaemons }: DrainClock): Verdict {
  if (isFinished(pod)) return { action: 'leave', reason: 'finished' };
  if (pod.tolerations.some(toleratesDisruption)) return { action: 'leave', reason: 'tolerates the taint' };
  // The API server cannot remove a static pod: https://kubernetes.io/docs/concepts/workloads/pods/static-pods/
  if (pod.isStatic) return { action: 'leave', reason: 'static' };
  if (pod.isDaemon && leavesDaemons) return { action: 'leave', reason: "a DaemonSet's" };
  if (nowMs >= stuckAtMs(pod)) return { action: 'leave', reason: 'stuck terminating' };
  if (pod.deletion) return decideTerminating(pod.deletion, deadlineMs);

  const dueAtMs = deadlineMs === undefined ? undefined : deadlineMs - pod.graceMs;
  const removals = node.lateRemovals[lateWorkloadOf(pod, node) ?? ''] ?? 0;
  if (removals >= MAX_LATE_REMOVALS) {
    if (nowMs < (dueAtMs ?? Infinity)) return { action: 'wait', reason: 'recreated', changesAtMs: dueAtMs };
    // At the deadline one more pod is deleted gracefully. Its successor goes down with the machine.
    if (removals > MAX_LATE_REMOVALS) return { action: 'leave', reason: 'pinned to the node' };
  }

  // This comes before any protection, because waiting longer would eat into the pod's own grace period.
  // https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/node/termination/terminator/terminator.go
  if (deadlineMs !== undefined && nowMs >= deadlineMs - pod.graceMs) {
    return { action: 'delete', graceSeconds: gracefulSeconds(Math.ceil((deadlineMs - nowMs) / SECOND_MS)) };
  }

  const protection = protectionOf(pod);
  if (protection.kind === 'indefinite')
    return { action: 'wait', reason: 'do-not-disrupt', changesAtMs: dueAtMs };
  if (protection.kind === 'timed' && nowMs < protection.untilMs) {
    return { action: 'wait', reason: 'do-not-disrupt', changesAtMs: earliest(dueAtMs, protection.untilMs) };
  }
  return { action: 'evict', changesAtMs: dueAtMs };
}

/** The workload that created this pod after the cordon, if one did. */
export function lateWorkloadOf({ controller, namespace, createdAtMs }: Pod, node: Node): string | undefined {
  const isLate = createdAtMs > Math.max(node.progress.cordonedAtMs ?? Infinity, node.deletedAtMs ?? 0);
  return controller && isLate ? `${namespace}/${controller.kind}/${controller.name}` : undefined;
}

export function stuckAtMs({ deletion }: Pod): number {
  return (deletion?.dueAtMs ?? Infinity) + STUCK_MARGIN_MS;
}

function decideTerminating(deletion: NonNullable<Pod['deletion']>, deadlineMs = Infinity): Verdict {
  // The API server measures a shortened grace from the first delete, not from ours.
  const deletedAtMs = deletion.dueAtMs - deletion.graceMs;
  const graceSeconds = gracefulSeconds(Math.ceil((deadlineMs - deletedAtMs) / SECOND_MS));
  if (graceSeconds * SECOND_MS < deletion.graceMs) return { action: 'delete', graceSeconds };
  return { action: 'wait', reason: 'exiting' };
}

/** With no grace the object would vanish while its containers run, and a StatefulSet would start a duplicate. */
function gracefulSeconds(seconds: number): number {
  return Math.max(1, seconds);
}

// https://kubernetes.io/docs/reference/kubernetes-api/definitions/toleration-v1/
function toleratesDisruption({ key, operator, value, effect }: Toleration): boolean {
  if (effect && effect !== DISRUPTED_TAINT.effect) return false;
  if (key && key !== DISRUPTED_TAINT.key) return false;
  return operator === 'Exists' || ((!operator || operator === 'Equal') && !value);
}

type Protection = { kind: 'none' | 'invalid' | 'indefinite' } | { kind: 'timed'; untilMs: number };

// https://karpenter.sh/docs/concepts/disruption/#pod-level-controls
export function protectionOf({ doNotDisrupt, startedAtMs }: Pod): Protection {
  if (doNotDisrupt === undefined) return { kind: 'none' };
  if (doNotDisrupt === 'true') return { kind: 'indefinite' };
  const durationMs = parseDuration(doNotDisrupt) ?? 0;
  if (durationMs <= 0) return { kind: 'invalid' };
  return startedAtMs === undefined
    ? { kind: 'indefinite' }
    : { kind: 'timed', untilMs: startedAtMs + durationMs };
}

/** Lower tiers leave first, as in Karpenter, so that agents outlive the applications that they serve. */
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/node/termination/terminator/terminator.go
export function tierOf({ isCritical, isDaemon }: Pod): number {
  return (isCritical ? 2 : 0) + (isDaemon ? 1 : 0);
}

// The wording of what a pod can block a drain with.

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
    const predicate = `is selected by PDBs ${names}; Kubernetes evicts no pod with more than one, so keep only the strictest, named first`;
    return about(pod, 'BudgetsOverlap', predicate, false, fix);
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
      const predicate = `is held by ${title}, which needs ${needs} and so allows no eviction`;
      return about(pod, 'BudgetUnsatisfiable', predicate, false, fix);
    }
    case 'uncountable': {
      const predicate = `is held by ${title}, which cannot count its pods; for a DaemonSet's, a Job's or bare pods it needs a whole-number minAvailable`;
      const fix = patchPdb(pdb, { maxUnavailable: null, minAvailable: Math.max(0, pdb.currentHealthy - 1) });
      return about(pod, 'BudgetUncountable', predicate, false, fix);
    }
    case 'unhealthy': {
      const fix = patchPdb(pdb, { unhealthyPodEvictionPolicy: 'AlwaysAllow' });
      const predicate = `is not Ready, yet ${title} protects it until it has ${needs}`;
      return about(pod, 'BudgetGuardsUnhealthyPod', predicate, false, fix);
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
