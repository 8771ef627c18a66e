// A pool and a repair have no first or last step of their own, so each of their replacements marks and tidies for itself.
import { readNode } from '../../../clients/kubernetes/nodes.js';
import { allFinished } from '../../../domain/primitives/all-finished.js';
import { isFreeFor } from '../../../domain/replacement/choice.js';
import { withRecordEnded } from '../../../domain/replacement/record.js';
import { isTerminating } from '../../../domain/rollout/plan.js';
import { restoreGroup } from '../groups/restore.js';
import type { ReplacementScope } from '../shared/scope.js';
import type { Requester } from './requester.js';

/** A repair takes a node over from its pool, since it sets a deadline. */
export async function markOldNode(scope: ReplacementScope): Promise<void> {
  const { group, pool, cause } = scope.replacement;
  const old = await scope.oldNode();
  if (!old || old.released || isTerminating(old) || old.rollout?.uid === scope.rollout.uid) return;
  if (isFreeFor(scope.rollout.kind, old))
    await scope.mark(old, { role: 'old', group, pool, cause }, { isUnderWay: true });
}

export const endUnplanned: Requester['end'] = async (scope, isReplaced) => {
  const { services, newNode, signal } = scope;
  const { underWay, groups } = scope.rollout.status;
  const isLast = underWay.length === 1;
  const suspects = isLast ? scope.markedNodes.filter(({ rollout }) => rollout?.role === 'suspect') : [];
  const others = [...(newNode ? [newNode] : []), ...suspects].map(({ name }) =>
    readNode(services.api, name, signal),
  );
  for (const node of await allFinished([scope.readOldNode(), ...others]))
    if (scope.hasMarked(node) && !isTerminating(node)) await scope.mark(node, undefined);

  if (isLast) for (const record of groups) await restoreGroup(scope, record);
  return (set) => withRecordEnded(set.status, scope.replacementIn(set), isReplaced, scope.nowMs);
};
