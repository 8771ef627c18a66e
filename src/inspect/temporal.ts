import type { Client } from '@temporalio/client';
import { within } from '../clients/retry.js';
import { checkNamespace, createTemporalClient, loadTemporalSettings } from '../clients/temporal/client.js';
import type { Installation } from '../domain/install/installation.js';
import { messageOf, UserError } from '../domain/primitives/errors.js';
import { shell } from '../domain/primitives/text.js';
import { SECOND_MS } from '../domain/primitives/time.js';

/** A command that fails without Temporal waits this long. One that only adds to its answer from there gives up sooner. */
export const NEEDED_TIMEOUT_MS = 10 * SECOND_MS;

/** The Temporal that `TEMPORAL_*` names, or else the embedded one that a `mortise run` on this machine has published. */
export async function reachTemporal(
  installation: Installation | undefined,
  timeoutMs = 3 * SECOND_MS,
): Promise<{ client: Client; address: string }> {
  const configured = loadTemporalSettings();
  const { embeddedAddress, namespace = configured.namespace } = installation?.temporal ?? {};
  const settings = configured.connection
    ? { namespace: configured.namespace, connection: configured.connection }
    : embeddedAddress && { namespace, connection: { address: embeddedAddress } };
  if (!settings)
    throw new UserError(
      `No Temporal is known; ${installation ? '' : 'start Mortise, or '}set TEMPORAL_ADDRESS.`,
    );

  const client = createTemporalClient(settings);
  const { address } = settings.connection;
  const portForward = shell`kubectl -n ${installation?.probeNamespace ?? 'mortise'} port-forward deployment/mortise 7233`;
  const advice = configured.connection
    ? 'check TEMPORAL_ADDRESS.'
    : `start "mortise run" here, or for the chart's pod run: ${portForward}`;
  await within(timeoutMs, checkNamespace(client, settings)).catch((error: unknown) => {
    throw error instanceof UserError
      ? error
      : new UserError(`Cannot reach Temporal at ${address} (${messageOf(error)}); ${advice}`);
  });
  return { client, address };
}
