// The drain's own rules, applied without trying anything. It is how a reader with no worker behind it explains a node.
import type { Finding } from '../../blockers/blocker.js';
import { isFinished, type Node, type Pod, qualifiedName } from '../../kubernetes/objects.js';
import { DISRUPTED_TAINT, LOAD_BALANCER_EXCLUSION } from '../../names/names.js';
import { byText } from '../../primitives/text.js';
import type { Facts, PodAnswer } from '../facts.js';
import { refusalFinding } from '../pdb-findings.js';
import { pdbCoverageOf, pdbStateKey, refusesEviction } from '../pdbs.js';
import { stuckFinding, waitFinding } from '../pod-findings.js';
import { decidePod, type DrainContext, tierOf, type Verdict } from '../pods.js';
import { awaitTerminatedStage } from '../stages/await-terminated.js';
import { answerKey } from '../stages/drain.js';
import { type Phase, TERMINATION_STAGES } from '../stages/index.js';
import { decideSurge } from '../surge.js';
import { assess, type Assessment, drainContextOf } from './assess.js';

export interface PodForecast {
  pod: string;
  owner?: string;
  /** Tiers count from 1. A pod that stays has none. */
  tier?: number;
  fate: 'evict' | 'delete' | 'exiting' | 'blocked' | 'stay';
  /** Why it stays, or what comes before its eviction. */
  reason?: string;
  finding?: Finding;
}

/** The phase that the Node alone shows, as the worker last left it. */
export function recordedPhase(node: Node): Phase {
  const isTerminated = node.progress.shutdownAtMs !== undefined;
  const stage = isTerminated
    ? undefined
    : TERMINATION_STAGES.find(({ isUnfinishedOn }) => isUnfinishedOn(node));
  return (stage ?? awaitTerminatedStage).phase;
}

/** What the API server would answer an eviction with, if that is no. */
function expectedRefusal(pod: Pod, { pdbs }: Facts): (PodAnswer & { outcome: 'refused' }) | undefined {
  const coverage = pdbCoverageOf(pod, pdbs);
  return refusesEviction(coverage)
    ? { outcome: 'refused', pdbState: pdbStateKey(coverage), byPdb: true, message: '' }
    : undefined;
}

export function asCordoned(node: Node, cordonedAtMs: number): Node {
  return {
    ...node,
    unschedulable: true,
    taints: [...node.taints, DISRUPTED_TAINT],
    labels: { ...node.labels, [LOAD_BALANCER_EXCLUSION.key]: LOAD_BALANCER_EXCLUSION.value },
    progress: {
      cordonedAtMs,
      excludedAtMs: cordonedAtMs,
      ...Object.fromEntries(Object.entries(node.progress).filter(([, atMs]) => atMs !== undefined)),
    },
  };
}

/** Predicts a worker's assessment after it has recorded its progress and the PDBs have refused their evictions. */
export function forecast(facts: Facts, nowMs: number): Assessment {
  const podAnswers = new Map(
    facts.pods.flatMap((pod) => {
      const answer = expectedRefusal(pod, facts);
      return answer ? [[answerKey(pod, 'evict'), answer] as const] : [];
    }),
  );
  const assessment = assess({ ...facts, podAnswers }, nowMs);
  const { action } = assessment;
  if (!action?.progress) return assessment;
  return forecast(
    { ...facts, node: { ...facts.node, progress: { ...facts.node.progress, ...action.progress } } },
    nowMs,
  );
}

/** `kubectl drain` and the autoscalers have no tiers, ignore do-not-disrupt, leave DaemonSets and await stuck pods. */
function decideAsKubectl(pod: Pod): Verdict {
  if (isFinished(pod) && !pod.deletion) return { action: 'stay', reason: 'finished' };
  if (pod.isStatic || pod.isDaemon)
    return { action: 'stay', reason: pod.isStatic ? 'static' : "a DaemonSet's" };
  return pod.deletion ? { action: 'wait', reason: 'exiting' } : { action: 'evict' };
}

/** Every pod's fate, in the order of leaving. */
export function forecastPods(
  facts: Facts,
  nowMs: number,
  rules: 'karpenter' | 'kubectl' = 'karpenter',
): PodForecast[] {
  const context = drainContextOf(facts, nowMs);
  const forecasts = facts.pods.map((pod): PodForecast => {
    const verdict = rules === 'kubectl' ? decideAsKubectl(pod) : decidePod(pod, context);
    const named = {
      pod: qualifiedName(pod),
      owner: pod.controller && `${pod.controller.kind}/${pod.controller.name}`,
    };
    if (verdict.action === 'stay') return { ...named, fate: 'stay', reason: verdict.reason };
    const surge =
      verdict.action === 'evict' && rules !== 'kubectl' ? decideSurge(pod, facts, nowMs) : undefined;
    if (surge?.step === 'start')
      return {
        ...named,
        tier: tierOf(pod, context) + 1,
        fate: 'evict',
        reason: 'once its replacement is Ready',
      };
    const finding = surge?.step === 'wait' ? surge.finding : obstacleOf(pod, verdict, facts, context);
    const fate = verdict.action === 'wait' ? 'exiting' : verdict.action;
    const tier = rules === 'kubectl' ? 1 : tierOf(pod, context) + 1;
    return { ...named, tier, fate: finding ? 'blocked' : fate, finding };
  });
  return forecasts.sort((a, b) => (a.tier ?? 9) - (b.tier ?? 9) || byText(a.pod, b.pod));
}

function obstacleOf(pod: Pod, verdict: Verdict, facts: Facts, context: DrainContext): Finding | undefined {
  const { nowMs } = context;
  if (verdict.action === 'wait') {
    if (verdict.reason === 'exiting') return stuckFinding(pod, facts, nowMs);
    return waitFinding(pod, verdict.reason, facts, context);
  }
  const answer = verdict.action === 'evict' ? expectedRefusal(pod, facts) : undefined;
  return answer && refusalFinding(pod, pdbCoverageOf(pod, facts.pdbs), answer, facts, nowMs);
}
