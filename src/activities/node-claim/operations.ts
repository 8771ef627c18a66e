import { deleteObject, readCustom } from '../../clients/kubernetes/custom.js';
import { NODE_CLASSES, NODE_POOLS } from '../../clients/kubernetes/karpenter.js';
import { addKarpenterFinalizer, patchMetadata, register } from '../../clients/kubernetes/node-writes.js';
import { NODES } from '../../clients/kubernetes/nodes.js';
import { releaseNode, releasePatch } from '../../clients/kubernetes/overrides.js';
import { karpenterMetrics, placeOf } from '../../clients/metrics.js';
import { pause } from '../../clients/retry.js';
import { awaiting } from '../../domain/kubernetes/conditions.js';
import {
  BLOCKED,
  KARPENTER_FINALIZER,
  LAUNCH_OUTCOMES,
  OVERRIDES,
  ROLLOUT,
} from '../../domain/kubernetes/names.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { type Blocker, dated } from '../../domain/lifecycle/blocker.js';
import type { Cause, ClaimOperations } from '../../domain/node-claim/stage.js';
import { type Halt, haltAnnotations, revisionOf } from '../../domain/node-pool/node-pool.js';
import { withOutcome } from '../../domain/node-pool/status.js';
import { oneLine, sample } from '../../domain/primitives/text.js';
import { backoffMs } from '../../domain/primitives/time.js';
import { noteDrift, standardOf } from '../drift.js';
import { Conflict, Handle, unlessConflict } from '../handle.js';
import type { ClaimHandle } from './claim-handle.js';
import { checkInstances, terminateInstances } from './instances.js';
import { launch } from './launch.js';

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

/** Records on its pool how a claim has fared. A claim that fails does so before it goes, so its pool never has to guess. */
export async function tellPool(handle: ClaimHandle, cause?: Cause): Promise<void> {
  // Claims often fail together, and only one write to the pool can win at a time.
  for (let tries = 1; !(await unlessConflict(record(handle, cause))); tries++)
    await pause(backoffMs(tries, 50, Math.random()), handle.signal);
}

async function record({ services, claim, signal }: ClaimHandle, cause: Cause | undefined): Promise<void> {
  const pool =
    claim.pool?.uid === undefined
      ? undefined
      : await readCustom(services.api, NODE_POOLS, claim.pool.name, signal);
  if (!pool || pool.uid !== claim.pool?.uid) return;
  const revision = revisionOf(
    pool,
    await readCustom(services.api, NODE_CLASSES, pool.className ?? '', signal),
  );
  const failure = cause && { reason: cause.reason, message: oneLine(cause.message, 600) };

  const outcomes = withOutcome(pool, revision, { claimUid: claim.uid, atMs: Date.now(), failure });
  // A replacement from before an edit says nothing of what the pool would launch now.
  const halts =
    failure &&
    claim.annotations[ROLLOUT.replaces] &&
    claim.annotations[ROLLOUT.revision] === revision &&
    pool.halt?.revision !== revision;
  const halt: Halt | undefined = halts ? { ...failure, revision, claim: claim.name } : undefined;
  await new Handle(services, NODE_POOLS, pool, signal).annotate({
    ...(outcomes && { [LAUNCH_OUTCOMES]: JSON.stringify(outcomes) }),
    ...(halt && haltAnnotations(halt)),
  });
}
