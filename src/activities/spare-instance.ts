import type { AwsClients } from '../clients/aws/resources.js';
import { parseProviderId } from '../domain/aws/instance.js';
import { TAGS } from '../domain/kubernetes/names.js';
import { messageOf } from '../domain/primitives/errors.js';

/** Tags a released instance, so that the sweep leaves it. A release must work without AWS, so a failure only warns. */
export async function spareInstance(
  { aws, instances }: AwsClients,
  providerId: string | undefined,
  warn: (reason: string, message: string) => void,
): Promise<void> {
  const ref = parseProviderId(providerId);
  if (!ref) return;
  const instance = await instances.read(ref);
  if ('inCluster' in instance && !instance.inCluster) return;
  try {
    await aws.fleets.tag(ref.id, { [TAGS.released]: 'true' });
  } catch (error) {
    warn(
      'ReleaseNotTagged',
      `Without its claim and Node, the sweep may end the instance: ${messageOf(error)}`,
    );
  }
}
