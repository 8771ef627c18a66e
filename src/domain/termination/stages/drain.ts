import { blockerKey, type Finding } from '../../blockers/blocker.js';
import type { Pod } from '../../kubernetes/objects.js';
import { earliest, formatTimestamp } from '../../primitives/time.js';
import type { Facts } from '../facts.js';
import { awaitKubeProxy } from '../kube-proxy.js';
import { awaitOtherReplica } from '../last-replica.js';
import { backendFinding, excludeByMs, neededBackends } from '../local-traffic.js';
import { refusalFinding } from '../pdb-findings.js';
import { pdbCoverageOf, pdbStateKey, unschedulableUnder } from '../pdbs.js';
import { exitingFinding, stuckFinding, unansweredEvictionFinding, waitFinding } from '../pod-findings.js';
import { decidePod, type DrainContext, stuckAtMs, type Verdict } from '../pods.js';
import { planPreconditions, skipsToTermination } from '../preconditions.js';
import { type Plan, record, type TerminationStage, type Wave } from '../stage.js';
import { decideSurge, type Surge } from '../surge.js';
import { duePods, type Judged } from '../tiers.js';
import { planLocalVolumes } from '../volumes.js';

export interface RemovePods extends Wave {
  type: 'remove-pods';
}

export const drainStage: TerminationStage<'Draining', RemovePods> = {
  phase: 'Draining',
  summary: 'Evicting pods, tier by tier',
  blockedReason: 'FailedDraining',
  isUnfinishedOn: ({ progress }) => progress.drainedAtMs === undefined,

  plan(facts, context) {
    if (skipsToTermination(facts, context.nowMs)) return undefined;
    return (
      planPreconditions(facts, context.nowMs) ?? planLocalVolumes(facts, context) ?? planDrain(facts, context)
    );
  },
};

function planDrain(facts: Facts, context: DrainContext): Plan<RemovePods> | undefined {
  const { drainedAtMs, cordonedAtMs = context.nowMs } = facts.node.progress;
  const leaving = facts.pods
    .map((pod) => ({ pod, verdict: decidePod(pod, context) }))
    .filter(({ verdict }) => verdict.action !== 'stay');

  if (leaving.length > 0) {
    // A pod landed late. Its volumes get a detach timeout of their own.
    if (drainedAtMs !== undefined) return { action: record({ drainedAtMs: undefined }) };
    return planWave(leaving, facts, context);
  }
  if (drainedAtMs !== undefined) return undefined;

  const settledAtMs = cordonedAtMs + (context.isStopped ? 0 : facts.policy.minDrainMs);
  if (context.nowMs >= settledAtMs) return { action: record({ drainedAtMs: context.nowMs }) };
  const message = `Watching until ${formatTimestamp(settledAtMs)} for pods that were scheduled before the cordon.`;
  return {
    wakeAtMs: settledAtMs,
    findings: [
      { kind: 'MinimumDrainTime', subject: `node/${facts.node.name}`, message, clearsByItself: true },
    ],
  };
}

