import { AwsError } from '../../clients/aws/call.js';
import { patchMetadata } from '../../clients/kubernetes/nodes.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import { holds, trueCondition } from '../../domain/kubernetes/conditions.js';
import { selectorOf } from '../../domain/kubernetes/well-known-labels.js';
import { DEPRECATED_AMI } from '../../domain/names/names.js';
import {
  type DesiredState,
  driftAnnotations,
  driftOf,
  driftReasonOf,
  needsImageLookup,
  type Observed,
} from '../../domain/node-claim/drift.js';
import type { NodeClass } from '../../domain/node-class/node-class.js';
import { classHashOf } from '../../domain/node-class/spec.js';
import { type NodePoolSpec, poolHashOf } from '../../domain/node-pool/node-pool.js';
import { isReleased } from '../../domain/ownership/owner.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { UserError } from '../../domain/primitives/errors.js';
import type { ClaimWriter } from './writers.js';

export function desiredStateOf(nodeClass: NodeClass | undefined, spec?: NodePoolSpec): DesiredState {
  return {
    pool: spec && { hash: poolHashOf(spec), requirements: selectorOf(spec.template.spec.requirements) },
    nodeClass:
      nodeClass?.spec && !nodeClass.deleting
        ? { ...nodeClass, hash: classHashOf(nodeClass.spec) }
        : undefined,
  };
}

/** Updates a claim's `Drifted` condition and its deprecated-AMI annotation. It writes only what has changed. */
export async function noteDrift(writer: ClaimWriter, desired: DesiredState): Promise<void> {
  const { services, signal } = writer;
  const { status, deletedAtMs, unreadable } = writer.claim;
  if (!status.providerID || deletedAtMs !== undefined || unreadable || isReleased(writer.claim)) return;
  const observed = await observe(writer, desired);
  await writer.annotate(driftAnnotations(writer.claim, desired, observed));

  const reason = driftOf(writer.claim, desired, observed);
  if (reason !== driftReasonOf(writer.claim)) {
    await writer.setConditions(
      reason ? [trueCondition('Drifted', reason, reason)] : [],
      reason ? [] : ['Drifted'],
    );
    if (reason) writer.event('Normal', 'Drifted', `The claim has drifted: ${reason}.`);
  }
  const image = writer.claim.annotations[DEPRECATED_AMI];
  for (const node of services.cache.nodesOf(writer.claim)) {
    writer.assertInCharge();
    if (node.deprecatedAmi !== image)
      await patchMetadata(services.api, node, { annotations: { [DEPRECATED_AMI]: image ?? null } }, signal);
  }
}

async function observe({ services: { aws }, claim }: ClaimWriter, desired: DesiredState): Promise<Observed> {
  const { providerID, imageID = '' } = claim.status;
  const id = parseProviderId(providerID)?.id;
  const listed = desired.nodeClass?.status.amis?.find((ami) => ami.id === imageID);
  const [instance, isImageDeprecated] = await allFinished([
    unlessFailed(
      id && desired.nodeClass && holds(claim.status, 'Registered') ? aws.finder.recently(id) : undefined,
    ),
    unlessFailed(imageID && needsImageLookup(claim, desired) ? aws.images.isDeprecated(imageID) : undefined),
  ]);
  return { instance, isImageDeprecated: listed ? (listed.deprecated ?? false) : isImageDeprecated };
}

export async function unlessFailed<T>(lookup: Promise<T> | undefined): Promise<T | undefined> {
  try {
    return await lookup;
  } catch (error) {
    if (error instanceof AwsError || error instanceof UserError) return undefined;
    throw error;
  }
}
