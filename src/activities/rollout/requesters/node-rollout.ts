import { readNode } from '../../../clients/kubernetes/nodes.js';
import { isTerminating } from '../../../domain/rollout/plan.js';
import { withRolloutEnded } from '../../../domain/rollout/status.js';
import type { Requester } from './requester.js';

/** A NodeRollout marks its old nodes when it is planned, and tidies up in its own last step. */
export const nodeRolloutRequester: Requester = {
  hasHooks: true,
  isPlanned: true,

  async takeOldNode(scope) {
    const old = await scope.readOldNode();
    if (scope.hasMarked(old) && !isTerminating(old) && !old.rollout.disabledScaleDown)
      await scope.mark(old, old.rollout, { isUnderWay: true });
  },

  reconsider: () => Promise.resolve(undefined),

  async end(scope, isReplaced) {
    const { newNode, services, signal } = scope;
    const node = newNode?.rollout?.disabledScaleDown && (await readNode(services.api, newNode.name, signal));
    if (node && scope.hasMarked(node)) await scope.mark(node, node.rollout);
    return (set) => withRolloutEnded(set.status, scope.replacementIn(set), isReplaced);
  },
};
