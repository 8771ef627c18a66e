import {
  conditionOf,
  type ConditionUpdate,
  falseCondition,
  holds,
  trueCondition,
  unknownCondition,
} from '../../kubernetes/conditions.js';
import { KARPENTER_FINALIZER } from '../../kubernetes/names.js';
import type { Node } from '../../kubernetes/objects.js';
import type { Finding } from '../../lifecycle/blocker.js';
import { hasKarpenterFinalizer, type NodeClaim } from '../node-claim.js';
import { type ClaimStage, setConditions } from '../stage.js';

/** Deleting the Node starts its `terminateNode`, which drains it and terminates the instance. */
export const deleteNode: ClaimStage<'Draining'> = {
  phase: 'Draining',
  activity: 'deleteNode',
  summary: "Waiting for the Node's own workflow to end it",
  // A Node is open to pods from our write to it, which comes before the claim's condition.
  isUnfinished: ({ claim, nodes }) =>
    nodes.some(
      ({ finalizers, deletedAtMs }) =>
        finalizers.includes(KARPENTER_FINALIZER) ||
        (holds(claim.status, 'Registered') && deletedAtMs === undefined),
    ),

  plan({ claim, nodes }, nowMs) {
    const live = nodes.find((node) => node.deletedAtMs === undefined && hasKarpenterFinalizer(node));
    if (live)
      return { action: { type: 'delete-node', perform: (operations) => operations.deleteNode(live) } };
    const conditions = nodes.slice(0, 1).flatMap((node) => drainConditions(claim, node));
    return setConditions(claim, conditions, nowMs) ?? { findings: nodes.map(remainingNodeFinding) };
  },
};

export function remainingNodeFinding({ name }: Node): Finding {
  const message = `Node ${name} is being terminated; its own workflow and conditions say how that stands.`;
  return { kind: 'NodeRemains', subject: `node/${name}`, message, clearsByItself: true };
}

/** Derives Karpenter's termination conditions from the progress that is recorded on the Node. */
function drainConditions({ status }: NodeClaim, { progress, blocked }: Node): ConditionUpdate[] {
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
