// A NodeRolloutPolicy as Mortise reads it, and the rollouts that are its own.
import {
  type PolicySpec,
  policySpec,
  type PolicyStage,
  type PolicyStatus,
  type Template,
} from '../api/node-rollout-policy.js';
import { type FieldPath, parseSpec, type Problem } from '../api/rules.js';
import type { Identity } from '../kubernetes/objects.js';
import { hashOf } from '../primitives/hash.js';
import { parseDuration } from '../primitives/time.js';
import { MAX_ROLLOUT_NAME_LENGTH, type NodeRollout, readRolloutSpec } from '../rollout/rollout.js';

export interface RolloutPolicy extends Identity {
  resourceVersion: string;
  generation: number;
  createdAtMs: number;
  isDeleting: boolean;
  /** Absent if there are problems. */
  spec?: PolicySpec;
  problems: Problem[];
  status: PolicyStatus;
}

/** A rollout with one of these would leave its nodes due, and be started again for ever. */
const ENDLESS = ['drainOnly', 'aborted'] as const;

export function readPolicySpec(name: string, raw: unknown): Pick<RolloutPolicy, 'spec' | 'problems'> {
  const { spec, problems } = parseSpec(policySpec, raw);
  const add = (path: FieldPath, message: string): void =>
    void problems.push({ path, message, reason: 'InvalidSpec' });
  function checkTemplate(path: FieldPath, template: Template = {}): void {
    const asRollout = readRolloutSpec('', { ...template, target: { nodePool: 'any' } });
    for (const problem of asRollout.problems) add([...path, ...problem.path.slice(1)], problem.message);
    for (const field of ENDLESS) if (template[field]) add([...path, field], 'cannot be set in a policy');
  }

  // The name is the value of a label.
  if (name.length > MAX_ROLLOUT_NAME_LENGTH)
    add(['metadata', 'name'], `must be at most ${MAX_ROLLOUT_NAME_LENGTH} characters`);
  if (parseDuration(spec?.maxNodeAge ?? '') === 0) add(['spec', 'maxNodeAge'], 'must be more than zero');
  checkTemplate(['spec', 'template'], spec?.template);
  const stages = spec?.stages ?? [];
  for (const [index, stage] of stages.entries()) {
    checkTemplate(['spec', 'stages', index, 'template'], stage.template);
    const isShared = (other: PolicyStage): boolean =>
      subjectsOf(other).some((one) => subjectsOf(stage).includes(one));
    const earlier = stages.slice(0, index).find(isShared);
    if (earlier) add(['spec', 'stages', index, 'target'], `is also the target of stage ${earlier.name}`);
  }
  return { spec: problems.length === 0 ? spec : undefined, problems };
}

/** The stage's groups, as the command line names them. */
export function subjectsOf({ target }: PolicyStage): string[] {
  const { autoScalingGroup, nodeGroup = '', nodeGroups = [nodeGroup], nodePool } = target;
  if (autoScalingGroup) return [`asg/${autoScalingGroup}`];
  return nodePool ? [`nodepool/${nodePool}`] : nodeGroups.map((name) => `nodegroup/${name}`);
}

export function subjectOfPolicy({ name }: Pick<Identity, 'name'>): string {
  return `noderolloutpolicy/${name}`;
}

export function isOwnedBy({ uid }: Identity, { owner }: NodeRollout): boolean {
  return owner?.uid === uid;
}

/** Two reconciles that see the same rollouts choose the same name, so the API server lets only one of them create it. */
export function nextRolloutName(policy: string, stage: string, all: readonly NodeRollout[]): string {
  const whole = `${policy}-${stage}`.replaceAll('.', '-');
  const stem = whole.length <= 55 ? whole : `${whole.slice(0, 46)}-${hashOf(whole).slice(0, 8)}`;
  const numbers = all.map(({ name }) =>
    name.startsWith(`${stem}-`) ? Number(name.slice(stem.length + 1)) : 0,
  );
  return `${stem}-${Math.max(0, ...numbers.filter((number) => Number.isInteger(number) && number < 1e6)) + 1}`;
}
