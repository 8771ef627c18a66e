import { blockerKey, type Finding } from '../blocker.js';
import type { Pod } from '../objects.js';
import { earliest, formatTimestamp } from '../time.js';
import { gateOf, guardOf, unschedulableUnder } from './budgets.js';
import type { Facts } from './facts.js';
import type { Deletion, Eviction, Plan } from './plan.js';
import {
  exitingFinding,
  protectedFinding,
  recreatedFinding,
  refusalFinding,
  stuckFinding,
} from './pod-findings.js';
import { decidePod, stuckAtMs, tierOf, type DrainClock, type Verdict } from './pods.js';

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
    return planWave(leaving, facts, clock.nowMs);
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
function planWave(leaving: Judged[], facts: Facts, nowMs: number): Plan {
  const inTiers = leaving.filter(({ verdict }) => verdict.action !== 'delete');
  const tier = Math.min(...inTiers.map(({ pod }) => tierOf(pod)));
  const isUp = ({ pod, verdict }: Judged): boolean => verdict.action === 'delete' || tierOf(pod) === tier;

  const evictions: Eviction[] = [];
  const deletions: Deletion[] = [];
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

    const guard = verdict.action === 'evict' ? guardOf(pod, facts.budgets) : { state: 'unguarded' as const };
    const gate = gateOf(guard);
    const answer = facts.podAnswers?.get(answerKey(pod, verdict.action));
    const pending = guard.state === 'exhausted' ? unschedulableUnder(guard.budget, facts) : undefined;
    watching.push(`${pod.uid} ${verdict.action} ${gate}${pending?.uid ?? ''}`);
    if (answer?.outcome === 'accepted') awaitingWatch = true;
    else if (answer?.gate === gate) obstacles.push(refusalFinding(pod, guard, answer, facts));
    else if (verdict.action === 'delete') deletions.push({ pod, graceSeconds: verdict.graceSeconds });
    else evictions.push({ pod, gate });
  }

  const queued = leaving.filter((judged) => !isUp(judged)).map(({ pod }) => pod);
  const wakeAtMs = earliest(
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
  // Beside a real obstacle, pods that are on their way out are neither news nor worth a signal.
  return {
    phase: 'Draining',
    action:
      evictions.length + deletions.length > 0 ? { type: 'remove-pods', evictions, deletions } : undefined,
    // Several pods can wait for one that cannot be scheduled.
    findings: [...new Map(obstacles.map((finding) => [blockerKey(finding), finding])).values()],
    unsettled: awaitingWatch,
    watching,
    wakeAtMs,
    queued,
  };
}

/** A refused eviction says nothing about a delete of the same pod. */
export function answerKey(pod: Pod, request: Verdict['action']): string {
  return `${request} ${pod.uid}`;
}
