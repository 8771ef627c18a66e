// What a policy has to do now: its stages in turn, and the status that follows.
import type {
  PolicyPhase,
  PolicySpec,
  PolicyStatus,
  Rejection,
  StageStatus,
} from '../api/node-rollout-policy.js';
import { describeProblems } from '../api/rules.js';
import type { Finding } from '../blockers/blocker.js';
import { falseCondition, mergeConditions, trueCondition } from '../kubernetes/conditions.js';
import { byText, counted } from '../primitives/text.js';
import { refusal } from '../replacement/replacement.js';
import type { NodeRollout } from '../rollout/rollout.js';
import { recordedBlockers } from '../rollout/status.js';
import type { StageGroup } from './groups.js';
import { isOwnedBy, nextRolloutName, type RolloutPolicy, subjectOfPolicy } from './policy.js';
import { rejectionsOf } from './rejections.js';
import { decideStage, type StageDecision, type Start } from './stage.js';

export interface PolicyFacts {
  policy: RolloutPolicy;
  /** For each stage, its groups or why they could not be read. */
  groups: readonly (readonly StageGroup[] | Finding)[];
  /** Every NodeRollout, whoever created it. */
  rollouts: readonly NodeRollout[];
  refreshMs: number;
  nowMs: number;
}

export interface PolicyDecision {
  status: PolicyStatus;
  start?: Start & { name: string };
  /** To be aborted. */
  superseded: NodeRollout[];
  /** To be deleted. */
  expired: NodeRollout[];
  updates: (NonNullable<StageDecision['update']> & { stage: string })[];
}

export function decidePolicy(facts: PolicyFacts): PolicyDecision {
  const { policy, rollouts, nowMs } = facts;
  const { spec } = policy;
  const nothing = { superseded: [], expired: [], updates: [] };
  if (!spec) {
    const finding = refusal(subjectOfPolicy(policy), describeProblems(policy.problems));
    return { ...nothing, status: withFailure(policy, finding, nowMs) };
  }

  const rejected = rejectionsOf(policy, rollouts, nowMs);
  const decisions = decideStages(facts, spec, rejected);
  const first = decisions.find(({ isBusy }) => isBusy);
  const start = spec.suspend ? undefined : first?.start;
  const name = start && nextRolloutName(policy.name, start.origin.stage, rollouts);
  const stages = decisions.map((decision): StageStatus => {
    const { status, findings } = decision;
    const isBehind = first && first !== decision && status.phase === 'Waiting';
    const earlier = policy.status.stages.find((one) => one.name === status.name)?.blockers ?? [];
    const all = isBehind ? [turnFinding(policy, first.status), ...findings] : findings;
    return { ...status, blockers: recordedBlockers(all, earlier, nowMs) };
  });

  const own = rollouts.filter((rollout) => isOwnedBy(policy, rollout));
  const isDropped = ({ origin, status, settings }: NodeRollout): boolean =>
    !spec.stages.some((stage) => stage.name === origin?.stage) &&
    status.endedAtMs === undefined &&
    !settings.isAborted;
  return {
    status: withSummary(policy, { ...policy.status, stages, rejected, blockers: [] }, nowMs),
    start: start && name ? { ...start, name } : undefined,
    superseded: [...decisions.flatMap(({ superseded }) => superseded ?? []), ...own.filter(isDropped)],
    expired: expiredAmong(own, stages, spec.historyLimit),
    updates: decisions.flatMap(({ update, status }) =>
      update && !spec.suspend ? { ...update, stage: status.name } : [],
    ),
  };
}

function decideStages(facts: PolicyFacts, spec: PolicySpec, rejected: readonly Rejection[]): StageDecision[] {
  const { policy, refreshMs, nowMs } = facts;
  const rollouts = facts.rollouts.toSorted(byCreation);
  const decisions: StageDecision[] = [];
  for (const [index, stage] of spec.stages.entries()) {
    const { name } = stage;
    const [groups = [], before] = [
      facts.groups[index],
      policy.status.stages.find((one) => one.name === name),
    ];
    const own = rollouts.filter((rollout) => isOwnedBy(policy, rollout) && rollout.origin?.stage === name);
    // An image is not to blame if its stage has since gone on with it, under another version of the template.
    const rejections = rejected.filter(
      (one) =>
        !decisions.some(
          ({ status, imageId, isBusy }) => status.name === one.stage && imageId === one.imageId && !isBusy,
        ),
    );
    const others = rollouts.filter((rollout) => !own.includes(rollout));
    const earlierWorkMs = decisions.reduce((sum, { workMs }) => sum + workMs, 0);
    decisions.push(
      'kind' in groups
        ? unread(name, before, groups)
        : decideStage({
            spec,
            stage,
            groups,
            before,
            own,
            others,
            rejections,
            earlierWorkMs,
            refreshMs,
            nowMs,
          }),
    );
  }
  return decisions;
}

