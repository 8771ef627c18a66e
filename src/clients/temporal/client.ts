import { Client, Connection, isGrpcServiceError } from '@temporalio/client';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { oneLine, quoted } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { TemporalSettings } from './settings.js';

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

export async function temporalProblem(client: Client): Promise<string | undefined> {
  try {
    await client.withDeadline(Date.now() + PING_TIMEOUT_MS, () => client.workflowService.getSystemInfo({}));
    return undefined;
  } catch (error) {
    return `cannot reach Temporal: ${oneLine(messageOf(error))}`;
  }
}
