// Putting a launched instance on its claim's record.
import { readCustom } from '../../clients/kubernetes/custom.js';
import { isRefusal } from '../../clients/kubernetes/errors.js';
import { NODE_CLASSES } from '../../clients/kubernetes/node-classes.js';
import { providerIdOf } from '../../domain/aws/instance.js';
import { CLAIM_PROFILE_ANNOTATION, CLASS_HASH, LAUNCH_RECORD } from '../../domain/kubernetes/names.js';
import { formatAmounts } from '../../domain/kubernetes/quantity.js';
import { resourcesOf } from '../../domain/launch/instance-type.js';
import { withRequiredLabels } from '../../domain/launch/labels.js';
import { machineLabels } from '../../domain/launch/offers.js';
import type { FleetRequest } from '../../domain/launch/record.js';
import { isReleased } from '../../domain/node-claim/node-claim.js';
import { hashAnnotations } from '../../domain/primitives/hash.js';
import type { ClaimHandle } from './claim-handle.js';

interface Launched {
  id: string;
  type: string;
  subnetId?: string;
  zone?: string;
}

/** Whether an unanswered request turns out to have launched an instance, which is then recorded. */
export async function adoptLaunched(handle: ClaimHandle): Promise<boolean> {
  const { launch, uid } = handle.claim;
  if (!launch?.request || launch.unansweredAtMs === undefined) return false;
  const [instance] = await handle.services.aws.finder.launchedFor(uid);
  if (instance) await recordLaunched(handle, launch.request, instance);
  return instance !== undefined;
}

/** The first instance to be recorded is the claim's for good. */
export async function recordLaunched(
  handle: ClaimHandle,
  { recipe, classHash }: FleetRequest,
  instance: Launched,
): Promise<void> {
  const { api, aws } = handle.services;
  const nodeClass = await readCustom(api, NODE_CLASSES, recipe.nodeClass.name, handle.signal);
  const types = handle.claim.deletedAtMs === undefined ? await aws.instanceTypes() : [];
  const type = types.find(({ name }) => name === instance.type);
  const subnet = nodeClass?.status.subnets?.find(({ id }) => id === instance.subnetId);
  const zone = instance.zone ?? subnet?.zone ?? (await aws.finder.withId(instance.id))?.zone;
  if (zone === undefined) throw new Error(`EC2 does not show instance ${instance.id} yet.`);

  // A class that has gone or broken meanwhile costs the claim its description, never its instance.
  const { spec } = nodeClass ?? {};
  const described =
    type && spec && machineLabels(type, { region: aws.region, spec }, { ...subnet, zone }, recipe);
  const { capacity = {}, allocatable = {} } = type && spec ? resourcesOf(type, spec) : {};
  const launched = {
    providerID: providerIdOf({ id: instance.id, zone }),
    imageID: recipe.imageId,
    capacity: formatAmounts(capacity),
    allocatable: formatAmounts(allocatable),
  };

  await handle.insist(async () => {
    const { uid, launch, labels, requirements } = handle.claim;
    if (launch?.launched) return;
    const annotations = {
      ...hashAnnotations(CLASS_HASH, classHash),
      [CLAIM_PROFILE_ANNOTATION]: recipe.profile,
      [LAUNCH_RECORD]: JSON.stringify({ claimUid: uid, attempt: launch?.attempt ?? 1, launched }),
    };
    // If admission refuses a label, the instance must be recorded all the same, or nothing would ever end it.
    await handle
      .patch({
        metadata: { labels: { ...described, ...withRequiredLabels(labels, requirements) }, annotations },
      })
      .catch((error: unknown) => {
        if (!isRefusal(error)) throw error;
        handle.announce('Warning', 'LabelsRefused', error.message);
        return handle.patch({ metadata: { annotations } });
      });
    handle.announce(
      'Normal',
      'Launched',
      `Launched ${recipe.capacityType} ${instance.type} instance ${instance.id} in ${zone}.`,
    );
  });
  // Whoever released it in mid-launch had no instance to tag.
  if (isReleased(handle.claim)) await handle.spareInstance();
}
