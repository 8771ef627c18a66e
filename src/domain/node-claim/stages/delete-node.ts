import type { Finding } from '../../blockers/blocker.js';
import {
  conditionOf,
  type ConditionUpdate,
  falseCondition,
  holds,
  trueCondition,
  unknownCondition,
} from '../../kubernetes/conditions.js';
import type { Node } from '../../kubernetes/objects.js';
import { KARPENTER_FINALIZER } from '../../names/names.js';
import { hasKarpenterFinalizer } from '../../ownership/owner.js';
import type { NodeClaim } from '../node-claim.js';
import type { ClaimStage } from '../stage.js';

/** Deleting the Node starts its `terminateNode`, which drains it and terminates the instance. */
export const deleteNodeStage: ClaimStage<'Draining', { type: 'delete-node'; node: Node }> = {
  phase: 'Draining',
  summary: "Waiting for the Node's own workflow to end it",
  // A Node is open to pods from our write to it, which comes before the claim's condition.
  isUnfinished: ({ claim, nodes }) =>
    nodes.some(
      ({ finalizers, deletedAtMs }) =>
        finalizers.includes(KARPENTER_FINALIZER) ||
        (holds(claim.status, 'Registered') && deletedAtMs === undefined),
    ),

  plan({ nodes }) {
    const live = nodes.find((node) => node.deletedAtMs === undefined && hasKarpenterFinalizer(node));
    return live
      ? { action: { type: 'delete-node', node: live } }
      : { findings: nodes.map(remainingNodeFinding) };
  },
};

export function remainingNodeFinding({ name }: Node): Finding {
  const message = `Node ${name} is being terminated; its own workflow and conditions say how that stands.`;
  return { kind: 'NodeRemains', subject: `node/${name}`, message, clearsByItself: true };
}

/** Derives Karpenter's termination conditions from the progress that is recorded on the Node. */
export function drainConditions({ status }: NodeClaim, { progress, blocked }: Node): ConditionUpdate[] {
  const blocker = blocked?.blockers[0];
  const isShuttingDown = progress.shutdownAtMs !== undefined;
  const updates = [
    progress.drainedAtMs === undefined
      ? unknownCondition('Drained', 'Draining', blocker?.message ?? 'Draining')
      : trueCondition('Drained'),
  ];
  if (blocker?.kind === 'VolumeAttached')
    updates.push(unknownCondition('VolumesDetached', 'AwaitingVolumeDetachment', blocker.message));
  if (isShuttingDown) updates.push(trueCondition('InstanceTerminating'));
  if (isShuttingDown && progress.drainedAtMs !== undefined && !conditionOf(status, 'InstanceTerminating')) {
    const message = 'Went on with volumes still attached.';
    const left = falseCondition('VolumesDetached', 'TerminationGracePeriodElapsed', message);
    updates.push(progress.volumesLeftAtMs === undefined ? trueCondition('VolumesDetached') : left);
  }
  return updates;
}
