import { AwsError } from '../clients/aws/call.js';
import { patchMetadata } from '../clients/kubernetes/node-writes.js';
import { parseProviderId } from '../domain/aws/instance.js';
import { holding, holds } from '../domain/kubernetes/conditions.js';
import { DEPRECATED_AMI } from '../domain/kubernetes/names.js';
import { selectorOf } from '../domain/launch/labels.js';
import {
  driftOf,
  driftReasonOf,
  marksOf,
  needsImageLookup,
  type Observed,
  type Standard,
} from '../domain/node-claim/drift.js';
import { isReleased } from '../domain/node-claim/node-claim.js';
import type { NodeClass } from '../domain/node-class/node-class.js';
import { classHashOf } from '../domain/node-class/spec.js';
import type { NodePoolSpec } from '../domain/node-pool/node-pool.js';
import { poolHashOf } from '../domain/node-pool/template.js';
import { allFinished } from '../domain/primitives/all-finished.js';
import { UserError } from '../domain/primitives/errors.js';
import type { ClaimHandle } from './node-claim/claim-handle.js';

export function standardOf(nodeClass: NodeClass | undefined, spec?: NodePoolSpec): Standard {
  return {
    pool: spec && { hash: poolHashOf(spec), requirements: selectorOf(spec.template.spec.requirements) },
    nodeClass:
      nodeClass?.spec && !nodeClass.deleting
        ? { ...nodeClass, hash: classHashOf(nodeClass.spec) }
        : undefined,
  };
}

/** Brings a claim's `Drifted` condition and its deprecation mark up to date. With nothing new, it writes nothing. */
export async function noteDrift(handle: ClaimHandle, standard: Standard): Promise<void> {
  const { services, signal } = handle;
  if (!handle.claim.status.providerID || handle.claim.deletedAtMs !== undefined || isReleased(handle.claim))
    return;
  const observed = await observe(handle, standard);
  await handle.annotate(marksOf(handle.claim, standard, observed));

  const reason = driftOf(handle.claim, standard, observed);
  if (reason !== driftReasonOf(handle.claim)) {
    await handle.setConditions(reason ? [holding('Drifted', reason, reason)] : [], reason ? [] : ['Drifted']);
    if (reason) handle.announce('Normal', 'Drifted', `The claim has drifted: ${reason}.`);
  }
  const image = handle.claim.annotations[DEPRECATED_AMI];
  for (const node of services.cache.nodesOf(handle.claim)) {
    handle.assertInCharge();
    if (node.deprecatedAmi !== image)
      await patchMetadata(services.api, node, { annotations: { [DEPRECATED_AMI]: image ?? null } }, signal);
  }
}

async function observe({ services: { aws }, claim }: ClaimHandle, standard: Standard): Promise<Observed> {
  const { providerID, imageID = '' } = claim.status;
  const id = parseProviderId(providerID)?.id;
  const listed = standard.nodeClass?.status.amis?.find((ami) => ami.id === imageID);
  const [instance, isImageDeprecated] = await allFinished([
    unlessFailed(
      id && standard.nodeClass && holds(claim.status, 'Registered') ? aws.finder.recently(id) : undefined,
    ),
    unlessFailed(imageID && needsImageLookup(claim, standard) ? aws.images.isDeprecated(imageID) : undefined),
  ]);
  return { instance, isImageDeprecated: listed ? (listed.deprecated ?? false) : isImageDeprecated };
}

async function unlessFailed<T>(lookup: Promise<T> | undefined): Promise<T | undefined> {
  try {
    return await lookup;
  } catch (error) {
    if (error instanceof AwsError || error instanceof UserError) return undefined;
    throw error;
  }
}
