import { isEnding, isGoingBack, isStopping } from '../../../domain/replacement/replacement.js';
import { isTerminating } from '../../../domain/rollout/plan.js';
import { type ReplacementScope, STOPPED } from '../shared/scope.js';
import { nodePoolRequester } from './node-pool.js';
import { nodeRolloutRequester } from './node-rollout.js';
import { repairRequester } from './repair.js';
import type { Requester } from './requester.js';

const REQUESTERS = {
  NodeRollout: nodeRolloutRequester,
  NodePool: nodePoolRequester,
  Repair: repairRequester,
};

export function requesterOf({ target }: ReplacementScope): Requester {
  return REQUESTERS[target.rollout.kind ?? 'NodeRollout'];
}

/** Resolves to `STOPPED` if the replacement is not to go on. Every step but the last begins with this. */
export async function checkWanted(scope: ReplacementScope): Promise<typeof STOPPED | undefined> {
  const { rollout, replacement } = scope;
  if (isStopping(rollout) || isGoingBack(replacement)) return STOPPED;
  const old = await scope.oldNode();
  // A node loses its mark when someone releases it.
  if (old && !scope.hasMarked(old)) return STOPPED;
  return old && !isTerminating(old) && !isEnding(replacement)
    ? requesterOf(scope).reconsider(scope, old)
    : undefined;
}
