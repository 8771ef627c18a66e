// The drain's own rules, applied without trying anything. It is how a reader with no worker behind it explains a node.
import type { Finding } from '../blocker.js';
import { DISRUPTED_TAINT, LOAD_BALANCER_EXCLUSION } from '../names.js';
import { type Node, type Pod, qualifiedName } from '../objects.js';
import { byText } from '../text.js';
import { assess, type Assessment, clockOf } from './assess.js';
import { gateOf, guardOf } from './budgets.js';
import { answerKey } from './drain.js';
import type { Facts, Phase, PodAnswer } from './facts.js';
import { protectedFinding, recreatedFinding, refusalFinding, stuckFinding } from './pod-findings.js';
import { decidePod, type DrainClock, tierOf, type Verdict } from './pods.js';
import { decideSurge } from './surge.js';

export interface PodForecast {
  pod: string;
  owner?: string;
  /** From 1. Absent for a pod that stays. */
  tier?: number;
  fate: 'evict' | 'delete' | 'exiting' | 'blocked' | 'stay';
  /** Why it stays, or what comes before its eviction. */
  reason?: string;
  finding?: Finding;
}

/** As the worker last left it on the Node. */
export function recordedPhase({ progress, blocked, deletedAtMs }: Node): Phase {
  if (progress.shutdownAtMs !== undefined) return 'AwaitingTermination';
  if (progress.cordonedAtMs === undefined)
    return blocked || deletedAtMs === undefined ? 'Queued' : 'Cordoning';
  if (progress.drainedAtMs === undefined) return 'Draining';
  const kinds = blocked?.blockers.map(({ kind }) => kind) ?? [];
  if (kinds.includes('VolumeAttached')) return 'DetachingVolumes';
  return kinds.includes('LoadBalancerTarget') ? 'Deregistering' : 'Terminating';
}

/** What the API server would answer an eviction with, if that is no. */
function expectedRefusal(pod: Pod, { budgets }: Facts): (PodAnswer & { outcome: 'refused' }) | undefined {
  const guard = guardOf(pod, budgets);
  return guard.state === 'open' || guard.state === 'unguarded'
    ? undefined
    : { outcome: 'refused', gate: gateOf(guard), byBudget: true, message: '' };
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

/** The assessment that a worker would come to once it had made its notes and been refused what budgets refuse. */
export function forecast(facts: Facts, nowMs: number): Assessment {
  const podAnswers = new Map(
    facts.pods.flatMap((pod) => {
      const answer = expectedRefusal(pod, facts);
      return answer ? [[answerKey(pod, 'evict'), answer] as const] : [];
    }),
  );
  const assessment = assess({ ...facts, podAnswers }, nowMs);
  const { action } = assessment;
  if (action?.type !== 'record') return assessment;
  return forecast(
    { ...facts, node: { ...facts.node, progress: { ...facts.node.progress, ...action.progress } } },
    nowMs,
  );
}

/** `kubectl drain` and the autoscalers: no tiers, no do-not-disrupt, DaemonSets stay, and a stuck pod is awaited. */
function decideAsKubectl(pod: Pod): Verdict {
  if (pod.phase === 'Succeeded' || pod.phase === 'Failed') return { action: 'leave', reason: 'finished' };
  if (pod.isStatic || pod.isDaemon)
    return { action: 'leave', reason: pod.isStatic ? 'static' : "a DaemonSet's" };
  return pod.deletion ? { action: 'wait', reason: 'exiting' } : { action: 'evict' };
}

/** Every pod's fate, in the order of leaving. */
export function forecastPods(
  facts: Facts,
  nowMs: number,
  rules: 'karpenter' | 'kubectl' = 'karpenter',
): PodForecast[] {
  const clock = clockOf(facts, nowMs);
  const forecasts = facts.pods.map((pod): PodForecast => {
    const verdict = rules === 'kubectl' ? decideAsKubectl(pod) : decidePod(pod, clock);
    const named = {
      pod: qualifiedName(pod),
      owner: pod.controller && `${pod.controller.kind}/${pod.controller.name}`,
    };
    if (verdict.action === 'leave') return { ...named, fate: 'stay', reason: verdict.reason };
    const surge =
      verdict.action === 'evict' && rules !== 'kubectl' ? decideSurge(pod, facts, nowMs) : undefined;
    if (surge?.step === 'start')
      return { ...named, tier: tierOf(pod) + 1, fate: 'evict', reason: 'once its replacement is Ready' };
    const finding = surge?.step === 'wait' ? surge.finding : obstacleOf(pod, verdict, facts, clock);
    const fate = verdict.action === 'wait' ? 'exiting' : verdict.action;
    return {
      ...named,
      tier: rules === 'kubectl' ? 1 : tierOf(pod) + 1,
      fate: finding ? 'blocked' : fate,
      finding,
    };
  });
  return forecasts.sort((a, b) => (a.tier ?? 9) - (b.tier ?? 9) || byText(a.pod, b.pod));
}

function obstacleOf(pod: Pod, verdict: Verdict, facts: Facts, { nowMs }: DrainClock): Finding | undefined {
  if (verdict.action === 'wait') {
    if (verdict.reason === 'exiting') return stuckFinding(pod, nowMs);
    return verdict.reason === 'recreated' ? recreatedFinding(pod, facts) : protectedFinding(pod);
  }
  const answer = verdict.action === 'evict' ? expectedRefusal(pod, facts) : undefined;
  return answer && refusalFinding(pod, guardOf(pod, facts.budgets), answer, facts);
}
