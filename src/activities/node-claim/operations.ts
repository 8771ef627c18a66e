import { deleteObject, readCustom } from '../../clients/kubernetes/custom.js';
import { NODE_CLASSES } from '../../clients/kubernetes/node-classes.js';
import { addKarpenterFinalizer, patchMetadata, register } from '../../clients/kubernetes/node-writes.js';
import { NODES } from '../../clients/kubernetes/nodes.js';
import { releaseNode, releasePatch } from '../../clients/kubernetes/overrides.js';
import { karpenterMetrics, placeOf } from '../../clients/metrics.js';
import { BLOCKED, KARPENTER_FINALIZER, OVERRIDES } from '../../domain/kubernetes/names.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { type Blocker, dated } from '../../domain/lifecycle/blocker.js';
import { awaiting } from '../../domain/node-claim/conditions.js';
import type { ClaimOperations } from '../../domain/node-claim/stage.js';
import { sample } from '../../domain/primitives/text.js';
import { noteDrift, standardOf } from '../drift.js';
import { Conflict } from '../handle.js';
import type { ClaimHandle } from './claim-handle.js';
import { checkInstances, terminateInstances } from './instances.js';
import { launch } from './launch.js';
import { tellPool } from './tell-pool.js';

/** The I/O behind the actions of a claim's stages. `shown` are the blockers that its workflow shows. */
export function claimOperations(handle: ClaimHandle, shown: readonly Blocker[]): ClaimOperations {
  const { services, signal } = handle;
  const { api } = services;
  return {
    event: (type, reason, message) => handle.announce(type, reason, message),
    launch: () => launch(handle),
    endInstances: () => terminateInstances(handle),
    tellPool: (cause) => tellPool(handle, cause),
    release: (nodes) => release(handle, nodes),

    async patch(patch) {
      await handle.patch(patch);
    },

    async registerNode(node, registration) {
      const written = await register(api, node, handle.claim, registration, signal);
      const { nodepool, zone } = placeOf(handle.claim);
      if (written) karpenterMetrics.nodesCreated.inc({ nodepool, zone });
      return written !== undefined;
    },

    async addNodeFinalizer(node) {
      await addKarpenterFinalizer(api, node, handle.claim.className ?? '', signal);
    },

    async labelNode(node, labels) {
      await patchMetadata(api, node, { labels }, signal);
    },

    async deleteNode(node) {
      await deleteObject(api, NODES, node, signal);
    },

    async checkInstance() {
      const { pool, className = '' } = handle.claim;
      // A pool judges the drift of its own claims.
      if (!pool) await noteDrift(handle, standardOf(await readCustom(api, NODE_CLASSES, className, signal)));
      return checkInstances(handle);
    },

    async recordBlockers(findings) {
      const blockers = dated(findings, [...handle.claim.blockers, ...shown], Date.now());
      await handle.annotate({ [BLOCKED]: JSON.stringify(sample(blockers).first) });
      return blockers;
    },

    async giveUp(cause) {
      if (!handle.claim.status.providerID)
        await handle.setConditions([awaiting('Launched', cause.reason, cause.message)]);
      await tellPool(handle, cause);
      await handle.delete('Warning', cause);
    },

    async delete(cause) {
      await handle.delete('Normal', cause);
    },
  };
}

/** What `mortise release` does, for whoever wrote the annotation by hand. The claim is marked first, since its Node may vanish. */
async function release(handle: ClaimHandle, nodes: readonly Node[]): Promise<undefined> {
  const { api } = handle.services;
  await handle.annotate({ [OVERRIDES.released]: handle.claim.annotations[OVERRIDES.released] ?? '' });
  await handle.spareInstance();
  for (const node of nodes)
    if (
      !(await releaseNode(api, node, node.released ? {} : { [OVERRIDES.released]: '' }, true, handle.signal))
    )
      throw new Conflict();
  await handle.patch(releasePatch(handle.claim, KARPENTER_FINALIZER, ''));
}
