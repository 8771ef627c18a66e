import { hasDisruptedTaint, type Node } from '../../kubernetes/objects.js';
import { isLeaving } from '../../ownership/owner.js';
import { type ClaimStage, untilExpiry } from '../stage.js';

export const runUntilExpiryStage: ClaimStage<'Running', { type: 'remove-taint'; node: Node }> = {
  phase: 'Running',
  summary: 'Running, until it expires or is deleted',
  isUnfinished: ({ claim }) => claim.deletedAtMs === undefined,
  plan({ claim, nodes }, nowMs) {
    // A Karpenter that was stopped in mid-disruption leaves its taint, and only a running one would take it off.
    // https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/disruption/controller.go
    const stranded = nodes.find(
      (node) => hasDisruptedTaint(node) && !isLeaving(node) && node.progress.cordonedAtMs === undefined,
    );
    return stranded ? { action: { type: 'remove-taint', node: stranded } } : untilExpiry(claim, {}, nowMs);
  },
};
