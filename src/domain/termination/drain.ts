import { blockerKey, type Finding } from '../blocker.js';
import type { Pod } from '../objects.js';
import { earliest, formatTimestamp } from '../time.js';
import { gateOf, guardOf, unschedulableUnder } from './budgets.js';
import type { Facts } from './facts.js';
import { backendFinding, excludeByMs, neededBackends } from './local-traffic.js';
import type { Plan, Wave } from './plan.js';
import {
  exitingFinding,
  protectedFinding,
  recreatedFinding,
  refusalFinding,
  stuckFinding,
} from './pod-findings.js';
import { decidePod, type DrainClock, stuckAtMs, tierOf, type Verdict } from './pods.js';
import { decideSurge, type Surge } from './surge.js';

interface Judged {
  pod: Pod;
  verdict: Verdict;
}

export function planDrain(facts: Facts, clock: DrainClock): Plan | undefined {
  const { drainedAtMs, cordonedAtMs = clock.nowMs } = facts.node.progress;
  const leaving = facts.pods
    .map((pod) => ({ pod, verdict: decidePod(pod, clock) }))
    .filter(({ verdict }) => verdict.action !== 'leave');

  if (leaving.length > 0) {
    // A pod landed late. Its volumes get a detach timeout of their own.
    if (drainedAtMs !== undefined) return recordDrained(undefined);
    return planWave(leaving, facts, clock);
  }
  if (drainedAtMs !== undefined) return undefined;

  const settledAtMs = cordonedAtMs + facts.policy.minDrainMs;
  if (clock.nowMs >= settledAtMs) return recordDrained(clock.nowMs);
  const message = `Watching until ${formatTimestamp(settledAtMs)} for pods that were scheduled before the cordon.`;
  return {
    phase: 'Draining',
    wakeAtMs: settledAtMs,
    findings: [
      { kind: 'MinimumDrainTime', subject: `node/${facts.node.name}`, message, clearsByItself: true },
    ],
  };
}

function recordDrained(drainedAtMs: number | undefined): Plan {
  return { phase: 'Draining', action: { type: 'record', progress: { drainedAtMs } } };
}

/** The first tier that still has pods, together with every pod that the deadline has caught up with. */
function planWave(leaving: Judged[], facts: Facts, clock: DrainClock): Plan {
  const { nowMs } = clock;
  const backends = neededBackends(facts, clock);
  // Until the taint is on, a DaemonSet would put its pod straight back.
  const awaitsTaint = (pod: Pod): boolean =>
    backends.length > 0 && pod.isDaemon && !backends.some((backend) => backend.pod === pod);
  const inTiers = leaving.filter(({ pod, verdict }) => verdict.action !== 'delete' && !awaitsTaint(pod));
  const tier = Math.min(...inTiers.map(({ pod }) => tierOf(pod)));
  const isUp = ({ pod, verdict }: Judged): boolean =>
    verdict.action === 'delete' || (tierOf(pod) === tier && !awaitsTaint(pod));

  const wave: Wave = { evictions: [], deletions: [], surges: [], abandons: [] };
  const timeoutsMs = backends.length > 0 ? [excludeByMs(facts.node)] : [];
  const obstacles: Finding[] = [];
  const exiting: Pod[] = [];
  const watching: string[] = [];
  let awaitingWatch = false;

  for (const { pod, verdict } of leaving.filter(isUp)) {
    if (verdict.action === 'wait') {
      if (verdict.reason === 'exiting') {
        exiting.push(pod);
        continue;
      }
      obstacles.push(verdict.reason === 'recreated' ? recreatedFinding(pod, facts) : protectedFinding(pod));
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
    const guard = verdict.action === 'evict' ? guardOf(pod, facts.budgets) : { state: 'unguarded' as const };
    const gate = gateOf(guard);
    if (surge.step !== 'evict' && refusal === undefined) {
      // With the gate, since the shim cannot know of a refusal that has sent the worker on to the budget.
      watching.push(`${pod.uid} ${surge.step} ${gate}`);
      if (attempt) awaitingWatch = true;
      else if (surge.step === 'start') wave.surges.push({ pod, deployment: surge.deployment });
      else wave.abandons.push(pod);
      continue;
    }

    const answer = facts.podAnswers?.get(answerKey(pod, verdict.action));
    const pending = guard.state === 'exhausted' ? unschedulableUnder(guard.budget, facts) : undefined;
    watching.push(`${pod.uid} ${verdict.action} ${gate}${pending?.uid ?? ''}`);
    if (answer?.outcome === 'accepted') awaitingWatch = true;
    else if (answer?.gate === gate) obstacles.push(refusalFinding(pod, guard, answer, facts));
    else if (verdict.action === 'delete') wave.deletions.push({ pod, graceSeconds: verdict.graceSeconds });
    else
      wave.evictions.push({
        pod,
        gate,
        budgetUid: 'budget' in guard ? guard.budget.uid : undefined,
        shortfall: surge.step === 'evict' ? surge.shortfall : undefined,
      });
  }

  const queued = leaving.filter((judged) => !isUp(judged)).map(({ pod }) => pod);
  const wakeAtMs = earliest(
    ...timeoutsMs,
    ...leaving.map(({ verdict }) => ('changesAtMs' in verdict ? verdict.changesAtMs : undefined)),
  );
  if (watching.length === 0) {
    const stuck = exiting.flatMap((pod) => stuckFinding(pod, nowMs) ?? []);
    const findings = stuck.length > 0 ? stuck : [exitingFinding(exiting, facts.node)];
    return {
      phase: 'Draining',
      findings,
      queued,
      wakeAtMs: earliest(wakeAtMs, Math.max(...exiting.map(stuckAtMs))),
    };
  }
  if (obstacles.length > 0) obstacles.push(...backends.map(backendFinding));
  // Beside a real obstacle, pods that are on their way out are neither news nor worth a signal.
  return {
    phase: 'Draining',
    action: Object.values(wave).flat().length > 0 ? { type: 'remove-pods', ...wave } : undefined,
    // Several pods can wait for one that cannot be scheduled.
    findings: [...new Map(obstacles.map((finding) => [blockerKey(finding), finding])).values()],
    unsettled: awaitingWatch,
    watching,
    wakeAtMs,
    queued,
  };
}

/** A refused eviction says nothing about a delete of the same pod. */
export function answerKey(pod: Pod, request: Verdict['action'] | 'surge'): string {
  return `${request} ${pod.uid}`;
}
