import { patchMetadata } from '../../clients/kubernetes/nodes.js';
import { INITIALIZED_LABEL } from '../../domain/names/names.js';
import { initializeNodeStage, type MarkInitialized } from '../../domain/node-claim/stages/initialize-node.js';
import type { ClaimStep } from './reconcile.js';
import { reportToPool } from './report-to-pool.js';

export const initializeNode: ClaimStep<MarkInitialized> = {
  stage: initializeNodeStage,
  async perform(writer, { node }) {
    await reportToPool(writer);
    await patchMetadata(
      writer.services.api,
      node,
      { labels: { [INITIALIZED_LABEL]: 'true' } },
      writer.signal,
    );
  },
};
