import { messageOf } from '../domain/errors.js';
import { parseProviderId } from '../domain/instance.js';
import { TAGS } from '../domain/names.js';
import type { OwnServices } from './services.js';

/** Tags a released instance, so that the sweep leaves it. A release must work without AWS, so a failure only warns. */
export async function spareInstance(
  { aws, instances }: Pick<OwnServices, 'aws' | 'instances'>,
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
