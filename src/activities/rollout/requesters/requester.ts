// What differs between the three that ask for replacements: a NodeRollout, a NodePool and a repair.
import type { RolloutStatus } from '../../../domain/api/node-rollout.js';
import type { Node } from '../../../domain/kubernetes/objects.js';
import type { ReplacementSet } from '../../../domain/replacement/replacement.js';
import type { ReplacementScope, STOPPED } from '../shared/scope.js';

export interface Requester {
  /** Whether its between-nodes hooks run. */
  hasHooks: boolean;
  /** Makes the old node this replacement's, before anything is launched for it. */
  takeOldNode: (scope: ReplacementScope) => Promise<void>;
  /** Resolves to `STOPPED` if the old node is no longer to be replaced. */
  reconsider: (scope: ReplacementScope, old: Node) => Promise<typeof STOPPED | undefined>;
  /** Gives back what the replacement has borrowed, and resolves to the change that takes it out of the record. */
  end: (scope: ReplacementScope, isReplaced: boolean) => Promise<(set: ReplacementSet) => RolloutStatus>;
}
