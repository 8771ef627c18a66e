import * as z from 'zod';
import { oneLine } from '../../domain/primitives/text.js';

const statusSchema = z.object({
  code: z.number().optional(),
  message: z.string(),
  details: z.object({ causes: z.array(z.object({ reason: z.string().optional() })).optional() }).optional(),
});

/** The API server answered, and not with success. */
export class KubeError extends Error {
  override name = 'KubeError';
  readonly status: number;
  readonly causes: string[];

  constructor(httpStatus: number, body: unknown) {
    const { code, message, details } = statusSchema.safeParse(body).data ?? {};
    super(oneLine(message ?? `the API server answered HTTP ${httpStatus}`));
    this.status = code ?? httpStatus;
    this.causes = details?.causes?.flatMap(({ reason }) => reason ?? []) ?? [];
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is KubeError {
  return error instanceof KubeError && statuses.includes(error.status);
}

/** A fenced write found the object gone, changed or replaced by a namesake. */
export function isConflict(error: unknown): boolean {
  return hasStatus(error, 404, 409) || (hasStatus(error, 422) && error.message.includes('metadata.uid'));
}

/** RBAC or admission said no. Webhooks and policies refuse with 400 and 422. */
export function isRefusal(error: unknown): error is KubeError {
  return hasStatus(error, 400, 401, 403, 422);
}
