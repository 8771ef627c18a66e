// What would block a drain. The rules are a termination's own, and kubectl's where those differ.
import { HOOK_POINTS } from '../annotations/hook-run.js';
import type { BlockerKind, Finding } from '../blockers/blocker.js';
import { type Pdb, type Pod, qualifiedName } from '../kubernetes/objects.js';
import { openerOfPdbs } from '../kubernetes/operators.js';
import { DO_NOT_DISRUPT, SAFE_TO_EVICT } from '../names/names.js';
import { type Move, remedyForDelay } from '../placement/drains.js';
import { drainContextOf } from '../termination/assessment/assess.js';
import { forecastPods } from '../termination/assessment/forecast.js';
import type { Facts } from '../termination/facts.js';
import { hooksAhead } from '../termination/hook-time.js';
import { protectingAnnotations } from '../termination/pod-findings.js';
import { unmetPreconditions } from '../termination/preconditions.js';
import { sharedInstanceFindings } from '../termination/shared-instance.js';
import { planLocalVolumes } from '../termination/volumes.js';
import { type Cause, subjectOf } from './report.js';

/** For a blocker whose own fix is for one pod, or overrides a protection, or that has none. */
const ADVICE: Partial<Record<BlockerKind, string>> = {
  BudgetExhausted: 'Get its other pods Ready first.',
  BudgetUnsatisfiable: 'Run one more replica than its PDB needs, or let the PDB allow one disruption.',
  BudgetsOverlap: 'Narrow the selectors until each pod has one PDB.',
  ReplacementUnschedulable: 'Make room for its Pending pod first.',
  DoNotDisrupt: 'Let it finish first, or take the annotation out of its template.',
  LocalVolume: 'Move the data off the node first.',
  Held: 'Ask whoever set the hold, and then run mortise resume.',
  PodFinalizer: "Have the finalizer's controller finish with it.",
};

/** Which tools heed each annotation. The pre-flight does not know which of them will drain. */
const HEEDED_BY: Record<string, string> = {
  [DO_NOT_DISRUPT]:
    'Mortise and Karpenter wait for it. kubectl, EKS and cluster-autoscaler evict it regardless.',
  [SAFE_TO_EVICT]:
    "Mortise's retirements and cluster-autoscaler wait for it. kubectl, EKS and Karpenter evict it regardless.",
};

/** Nothing is stuck yet, so a fix is offered only if it repairs the cause and overrides no protection. */
function causeOf({ kind, message, fix }: Finding, subject: Pick<Cause, 'namespace' | 'workload'>): Cause {
  const isRepair =
    fix?.run.every(({ program }) => program !== 'mortise') &&
    !['DoNotDisrupt', 'PodFinalizer', 'InstanceShared'].includes(kind);
  return {
    verdict: 'blocks',
    kind,
    ...subject,
    message,
    ...(isRepair ? { fix } : { advice: ADVICE[kind] ?? 'See the message.' }),
  };
}

/** `facts` have only this pod and its PDBs. */
export function podBlockers(pod: Pod, facts: Facts, nowMs: number): Cause[] {
  const [ours] = forecastPods(facts, nowMs);
  const [kubectls] = forecastPods({ ...facts, isDrainedByOthers: true }, nowMs, 'kubectl');
  const owner = facts.pdbs.find((pdb) => pdb.owner)?.owner;
  const operator = openerOfPdbs(pod.labels);
  const isSurged = ours?.fate === 'evict' && ours.reason !== undefined;

  const findings = new Map(
    [kubectls?.finding, ours?.finding].flatMap((finding) =>
      finding ? [[finding.kind, finding] as const] : [],
    ),
  );
  return [...findings.values()].map((finding): Cause => {
    const cause = causeOf(finding, subjectOf(pod));
    if (finding.kind === 'DoNotDisrupt') {
      const remarks = protectingAnnotations(pod, drainContextOf(facts, nowMs)).flatMap(
        ([key]) => HEEDED_BY[key] ?? [],
      );
      return { ...cause, message: [cause.message, ...remarks].join(' ') };
    }
    if (finding.kind.startsWith('Surge')) return { ...cause, verdict: 'risky' };
    if (isSurged)
      return {
        ...cause,
        verdict: 'risky',
        message: `${cause.message} Mortise gets past that with a surge, and no other tool does.`,
      };
    if (operator && ['BudgetUnsatisfiable', 'BudgetExhausted', 'BudgetUncountable'].includes(finding.kind))
      return {
        verdict: 'unknown',
        kind: finding.kind,
        namespace: pod.namespace,
        // Each node's agent has an owner of its own, and one row does for all.
        workload: pod.endsWithNode ? `${pod.controller?.kind ?? 'Pod'}/*` : cause.workload,
        message: `${operator} guards pod ${qualifiedName(pod)} with a PDB, and lets it go after the cordon if its data is safe elsewhere.`,
        advice: `Check that ${operator} reports all its replicas as healthy.`,
      };
    // Whether the operator opens its PDB shows only once the node is cordoned.
    if (
      owner &&
      finding.clearsByItself &&
      finding.kind !== 'BudgetExhausted' &&
      finding.kind.startsWith('Budget')
    )
      return {
        ...cause,
        verdict: 'unknown',
        fix: undefined,
        advice: `Check that ${owner} moves its pods off a cordoned node.`,
      };
    return cause;
  });
}

