import type { StageStatus } from '../api/node-rollout-policy.js';
import { distinct, type Finding } from '../blockers/blocker.js';
import { type RolloutPolicy, subjectOfPolicy } from '../policy/policy.js';
import { counted } from '../primitives/text.js';
import { formatTimestamp } from '../primitives/time.js';
import type { NodeRollout } from '../rollout/rollout.js';
import { type Explanation, needingPeopleFirst, OWNERS } from './explanation.js';
import { ownFinding } from './rollout.js';
import { stallFinding } from './stall.js';

export function explainPolicy(
  policy: RolloutPolicy,
  rolloutNamed: (name: string) => NodeRollout | undefined,
  nowMs: number,
): Explanation {
  const { name, uid, status, createdAtMs } = policy;
  const findingsOf = ({ rollout: rolloutName = '', blockers }: StageStatus): Finding[] => {
    const rollout = rolloutNamed(rolloutName);
    const own = rollout && ownFinding(rollout);
    // The rollout's own halt has the evidence and the fix.
    return [...(own ? [own] : []), ...(blockers as Finding[]).filter(({ kind }) => kind !== own?.kind)];
  };
  const stall = status.phase
    ? undefined
    : stallFinding('NotStarted', subjectOfPolicy(policy), createdAtMs, nowMs);
  const findings = [
    ...(status.blockers as Finding[]),
    ...status.stages.flatMap(findingsOf),
    ...(stall ? [stall] : []),
  ];
  const changedAt = status.conditions?.find(({ type }) => type === 'Fresh')?.lastTransitionTime;
  return {
    kind: 'NodeRolloutPolicy',
    name,
    uid,
    owner: OWNERS.mortise,
    phase: status.phase ?? 'Waiting',
    isDryRun: false,
    sinceMs: changedAt === undefined ? createdAtMs : Date.parse(changedAt),
    blockers: needingPeopleFirst(distinct(findings)),
    queued: [],
    notes: status.stages.map(describe),
    unchecked: [],
    waitsFor: [],
  };
}

/** Whether `mortise status` lists it. */
export function isEventful({ status }: RolloutPolicy): boolean {
  return status.phase !== 'Fresh' || status.stages.some(({ blockers }) => blockers.length > 0);
}

function describe({
  name,
  phase,
  rollout,
  nodes,
  outdated,
  oldestNodeAtMs,
  image,
  version,
}: StageStatus): string {
  const facts = [
    `${counted(nodes, 'node')}, ${outdated} outdated`,
    oldestNodeAtMs !== undefined && `the oldest from ${formatTimestamp(oldestNodeAtMs)}`,
    version && `launches ${version}${image ? `, ${image}` : ''}`,
    rollout && `rollout ${rollout}`,
  ];
  return `Stage ${name} is ${phase}: ${facts.filter(Boolean).join('; ')}.`;
}
