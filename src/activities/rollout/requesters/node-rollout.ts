import { readNode } from '../../../clients/kubernetes/nodes.js';
import { replacedNodeOf, withNodeRecorded } from '../../../domain/rollout/ledger.js';
import { isTerminating } from '../../../domain/rollout/plan.js';
import { withRolloutEnded } from '../../../domain/rollout/status.js';
import type { Requester } from './requester.js';

/** A NodeRollout marks its old nodes when it is planned, and tidies up in its own last step. */
export const nodeRolloutRequester: Requester = {
  hasHooks: true,

  async takeOldNode(scope) {
    if ((await scope.oldNode())?.rollout?.disabledScaleDown) return;
    const old = await scope.readOldNode();
    if (scope.hasMarked(old) && !isTerminating(old) && !old.rollout.disabledScaleDown)
      await scope.mark(old, old.rollout, { isUnderWay: true });
  },

  reconsider: () => Promise.resolve(undefined),

  async end(scope, isReplaced) {
    const { newNode, services, signal } = scope;
    const node = newNode?.rollout?.disabledScaleDown && (await readNode(services.api, newNode.name, signal));
    if (node && scope.hasMarked(node)) await scope.mark(node, node.rollout);
    const { instanceId, newInstanceId, newNode: joined } = scope.replacement;
    // EC2 lists a terminated instance for an hour or so. The report can do without an image that it does not tell.
    const instances = await Promise.all(
      [instanceId, newInstanceId ?? joined?.instanceId ?? []]
        .flat()
        .map((id) => services.aws.finder.recently(id).catch(() => undefined)),
    );
    const imageIdOf = (id: string): string | undefined => instances.find((one) => one?.id === id)?.imageId;
    return (set) => {
      const ended = scope.replacementIn(set);
      const node = replacedNodeOf(ended, isReplaced, imageIdOf, scope.nowMs);
      const status = isReplaced || node.new ? withNodeRecorded(set.status, node) : set.status;
      return withRolloutEnded(status, ended, isReplaced);
    };
  },
};
