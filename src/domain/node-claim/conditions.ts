import type { Condition } from '../api/rules.js';
import { conditionOf, readiness, restate, type Stated } from '../kubernetes/conditions.js';
import { byText } from '../primitives/text.js';
import type { NodeClaim } from './node-claim.js';

const READY_NEEDS = ['Launched', 'Registered', 'Initialized'];

export function awaiting(type: string, reason: string, message: string): Stated {
  return { type, status: 'Unknown', reason, message };
}

function statedOf({ type, status, reason = type, message = '' }: Condition): Stated {
  return { type, status, reason, message };
}

/**
 * The claim's conditions with these stated and those `dropped`, or nothing if that changes none. All are stamped
 * again, because deletion raises the generation and Karpenter reads an old stamp as Unknown.
 */
export function restatedConditions(
  { status, generation }: NodeClaim,
  stated: readonly Stated[],
  nowMs: number,
  dropped: readonly string[] = [],
): Condition[] | undefined {
  const { conditions = [] } = status;
  const all = new Map([
    ...READY_NEEDS.map((type) => [type, awaiting(type, 'AwaitingReconciliation', '')] as const),
    ...[...conditions.map(statedOf), ...stated].map((condition) => [condition.type, condition] as const),
  ]);
  all.set('Ready', readiness(READY_NEEDS.flatMap((type) => all.get(type) ?? [])));
  const kept = [...all.values()].filter(({ type }) => !dropped.includes(type));
  const next = restate({ conditions, generation }, [...all.keys()], kept, nowMs);

  const comparable = (list: readonly Condition[]): string =>
    JSON.stringify(
      list
        .map((condition) => ({ ...statedOf(condition), at: condition.observedGeneration }))
        .sort((a, b) => byText(a.type, b.type)),
    );
  return comparable(next) === comparable(conditions) ? undefined : next;
}

/** When the condition took its present status. */
export function sinceMs({ status, createdAtMs }: NodeClaim, type: string): number {
  return Date.parse(conditionOf(status, type)?.lastTransitionTime ?? '') || createdAtMs;
}
