// Carries out the actions that any step of a claim may call for.
import { addKarpenterFinalizer } from '../../clients/kubernetes/nodes.js';
import { releaseNode, releasePatch } from '../../clients/kubernetes/overrides.js';
import { unknownCondition } from '../../domain/kubernetes/conditions.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { KARPENTER_FINALIZER, OVERRIDES } from '../../domain/names/names.js';
import type { Cause, ClaimAction } from '../../domain/node-claim/stage.js';
import { type ClaimWriter, Conflict } from '../shared/writers.js';
import { reportToPool } from './report-to-pool.js';

export async function performAction(writer: ClaimWriter, action: ClaimAction): Promise<void> {
  switch (action.type) {
    case 'edit-claim':
    case 'set-status':
      return writer.patch(action.patch);
    case 'add-node-finalizer':
      await addKarpenterFinalizer(
        writer.services.api,
        action.node,
        writer.claim.className ?? '',
        writer.signal,
      );
      return;
    case 'give-up':
      return giveUp(writer, action.cause);
    case 'delete-claim':
      return writer.delete('Normal', action.cause);
    case 'release':
      return release(writer, action.nodes);
  }
}

async function giveUp(writer: ClaimWriter, cause: Cause): Promise<void> {
  if (!writer.claim.status.providerID)
    await writer.setConditions([unknownCondition('Launched', cause.reason, cause.message)]);
  await reportToPool(writer, cause);
  await writer.delete('Warning', cause);
}

/** Does what `mortise release` does, for an annotation set by hand. The claim goes first, since its Node may vanish. */
async function release(writer: ClaimWriter, nodes: readonly Node[]): Promise<void> {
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
