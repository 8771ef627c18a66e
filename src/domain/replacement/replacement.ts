// The replacements that a NodeRollout, a NodePool or a repair has asked for, as the steps and the judge read them.
import type { GroupRecord, Replacement, RolloutStatus } from '../api/node-rollout.js';
import { type Finding, withoutCommands } from '../blockers/blocker.js';
import { command } from '../blockers/fix.js';
import type { Node, RolloutRef } from '../kubernetes/objects.js';
import { subjectOfRollout } from '../ownership/rollout-names.js';
import { shell } from '../primitives/text.js';
import { formatTimestamp } from '../primitives/time.js';
import { windowAt } from './window.js';

/** Each replacement under way is recorded in the status, which has to stay small. */
export const MAX_UNDER_WAY = 100;

/** What whoever asks for replacements wants of them. A pool and a repair give only the three durations. */
export interface ReplacementSettings {
  soakMs: number;
  joinTimeoutMs: number;
  healthTimeoutMs: number;
  /** Without these two, whoever starts the replacements limits how many there are. */
  maxSurge?: number | string;
  parallel?: number | string;
  drainOnly?: boolean;
  window?: string;
  isPaused?: boolean;
  pausesAfterCanary?: boolean;
  resumedAt?: string;
  isAborted?: boolean;
  /** How much room the record has for its services, if that is more than an annotation has. */
  maxServicesBytes?: number;
  /** What is wrong with the settings, if anything is. No node starts meanwhile. */
  problem?: string;
}

export interface ReplacementSet extends RolloutRef {
  resourceVersion: string;
  /** Only an object with a spec of its own has one. */
  generation?: number;
  settings: ReplacementSettings;
  status: RolloutStatus;
}

/** A percentage is of the nodes that have to be replaced, rounded up. */
export function limitsOf(
  { maxSurge = MAX_UNDER_WAY, parallel = MAX_UNDER_WAY }: Pick<ReplacementSettings, 'maxSurge' | 'parallel'>,
  total: number,
): { underWay: number; draining: number } {
  const countOf = (limit: number | string): number =>
    Math.min(
      MAX_UNDER_WAY,
      Math.max(1, typeof limit === 'number' ? limit : Math.ceil((total * parseInt(limit)) / 100)),
    );
  return { underWay: Math.max(countOf(maxSurge), countOf(parallel)), draining: countOf(parallel) };
}

/** A halt holds until all is put back, even if someone resumes sooner. The next run then clears it. */
export function isStopping({ settings, status }: ReplacementSet): boolean {
  return settings.isAborted === true || status.halt !== undefined;
}

export function isPaused({ settings, status }: ReplacementSet): boolean {
  const { isPaused = false, pausesAfterCanary = false, resumedAt = '' } = settings;
  return (
    isPaused || (pausesAfterCanary && status.canaryPassed?.resumedAt === resumedAt && status.remaining > 0)
  );
}

export function refusal(subject: string, message: string): Finding {
  return { kind: 'RolloutRefused', subject, message, clearsByItself: false };
}

export function specRefusal(set: ReplacementSet): Finding | undefined {
  const { problem } = set.settings;
  return problem === undefined ? undefined : refusal(subjectOfRollout(set), problem);
}

export function pausedFinding(set: ReplacementSet): Finding | undefined {
  if (!isPaused(set)) return undefined;
  return {
    kind: 'RolloutPaused',
    subject: subjectOfRollout(set),
    message: set.settings.isPaused
      ? 'Someone has paused the rollout.'
      : 'The canary has passed, and the rollout was told to pause after it.',
    clearsByItself: false,
    fix: { run: [command`mortise rollout resume ${set.name}`] },
  };
}

export interface Obstacle {
  finding: Finding;
  /** Set if time alone ends it. */
  untilMs?: number;
}

/** Why nothing may be launched, evicted or terminated just now. */
export function whyNoStart(set: ReplacementSet, nowMs: number): Obstacle | undefined {
  const finding = specRefusal(set) ?? pausedFinding(set);
  if (finding) return { finding };

  const { window } = set.settings;
  const untilMs = window === undefined ? undefined : windowAt(window, nowMs).opensAtMs;
  if (untilMs === undefined) return undefined;
  const message = `The window is closed until ${formatTimestamp(untilMs)}.`;
  return {
    finding: { kind: 'WindowClosed', subject: subjectOfRollout(set), message, clearsByItself: true },
    untilMs,
  };
}

/** A version is named after the group or pool that launches it. A node that has neither has no version of its own. */
export function versionOfReplacement({
  group,
  pool,
}: Pick<Replacement, 'group' | 'pool'>): string | undefined {
  if (group !== undefined) return `asg/${group}`;
  return pool === undefined ? undefined : `nodepool/${pool}`;
}

export function hasBegunToDrain({ drainBeganAtMs }: Replacement): boolean {
  return drainBeganAtMs !== undefined;
}

export function isGoingBack({ step }: Replacement): boolean {
  return step === 'RollingBack';
}

export function awaitsTurn(replacement: Replacement): boolean {
  return !hasBegunToDrain(replacement) && !isGoingBack(replacement);
}

/** Whether nothing is left to judge, so that the replacement only has to end, in one way or the other. */
export function isEnding(replacement: Replacement): boolean {
  return replacement.provenAtMs !== undefined || isGoingBack(replacement);
}

/** A node holds its turn from the start of its between-nodes hooks, or of its drain, until its services are whole again. */
export function holdsTurn(replacement: Replacement): boolean {
  const { hooks, healthyAtMs, hasPodsLeft = false, newDrainBeganAtMs } = replacement;
  if (isGoingBack(replacement)) return newDrainBeganAtMs !== undefined;
  return (hooks !== undefined || hasBegunToDrain(replacement)) && (healthyAtMs === undefined || hasPodsLeft);
}

export function withReplacement(
  status: RolloutStatus,
  uid: string,
  change: Partial<Replacement>,
): RolloutStatus {
  return {
    ...status,
    underWay: status.underWay.map((one) => (one.uid === uid ? { ...one, ...change } : one)),
  };
}

export function withGroup(status: RolloutStatus, name: string, change: Partial<GroupRecord>): RolloutStatus {
  return { ...status, groups: status.groups.map((one) => (one.name === name ? { ...one, ...change } : one)) };
}

/** The status without this replacement. */
export function withEnded(status: RolloutStatus, { uid }: Replacement): RolloutStatus {
  return { ...status, underWay: status.underWay.filter((other) => other.uid !== uid) };
}

/** What holds up a Node's drain or its termination, as its own workflow has recorded it. */
export function awaitingNode({ name, blocked }: Node): Finding[] {
  return (blocked?.blockers ?? [])
    .filter(({ kind }) => kind !== 'AwaitingRollout')
    .map((blocker) => ({
      ...withoutCommands(blocker),
      message: `${blocker.message} See: ${shell`mortise why ${name}`}`,
    }));
}
