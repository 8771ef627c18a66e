import { explain, type Finding } from '../blockers/blocker.js';
import { oneLine, sample } from '../primitives/text.js';
import { formatTimestamp } from '../primitives/time.js';

export interface Condition {
  type: string;
  status: 'True' | 'False' | 'Unknown';
  reason?: string;
  message?: string;
  lastTransitionTime: string;
  observedGeneration?: number;
}

const MAX_MESSAGE_LENGTH = 4000;

/** A condition without its transition time and observed generation, which `mergeConditions` adds. */
export type ConditionUpdate = Required<Pick<Condition, 'type' | 'status' | 'reason' | 'message'>>;

/** Karpenter repeats the type as the reason of a condition that needs no explanation. */
export function trueCondition(type: string, reason = type, message = ''): ConditionUpdate {
  return { type, status: 'True', reason, message };
}

export function falseCondition(type: string, reason: string, message: string): ConditionUpdate {
  return { type, status: 'False', reason, message };
}

export function unknownCondition(type: string, reason: string, message: string): ConditionUpdate {
  return { type, status: 'Unknown', reason, message };
}

export function conditionOf(
  { conditions = [] }: { conditions?: readonly Condition[] },
  type: string,
): Condition | undefined {
  return conditions.find((condition) => condition.type === type);
}

export function holds(status: { conditions?: readonly Condition[] }, type: string): boolean {
  return conditionOf(status, type)?.status === 'True';
}

/** Karpenter's `Ready`, with the messages of the inputs that keep it from holding. */
export function readiness(inputs: readonly ConditionUpdate[]): ConditionUpdate {
  const { status, culprits } = worstOf(inputs);
  if (status === 'True') return trueCondition('Ready');
  const message = culprits
    .filter(({ reason, message }) => message && reason !== 'DependenciesNotReady')
    .map((culprit) => `${culprit.type}=${status}: ${culprit.message}`)
    .join(' ');
  return {
    type: 'Ready',
    status,
    reason: status === 'False' ? 'UnhealthyDependents' : 'ReconcilingDependents',
    message,
  };
}

/** A condition that is present only while something is in the way. Its reason is the first blocker's kind. */
export function blockedCondition(type: string, findings: readonly Finding[]): ConditionUpdate[] {
  const [first] = findings;
  const { first: shown, total } = sample(findings);
  const message =
    shown.map(explain).join(' ') + (total > shown.length ? ` And ${total - shown.length} more.` : '');
  return first ? [{ type, status: 'True', reason: first.kind, message }] : [];
}

/** Returns false if any input is, otherwise Unknown if any is. */
export function worstOf(inputs: readonly ConditionUpdate[]): {
  status: ConditionUpdate['status'];
  culprits: ConditionUpdate[];
} {
  for (const status of ['False', 'Unknown'] as const) {
    const culprits = inputs.filter((input) => input.status === status);
    if (culprits.length > 0) return { status, culprits };
  }
  return { status: 'True', culprits: [] };
}

/** Replaces the conditions of the `managed` types, and keeps other writers'. */
export function mergeConditions(
  { conditions = [], generation }: { conditions?: readonly Condition[]; generation: number },
  managed: readonly string[],
  updates: readonly ConditionUpdate[],
  nowMs: number,
): Condition[] {
  const stamped = updates.map((next): Condition => {
    const before = conditions.find(({ type }) => type === next.type);
    const lastTransitionTime =
      before?.status === next.status ? before.lastTransitionTime : formatTimestamp(nowMs);
    return {
      ...next,
      message: oneLine(next.message, MAX_MESSAGE_LENGTH),
      lastTransitionTime,
      observedGeneration: generation,
    };
  });
  return [...conditions.filter(({ type }) => !managed.includes(type)), ...stamped];
}
