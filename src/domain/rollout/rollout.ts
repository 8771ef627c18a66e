// A NodeRollout as Mortise reads it, and what its spec and status say about whether it may go on.
import { nodeRolloutSpec, type RolloutSpec, type RolloutStatus } from '../api/node-rollout.js';
import { describeProblems, parseSpec, type Problem } from '../api/rules.js';
import type { Harm } from '../judge/facts.js';
import type { Identity } from '../kubernetes/objects.js';
import { ROLLOUT_MARK } from '../names/names.js';
import { UserError } from '../primitives/errors.js';
import { parseSelector } from '../primitives/label-selectors.js';
import { oneLine, shell } from '../primitives/text.js';
import { parseDuration, parseTimestamp } from '../primitives/time.js';
import { msOf } from '../replacement/record.js';
import type { ReplacementSet, ReplacementSettings } from '../replacement/replacement.js';
import { parseWindow } from '../replacement/window.js';
import type { RolloutAction } from './actions.js';

/** The name is the value of a taint. */
export const MAX_ROLLOUT_NAME_LENGTH = 63;

/** This is room for some 2,500 services, and leaves the object well under etcd's limit of 1.5 MiB. */
const MAX_SERVICES_BYTES = 300_000;

/** Why a policy has created a rollout. */
export interface Origin {
  stage: string;
  version: string;
  imageId?: string;
  /** No node was outdated. */
  isForAge: boolean;
}

export interface NodeRollout extends ReplacementSet {
  generation: number;
  createdAtMs: number;
  finalizers: readonly string[];
  /** The rollout that `mortise rollout undo` has created it to go back on. */
  undoes?: string;
  /** The policy that has created it. */
  owner?: Identity;
  origin?: Origin;
  actions: readonly RolloutAction[];
  spec: RolloutSpec;
}

export function readRolloutSpec(name: string, raw: unknown): { spec?: RolloutSpec; problems: Problem[] } {
  const { spec, problems } = parseSpec(nodeRolloutSpec, raw);
  const check = (path: string[], parse: () => unknown): void => {
    try {
      parse();
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      problems.push({ path, message: error.message.replace(/\.$/, ''), reason: 'InvalidSpec' });
    }
  };

  const { window, target, joinTimeout, healthTimeout } = spec ?? {};
  const nodeSelector = target?.nodeSelector;
  if (window !== undefined) check(['spec', 'window'], () => parseWindow(window));
  if (nodeSelector !== undefined)
    check(['spec', 'target', 'nodeSelector'], () => parseSelector(nodeSelector));
  for (const [field, timeout = ''] of Object.entries({ joinTimeout, healthTimeout }))
    if (parseDuration(timeout) === 0)
      problems.push({ path: ['spec', field], message: 'must be more than zero', reason: 'InvalidSpec' });
  if (name.length > MAX_ROLLOUT_NAME_LENGTH)
    problems.push({
      path: ['metadata', 'name'],
      message: `must be at most ${MAX_ROLLOUT_NAME_LENGTH} characters`,
      reason: 'InvalidSpec',
    });
  return { spec, problems };
}

/** `problems` are what is wrong with the spec beyond what the CRD can check. */
export function settingsOf(
  spec: RolloutSpec,
  isDeleted = false,
  problems: readonly Problem[] = [],
): ReplacementSettings {
  const { maxSurge, parallel, drainOnly, window, resumedAt } = spec;
  return {
    soakMs: msOf(spec.soak),
    joinTimeoutMs: msOf(spec.joinTimeout),
    healthTimeoutMs: msOf(spec.healthTimeout),
    maxSurge,
    parallel,
    drainOnly,
    window,
    resumedAt,
    isPaused: spec.paused,
    pausesAfterCanary: spec.pauseAfterCanary,
    isAborted: spec.aborted || isDeleted,
    maxServicesBytes: MAX_SERVICES_BYTES,
    problem: problems.length > 0 ? describeProblems(problems) : undefined,
  };
}

export function describeTarget({
  autoScalingGroup,
  nodeGroup,
  into,
  nodePool,
  nodeSelector = '',
}: RolloutSpec['target']): string {
  if (autoScalingGroup) return `asg/${autoScalingGroup}`;
  if (nodeGroup) return `nodegroup/${nodeGroup}${into ? ` --into ${into}` : ''}`;
  return nodePool ? `nodepool/${nodePool}` : shell`-l ${nodeSelector}`;
}

/** Whether it was created paused, and nobody has resumed it yet. */
export function awaitsApproval({ spec, status, actions }: NodeRollout): boolean {
  const isUntouched =
    status.replaced === 0 &&
    status.underWay.length === 0 &&
    !actions.some(({ action }) => action === 'pause');
  return (
    spec.paused &&
    spec.resumedAt === undefined &&
    isUntouched &&
    !spec.aborted &&
    status.endedAtMs === undefined
  );
}

export function isAborted({ settings }: NodeRollout): boolean {
  return settings.isAborted === true;
}

/** A manifest that is applied again brings back an earlier `resumedAt`, which must not lift a halt. One in the future lifts only one. */
export function isToBeRetried(rollout: NodeRollout): boolean {
  const { resumedAt = '' } = rollout.spec;
  const { halt, endedAtMs } = rollout.status;
  if (isAborted(rollout) || !halt || endedAtMs === undefined) return false;
  return resumedAt !== halt.resumedAt && (parseTimestamp(resumedAt) ?? 0) > halt.atMs;
}

/** A value that changes when a rollout is planned, ends or is resumed, and at no other time. */
export function milestonesOf({ plannedAtMs, endedAtMs, earlierHalts }: RolloutStatus): string {
  return JSON.stringify([plannedAtMs, endedAtMs, earlierHalts?.at(-1)?.atMs]);
}

/** Whether it needs a workflow. */
export function hasWorkLeft(rollout: NodeRollout): boolean {
  const { status, finalizers, generation } = rollout;
  return (
    status.endedAtMs === undefined ||
    finalizers.includes(ROLLOUT_MARK) ||
    status.observedGeneration !== generation ||
    isToBeRetried(rollout)
  );
}

export function targetChanged(supplier: string, planned: string, now: string): Harm {
  return {
    reason: 'TargetChanged',
    message: `${supplier} now launches ${now}, and the rollout was planned for ${planned}.`,
  };
}

export function updatedByEks(nodeGroup: string): Harm {
  return {
    reason: 'TargetChanged',
    message: `EKS has begun its own update of node group ${oneLine(nodeGroup)}, which has no canary and cannot be paused. Resume the rollout once that has ended.`,
  };
}