/** What to ask for, or wait for, on behalf of each pod that is due. */
function planWave(leaving: Judged[], facts: Facts, context: DrainContext): Plan<RemovePods> {
  const { nowMs } = context;
  const backends = neededBackends(facts, context);
  // Until the taint is on, a DaemonSet would put its pod straight back.
  const awaitsTaint = (pod: Pod): boolean =>
    backends.length > 0 && pod.isDaemon && !backends.some((backend) => backend.pod === pod);
  const { due, nextAtMs } = duePods(
    leaving.filter(({ pod, verdict }) => verdict.action === 'delete' || !awaitsTaint(pod)),
    facts,
    context,
  );

  const wave: Wave = { evictions: [], deletions: [], surges: [], abandons: [] };
  const timeoutsMs = [nextAtMs, backends.length > 0 ? excludeByMs(facts.node) : undefined];
  const obstacles: Finding[] = [];
  const exiting: Pod[] = [];
  const sent: Pod[] = [];
  const watching: string[] = [];
  let awaitingWatch = false;

  for (const { pod, verdict } of leaving.filter((judged) => due.has(judged))) {
    if (verdict.action === 'wait') {
      if (verdict.reason === 'exiting') {
        exiting.push(pod);
        continue;
      }
      obstacles.push(waitFinding(pod, verdict.reason, facts, context));
      watching.push(`${pod.uid} ${verdict.reason}`);
      continue;
    }

    const attempt = facts.podAnswers?.get(answerKey(pod, 'surge'));
    const refusal = attempt?.outcome === 'refused' ? attempt.message : undefined;
    const surge: Surge =
      verdict.action === 'evict' ? decideSurge(pod, facts, nowMs, refusal) : { step: 'evict' };
    if (surge.step === 'wait') {
      watching.push(`${pod.uid} ${surge.finding.message}`);
      obstacles.push(surge.finding);
      timeoutsMs.push(surge.untilMs);
      continue;
    }
    const coverage = verdict.action === 'evict' ? pdbCoverageOf(pod, facts.pdbs) : { state: 'none' as const };
    const pdbState = pdbStateKey(coverage);
    if (surge.step !== 'evict' && refusal === undefined) {
      // The PDB's state is included because the operator cannot know that a refused surge has fallen back to eviction.
      watching.push(`${pod.uid} ${surge.step} ${pdbState}`);
      if (attempt) awaitingWatch = true;
      else if (surge.step === 'start') wave.surges.push({ pod, deployment: surge.deployment });
      else wave.abandons.push(pod);
      continue;
    }

    const answer = facts.podAnswers?.get(answerKey(pod, verdict.action));
    const isToAsk = !answer || (answer.outcome === 'refused' && answer.pdbState !== pdbState);
    const last = verdict.action === 'evict' && isToAsk ? awaitOtherReplica(pod, facts, nowMs) : undefined;
    if (last) {
      watching.push(`${pod.uid} ${last.finding.message}`);
      obstacles.push(last.finding);
      timeoutsMs.push(last.untilMs);
      continue;
    }
    const pending = coverage.state === 'exhausted' ? unschedulableUnder(coverage.pdb, facts) : undefined;
    watching.push(`${pod.uid} ${verdict.action} ${pdbState}${pending?.uid ?? ''}`);
    if (answer?.outcome === 'accepted') sent.push(pod);
    else if (answer?.outcome === 'unanswered')
      obstacles.push(unansweredEvictionFinding(pod, answer.askedAtMs));
    else if (answer?.pdbState === pdbState)
      obstacles.push(refusalFinding(pod, coverage, answer, facts, nowMs));
    else if (verdict.action === 'delete') wave.deletions.push({ pod, graceSeconds: verdict.graceSeconds });
    else
      wave.evictions.push({
        pod,
        pdbState,
        pdbUid: 'pdb' in coverage ? coverage.pdb.uid : undefined,
        shortfall: surge.step === 'evict' ? surge.shortfall : undefined,
      });
  }

  // The operator cannot work out this wait from its own watches, so it stays out of `watching` and `wakeAtMs`.
  const toEvict = wave.evictions.map(({ pod }) => pod);
  const deferred = awaitKubeProxy(toEvict, sent, facts, context);
  wave.evictions = wave.evictions.filter(({ pod }) => !deferred.includes(pod));

  const queued = leaving.filter((judged) => !due.has(judged)).map(({ pod }) => pod);
  const wakeAtMs = earliest(
    ...timeoutsMs,
    ...leaving.map(({ verdict }) => ('changesAtMs' in verdict ? verdict.changesAtMs : undefined)),
  );
  if (watching.length === 0) {
    const stuck = exiting.flatMap((pod) => stuckFinding(pod, facts, nowMs) ?? []);
    const findings = stuck.length > 0 ? stuck : [exitingFinding(exiting, facts.node)];
    return {
      findings,
      queued,
      wakeAtMs: earliest(wakeAtMs, Math.max(...exiting.map((pod) => stuckAtMs(pod, context.deadlineMs)))),
    };
  }
  if (obstacles.length > 0) obstacles.push(...backends.map(backendFinding));
  // While something else blocks the drain, pods that are exiting are not reported and cause no signal.
  return {
    action: Object.values(wave).flat().length > 0 ? { type: 'remove-pods', ...wave } : undefined,
    // Several pods can wait for one that cannot be scheduled.
    findings: [...new Map(obstacles.map((finding) => [blockerKey(finding), finding])).values()],
    unsettled: awaitingWatch || sent.length > 0 || deferred.length > 0,
    watching,
    wakeAtMs,
    queued,
  };
}

/** A refused eviction says nothing about a delete of the same pod. */
export function answerKey(pod: Pod, request: Verdict['action'] | 'surge'): string {
  return `${request} ${pod.uid}`;
}
