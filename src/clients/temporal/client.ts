import { createSecureContext } from 'node:tls';
import {
  Client,
  Connection,
  isGrpcServiceError,
  type TLSConfig,
  WorkflowNotFoundError,
} from '@temporalio/client';
import { loadClientConfigProfile, toClientOptions } from '@temporalio/envconfig';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { oneLine, quoted } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';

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

const CALL_TIMEOUT_MS = 10 * SECOND_MS;
const PING_TIMEOUT_MS = 900; // Within the second that a kubelet's probe waits.

export const GRPC = {
  invalidArgument: 3,
  deadlineExceeded: 4,
  notFound: 5,
  permissionDenied: 7,
  unimplemented: 12,
  unavailable: 14,
  unauthenticated: 16,
} as const;

export function createTemporalClient({ connection, namespace }: TemporalSettings): Client {
  // By default gRPC waits up to two minutes between attempts to reconnect.
  const channelArgs = { 'grpc.max_reconnect_backoff_ms': 2 * SECOND_MS };
  return new Client({ connection: Connection.lazy({ ...connection, channelArgs }), namespace });
}

export function boundedCall<T>(
  client: Client,
  call: () => Promise<T>,
  timeoutMs = CALL_TIMEOUT_MS,
): Promise<T> {
  return client.withDeadline(Date.now() + timeoutMs, call);
}

export function hasGrpcCode(error: unknown, ...codes: number[]): boolean {
  if (isGrpcServiceError(error)) return codes.includes(error.code);
  return error instanceof Error && hasGrpcCode(error.cause, ...codes);
}

/** Tells a wrong setting, which is the user's to fix, from an outage, which passes. */
export async function checkNamespace(
  client: Client,
  { connection, namespace }: TemporalSettings,
): Promise<void> {
  try {
    await boundedCall(client, () => client.workflowService.describeNamespace({ namespace }));
  } catch (error) {
    const server = `Temporal at ${connection.address}`;
    if (hasGrpcCode(error, GRPC.notFound)) {
      throw new UserError(
        `${server} has no namespace ${quoted(namespace)}; create it or set TEMPORAL_NAMESPACE.`,
      );
    }
    if (isGrpcServiceError(error) && hasGrpcCode(error, GRPC.permissionDenied, GRPC.unauthenticated)) {
      throw new UserError(
        `${server} refused access (${oneLine(error.details)}); check TEMPORAL_API_KEY, TEMPORAL_TLS_* and TEMPORAL_NAMESPACE.`,
      );
    }
    throw error;
  }
}

/** The front end alone may answer while nothing can run, so this asks for what takes the history service and the database. */
export async function temporalProblem(client: Client): Promise<string | undefined> {
  try {
    await client.withDeadline(Date.now() + PING_TIMEOUT_MS, () =>
      client.workflow.getHandle('mortise/readiness').describe(),
    );
    return undefined;
  } catch (error) {
    if (error instanceof WorkflowNotFoundError) return undefined;
    return `cannot reach Temporal: ${oneLine(messageOf(error))}`;
  }
}
