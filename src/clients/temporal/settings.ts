import { createSecureContext } from 'node:tls';
import type { TLSConfig } from '@temporalio/client';
import { loadClientConfigProfile, toClientOptions } from '@temporalio/envconfig';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { oneLine, quoted } from '../../domain/primitives/text.js';

export interface TemporalSettings {
  namespace: string;
  connection: {
    address: string;
    apiKey?: string;
    tls?: TLSConfig | boolean | null;
    metadata?: Record<string, string>;
  };
}

/** From `TEMPORAL_*` and Temporal's profile file. Without an address there, `connection` is absent. */
export function loadTemporalSettings(): Pick<TemporalSettings, 'namespace'> & Partial<TemporalSettings> {
  const { profile, options } = readProfile();
  const { address, apiKey, tls } = options.connectionOptions;
  // An empty variable counts as unset.
  const namespace = options.namespace?.length ? options.namespace : 'default';

  // The SDK would silently connect without the certificate.
  if (Boolean(profile.tls?.clientCert) !== Boolean(profile.tls?.clientKey)) {
    throw new UserError(
      'A Temporal client certificate needs its key; set both TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH.',
    );
  }
  if (!address) {
    if (apiKey || tls)
      throw new UserError('Temporal credentials are set but no address is; set TEMPORAL_ADDRESS.');
    return { namespace };
  }
  if (!/^(\[[\da-f:]+\]|[\w.-]+)(:\d+)?$/i.test(address) || !URL.canParse(`http://${address}`)) {
    throw new UserError(
      `TEMPORAL_ADDRESS is ${quoted(address)}; write it as host:port, such as localhost:7233.`,
    );
  }
  return { namespace, connection: { address, apiKey, tls, metadata: profile.grpcMeta } };
}

function readProfile(): {
  profile: ReturnType<typeof loadClientConfigProfile>;
  options: ReturnType<typeof toClientOptions>;
} {
  try {
    const profile = loadClientConfigProfile();
    const options = toClientOptions(profile);
    const { tls } = options.connectionOptions;
    const pair = typeof tls === 'object' ? tls?.clientCertPair : undefined;
    if (pair) createSecureContext({ cert: Buffer.from(pair.crt), key: Buffer.from(pair.key) }); // Throws if malformed.
    return { profile, options };
  } catch (error) {
    throw new UserError(
      `Cannot load the Temporal settings (${oneLine(messageOf(error))}); check the TEMPORAL_* variables.`,
    );
  }
}
