import type { AwsResources } from '../clients/aws/resources.js';
import { messageOf } from '../domain/errors.js';
import { parseProviderId } from '../domain/instance.js';
import { TAGS } from '../domain/names.js';

/** Tags a released instance, so that the sweep leaves it. A release must work without AWS, so a failure only warns. */
export async function spareInstance(
  { fleets }: AwsResources,
  providerId: string | undefined,
  warn: (reason: string, message: string) => void,
): Promise<void> {
  const instance = parseProviderId(providerId);
  try {
    if (instance) await fleets.tag(instance.id, { [TAGS.released]: 'true' });
  } catch (error) {
    warn(
      'ReleaseNotTagged',
      `Without its claim and Node, the sweep may end the instance: ${messageOf(error)}`,
    );
  }
}
