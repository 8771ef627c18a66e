import { NODE_CLAIMS, readCustom } from '../../../clients/kubernetes/karpenter.js';
import { ROLLOUT_MARK } from '../../../domain/names/names.js';
import { isStillToRepair } from '../../../domain/repair/plan.js';
import { hasBegunToDrain } from '../../../domain/replacement/replacement.js';
import { ClaimWriter } from '../../shared/writers.js';
import { STOPPED } from '../shared/scope.js';
import type { Requester } from './requester.js';
import { endUnplanned, markOldNode } from './unplanned.js';

export const repairRequester: Requester = {
  // A gate that waits for the cluster to be whole would never open for a repair.
  hasHooks: false,
  takeOldNode: markOldNode,

  reconsider({ rollout, replacement, services: { repair, cache, rollouts } }, old) {
    const isWanted =
      repair !== undefined &&
      cache.ownerOf(old).mortiseTerminates &&
      isStillToRepair(old, replacement, rollout.status, rollouts.informer.all());
    return Promise.resolve(isWanted || hasBegunToDrain(replacement) ? undefined : STOPPED);
  },

  async end(scope, isReplaced) {
    const {
      services: { api, own },
      replacement: { claimName },
      signal,
    } = scope;
    const claim = own && claimName !== undefined && (await readCustom(api, NODE_CLAIMS, claimName, signal));
    if (claim) await new ClaimWriter(own, claim, signal).annotate({ [ROLLOUT_MARK]: null });
    return endUnplanned(scope, isReplaced);
  },
};
