import { deleteObject } from '../../clients/kubernetes/karpenter.js';
import { NODES } from '../../clients/kubernetes/nodes.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { deleteNodeStage } from '../../domain/node-claim/stages/delete-node.js';
import type { ClaimStep } from './reconcile.js';

export const deleteNode: ClaimStep<{ type: 'delete-node'; node: Node }> = {
  stage: deleteNodeStage,
  async perform({ services, signal }, { node }) {
    await deleteObject(services.api, NODES, node, signal);
  },
};
