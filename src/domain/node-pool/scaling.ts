// Scaling a static pool to its `replicas`.
import type { Finding } from '../blockers/blocker.js';
import { command } from '../blockers/fix.js';
import type { Cause } from '../node-claim/stage.js';
import { isReleased } from '../ownership/owner.js';
import { counted as countOf } from '../primitives/text.js';
import { backoffMs, SECOND_MS } from '../primitives/time.js';
import { isSuspect, noImageFinding } from './halt.js';
import { inScaleDownOrder, isStarting, type Member, type MemberGroups, type PoolFacts } from './members.js';
import { failingStreak, outcomesOf } from './status.js';

/** This keeps a reconcile and its annotation small, and stops launch timeouts from running out in a queue. */
export const MAX_AT_ONCE = 50;

export interface Removal extends Cause {
  member: Member;
}

export interface Scaling {
  additions: number;
  removals: Removal[];
  finding?: Finding;
  wakeAtMs?: number;
}

export function planScaling(facts: PoolFacts, groups: MemberGroups, nowMs: number): Scaling {
  const lacking = facts.spec.replicas - groups.counted.length;
  if (lacking > 0) return { removals: [], ...planAdditions(facts, groups, lacking, nowMs) };
  if (lacking === 0) return { additions: 0, removals: [] };

  // A node that is being replaced takes its replacement with it.
  const freshOf = new Map(groups.pairs.map(({ old, fresh }) => [old, fresh]));
  const isChosen = ({ claim }: Member): number => Number(facts.pool.pendingRemovals.includes(claim.uid));
  const order = inScaleDownOrder(
    groups.counted.filter(({ claim }) => !isReleased(claim)),
    nowMs,
    freshOf,
    (member) => isSuspect(member, facts),
  ).sort((a, b) => isChosen(b) - isChosen(a));
  const message = `The pool has more than its ${countOf(facts.spec.replicas, 'replica')}.`;
  const surplus = order
    .slice(0, Math.min(-lacking, MAX_AT_ONCE))
    .flatMap((member) => [member, freshOf.get(member) ?? []].flat());
  return { additions: 0, removals: surplus.map((member) => ({ member, reason: 'ScaledDown', message })) };
}

function planAdditions(
  facts: PoolFacts,
  groups: MemberGroups,
  lacking: number,
  nowMs: number,
): Omit<Scaling, 'removals'> {
  const { pool, spec, specRevision } = facts;
  const obstacle = classFinding(facts) ?? noImageFinding(facts);
  if (obstacle) return { additions: 0, finding: obstacle };

  const unlaunched = groups.counted.filter(({ claim }) => !claim.status.providerID).length;
  const allowed = Math.min(lacking, groups.headroom, Math.max(0, MAX_AT_ONCE - unlaunched));
  const streak = failingStreak(outcomesOf(pool, specRevision));
  const last = streak.at(-1);
  if (!last)
    return {
      additions: allowed,
      finding:
        groups.headroom < lacking
          ? limitFinding(facts, groups, spec.replicas + groups.leaving.length + groups.pairs.length)
          : undefined,
    };

  // While claims keep failing, only one is created at a time, to find out when launches work again.
  const wakeAtMs = last.atMs + backoffMs(streak.length, 4 * SECOND_MS, 0);
  const probes = groups.counted.some(isStarting) ? 0 : 1;
  const message = `The last ${streak.length > 1 ? `${streak.length} claims` : 'claim'} failed, so new ones are made slowly. ${last.failure.message}`;
  return {
    additions: nowMs < wakeAtMs ? 0 : Math.min(allowed, streak.length > 1 ? probes : allowed),
    finding: { kind: 'LaunchFailed', subject: `nodepool/${pool.name}`, message, clearsByItself: true },
    wakeAtMs: nowMs < wakeAtMs ? wakeAtMs : undefined,
  };
}

export function classFinding({ pool, readiness }: PoolFacts): Finding | undefined {
  if (readiness.state === 'ready') return undefined;
  const { state, message } = readiness;
  return {
    kind: 'NodeClassNotReady',
    subject: `ec2nodeclass/${pool.className ?? ''}`,
    message,
    clearsByItself: state === 'unknown',
  };
}

export function limitFinding(
  { pool, spec }: PoolFacts,
  { limit, leaving: [leaving] }: MemberGroups,
  needed: number,
): Finding {
  const beyond = leaving
    ? `, and NodeClaim ${leaving.claim.name} counts until it has gone`
    : ', and a replacement is launched before its node goes';
  const purpose = needed > spec.replicas ? beyond : '';
  return {
    kind: 'NodeLimitReached',
    subject: `nodepool/${pool.name}`,
    message: `limits.nodes is ${limit} and replicas is ${spec.replicas}${purpose}.`,
    clearsByItself: leaving !== undefined && limit >= spec.replicas,
    fix: {
      run: [
        command`kubectl patch nodepool ${pool.name} --type merge -p ${JSON.stringify({ spec: { limits: { nodes: String(needed) } } })}`,
      ],
    },
  };
}
