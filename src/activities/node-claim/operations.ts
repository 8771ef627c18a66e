import { deleteObject, NODE_CLASSES, NODE_POOLS } from '../../clients/kubernetes/karpenter.js';
import {
  addKarpenterFinalizer,
  NODES,
  patchMetadata,
  register,
  write,
} from '../../clients/kubernetes/nodes.js';
import { releaseNode, releasePatch } from '../../clients/kubernetes/overrides.js';
import { karpenterMetrics, placeOf } from '../../clients/metrics.js';
import { pause } from '../../clients/retry.js';
import { unknownCondition } from '../../domain/kubernetes/conditions.js';
import {
  BLOCKED,
  DISRUPTED_TAINT,
  KARPENTER_FINALIZER,
  LAUNCH_OUTCOMES,
  OVERRIDES,
  ROLLOUT,
} from '../../domain/kubernetes/names.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { type Blocker, dated } from '../../domain/lifecycle/blocker.js';
import type { Cause, ClaimOperations } from '../../domain/node-claim/stage.js';
import { currentHalt, haltAnnotations } from '../../domain/node-pool/halt.js';
import { isCurrent, rolloutFactsOf } from '../../domain/node-pool/revision.js';
import { withOutcome } from '../../domain/node-pool/status.js';
import { oneLine, sample } from '../../domain/primitives/text.js';
import { backoffMs } from '../../domain/primitives/time.js';
import { desiredStateOf, noteDrift } from '../drift.js';
import { type ClaimWriter, Conflict, ObjectWriter, unlessConflict } from '../writers.js';
import { checkInstances, terminateInstances } from './instances.js';
import { launch, writeRefusedLabels } from './launch-instance.js';

/** The I/O behind the actions of a claim's stages. `shown` are the blockers that its workflow shows. */
export function claimOperations(writer: ClaimWriter, shown: readonly Blocker[]): ClaimOperations {
  const { services, signal } = writer;
  const { api } = services;
  return {
    event: (type, reason, message) => writer.event(type, reason, message),
    launch: () => launch(writer),
    endInstances: () => terminateInstances(writer),
    reportToPool: (cause) => reportToPool(writer, cause),
    release: (nodes) => release(writer, nodes),

    async patch(patch) {
      await writer.patch(patch);
    },

    async registerNode(node, registration) {
      const written = await register(api, node, writer.claim, registration, signal);
      const { nodepool, zone } = placeOf(writer.claim);
      if (written) karpenterMetrics.nodesCreated.inc({ nodepool, zone });
      return written !== undefined;
    },

    async addNodeFinalizer(node) {
      await addKarpenterFinalizer(api, node, writer.claim.className ?? '', signal);
    },

    async labelNode(node, labels) {
      await patchMetadata(api, node, { labels }, signal);
    },

    async removeDisruptedTaint(node) {
      const taints = node.taints.filter(({ key }) => key !== DISRUPTED_TAINT.key);
      await writer.setConditions([], ['DisruptionReason']);
      await write(
        api,
        node,
        { metadata: { resourceVersion: node.resourceVersion }, spec: { taints } },
        signal,
      );
    },
    async deleteNode(node) {
      await deleteObject(api, NODES, node, signal);
    },

    async checkInstance() {
      const { pool, className = '' } = writer.claim;
      // A pool judges the drift of its own claims.
      if (!pool) await noteDrift(writer, desiredStateOf(await writer.read(NODE_CLASSES, className)));
      const findings = await checkInstances(writer);
      // Another refusal is thrown, which would hide those findings.
      if (findings.length === 0) await writeRefusedLabels(writer);
      return findings;
    },

    async recordBlockers(findings) {
      const blockers = dated(findings, [...writer.claim.blockers, ...shown], Date.now());
      await writer.annotate({ [BLOCKED]: JSON.stringify(sample(blockers).first) });
      return blockers;
    },

    async giveUp(cause) {
      if (!writer.claim.status.providerID)
        await writer.setConditions([unknownCondition('Launched', cause.reason, cause.message)]);
      await reportToPool(writer, cause);
      await writer.delete('Warning', cause);
    },

    async delete(cause) {
      await writer.delete('Normal', cause);
    },
  };
}

/** Does what `mortise release` does, for an annotation set by hand. The claim goes first, since its Node may vanish. */
async function release(writer: ClaimWriter, nodes: readonly Node[]): Promise<undefined> {
  const { api } = writer.services;
  await writer.annotate({ [OVERRIDES.released]: writer.claim.annotations[OVERRIDES.released] ?? '' });
  await writer.spareInstance();
  for (const node of nodes)
    if (
      !(await releaseNode(api, node, node.released ? {} : { [OVERRIDES.released]: '' }, true, writer.signal))
    )
      throw new Conflict();
  await writer.patch(releasePatch(writer.claim, KARPENTER_FINALIZER, ''));
}

/** Records a claim's outcome on its pool. A failed claim does so before it goes, so the pool never has to guess. */
export async function reportToPool(writer: ClaimWriter, cause?: Cause): Promise<void> {
  // Claims often fail together, and only one write to the pool can win at a time.
  for (let tries = 1; !(await unlessConflict(record(writer, cause))); tries++)
    await pause(backoffMs(tries, 50, Math.random()), writer.signal);
}

async function record(writer: ClaimWriter, cause: Cause | undefined): Promise<void> {
  const { services, claim, signal } = writer;
  const pool = claim.pool?.uid === undefined ? undefined : await writer.read(NODE_POOLS, claim.pool.name);
  if (!pool || pool.uid !== claim.pool?.uid) return;
  const facts = rolloutFactsOf(pool, await writer.read(NODE_CLASSES, pool.className ?? ''));
  const failure = cause && { reason: cause.reason, message: oneLine(cause.message, 600) };
  const outcomes = withOutcome(pool, facts.edition, { claimUid: claim.uid, atMs: Date.now(), failure });
  // A replacement from before an edit says nothing of what the pool would launch now.
  const halts =
    failure && ROLLOUT.replaces in claim.annotations && isCurrent(claim.annotations[ROLLOUT.revision], facts);
  const isRollback = ROLLOUT.images in claim.annotations;
  // Nor does one on the proven AMIs, if the halt has been lifted meanwhile.
  const halt =
    halts &&
    (!isRollback || currentHalt(facts)) &&
    haltAnnotations(facts, { ...failure, claim: claim.name }, writer.services.clock.now(), { isRollback });
  await new ObjectWriter(services, NODE_POOLS, pool, signal).annotate({
    ...(outcomes && { [LAUNCH_OUTCOMES]: JSON.stringify(outcomes) }),
    ...halt,
  });
}
