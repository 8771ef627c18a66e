import { register } from '../../clients/kubernetes/nodes.js';
import { karpenterMetrics, placeOf } from '../../clients/metrics.js';
import { UNREGISTERED_TAINT } from '../../domain/names/names.js';
import { hasUnregisteredTaint } from '../../domain/node-claim/node-claim.js';
import { type RegisterNode, registerNodeStage } from '../../domain/node-claim/stages/register-node.js';
import type { ClaimStep } from './reconcile.js';

export const registerNode: ClaimStep<RegisterNode> = {
  stage: registerNodeStage,
  async perform(writer, { node, registration }) {
    if (!(await register(writer.services.api, node, writer.claim, registration, writer.signal))) return;
    const { nodepool, zone } = placeOf(writer.claim);
    karpenterMetrics.nodesCreated.inc({ nodepool, zone });
    if (hasUnregisteredTaint(node)) return;
    const message = `Node ${node.name} joined without the taint ${UNREGISTERED_TAINT.key}, so pods may have landed before its own taints.`;
    writer.event('Warning', 'UnregisteredTaintMissing', message);
  },
};