export function nodeBlockers(facts: Facts, nowMs: number): Cause[] {
  const { node, pods, localVolumes } = facts;
  const own = [...unmetPreconditions(facts, nowMs), ...sharedInstanceFindings(facts, nowMs)].map((finding) =>
    causeOf(finding, { namespace: '', workload: `Node/${node.name}` }),
  );
  const volumes = (planLocalVolumes(facts, drainContextOf(facts, nowMs))?.findings ?? []).map((finding) => {
    const { namespace = '', name = '' } =
      localVolumes.find((volume) => `pv/${volume.name}` === finding.subject)?.claim ?? {};
    const user = pods.find((pod) => pod.namespace === namespace && pod.claimNames.includes(name));
    return causeOf(
      finding,
      user ? subjectOf(user) : { namespace, workload: `PersistentVolumeClaim/${name}` },
    );
  });
  // How long a hook takes is known only to its owner.
  const hooks = hooksAhead(facts, HOOK_POINTS).map(({ name, description, pod }): Cause => ({
    verdict: 'unknown',
    kind: 'AwaitingHook',
    ...(pod ? subjectOf(pod) : { namespace: '', workload: `Hook/${name}` }),
    message: `${description} would be waited for, but only in a drain that is Mortise's.`,
    advice: 'Check that its owner is running.',
  }));
  return [...own, ...volumes, ...hooks];
}

/** `stranded` is how many pods of its PDB could not start while their node was being drained. */
export function placementCause(
  { pod, placement, isDelayed }: Move,
  pdb: Pdb | undefined,
  stranded: number,
): Cause | undefined {
  const subject = subjectOf(pod);
  const opening = `Pod ${qualifiedName(pod)}`;
  const shutsPdb = pdb && stranded > Math.max(1, pdb.disruptionsAllowed);
  const shut = `PDB ${pdb?.name ?? ''} would then allow no more evictions, and the drain would never end.`;

  if (placement.outcome === 'unknown') {
    const message = `Mortise cannot tell where pod ${qualifiedName(pod)} would go: ${placement.reason}.`;
    return {
      verdict: 'unknown',
      kind: 'PlacementUnknown',
      ...subject,
      message,
      advice: 'Check by hand that another node can take it.',
    };
  }
  if (placement.outcome === 'nowhere') {
    const message = `${opening} would have nowhere to go (${placement.reason}).${shutsPdb ? ` ${shut}` : ''}`;
    return {
      verdict: 'blocks',
      kind: 'NowhereToGo',
      ...subject,
      message,
      advice: 'Add a node that it fits, or loosen the rule that keeps it off the others.',
    };
  }
  if (!isDelayed) return undefined;
  return {
    verdict: shutsPdb ? 'blocks' : 'risky',
    kind: 'PendingDuringDrain',
    ...subject,
    message: `${opening} could start again only once its old node has been emptied or has gone.${shutsPdb ? ` ${shut}` : ''}`,
    advice: remedyForDelay(pod),
  };
}