/** A stage that cannot be read may have something due, so the later ones wait for it. */
function unread(name: string, before: StageStatus | undefined, finding: Finding): StageDecision {
  const phase = before === undefined || before.phase === 'Fresh' ? 'Waiting' : before.phase;
  return {
    status: { name, nodes: 0, outdated: 0, ...before, phase },
    findings: [finding],
    isBusy: true,
    workMs: 0,
  };
}

function byCreation(one: NodeRollout, other: NodeRollout): number {
  return (
    one.createdAtMs - other.createdAtMs || one.name.length - other.name.length || byText(one.name, other.name)
  );
}

function turnFinding(policy: RolloutPolicy, { name, phase }: StageDecision['status']): Finding {
  const message = `Stage ${name} ${phase === 'Halted' ? 'has halted, which stops the later ones' : 'goes first'}.`;
  return {
    kind: 'WaitingForTurn',
    subject: subjectOfPolicy(policy),
    message,
    clearsByItself: phase !== 'Halted',
  };
}

function expiredAmong(
  own: readonly NodeRollout[],
  stages: readonly StageStatus[],
  limit: number,
): NodeRollout[] {
  const ended = own
    .filter(
      ({ name, status }) => status.endedAtMs !== undefined && !stages.some(({ rollout }) => rollout === name),
    )
    .sort(byCreation);
  return ended.filter(
    ({ origin }, index) =>
      ended.slice(index + 1).filter((later) => later.origin?.stage === origin?.stage).length >= limit,
  );
}

/** The status of a policy that cannot do its work at all. What it has rejected stays. */
export function withFailure(policy: RolloutPolicy, finding: Finding, nowMs: number): PolicyStatus {
  const blockers = recordedBlockers([finding], policy.status.blockers, nowMs);
  return withSummary(policy, { ...policy.status, blockers }, nowMs);
}

/** The worst comes first. */
const PHASES: PolicyPhase[] = ['Halted', 'AwaitingApproval', 'Rolling', 'Waiting'];

function withSummary({ spec, generation }: RolloutPolicy, status: PolicyStatus, nowMs: number): PolicyStatus {
  const { stages, blockers } = status;
  const [lead] = PHASES.flatMap((phase) => stages.filter((stage) => stage.phase === phase));
  const isFresh = !lead && blockers.length === 0;
  const nodes = stages.reduce((sum, stage) => sum + stage.nodes, 0);
  const remarks = stages.flatMap((stage) =>
    stage.blockers.map(({ message }) => `Stage ${stage.name}: ${message}`),
  );
  const message =
    blockers[0]?.message ??
    (lead
      ? describeStage(lead)
      : [`None of its ${counted(nodes, 'node')} is due.`, ...remarks.slice(0, 1)].join(' '));
  const isResting = spec?.suspend && (!lead || lead.phase === 'Waiting');
  const phase = isResting ? 'Suspended' : (lead?.phase ?? (isFresh ? 'Fresh' : 'Waiting'));
  const conditions = [
    isFresh ? trueCondition('Fresh', 'NothingDue', message) : falseCondition('Fresh', phase, message),
    phase === 'Halted'
      ? trueCondition('Halted', 'StageHalted', message)
      : falseCondition('Halted', 'NoHarmSeen', ''),
  ];
  return {
    ...status,
    phase,
    message,
    observedGeneration: generation,
    conditions: mergeConditions({ ...status, generation }, ['Fresh', 'Halted'], conditions, nowMs),
  };
}

export function describeStage({ name, phase, rollout, blockers: [blocker] }: StageStatus): string {
  const states: Partial<Record<PolicyPhase, string>> = {
    Fresh: 'has nothing due',
    Waiting: 'waits',
    Rolling: 'is under way',
    AwaitingApproval: 'waits for approval',
    Halted: 'has halted',
  };
  return `Stage ${name} ${states[phase] ?? ''}${rollout ? `, in rollout ${rollout}` : ''}.${blocker ? ` ${blocker.message}` : ''}`;
}
