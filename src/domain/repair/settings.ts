import * as z from 'zod';
import { limitSchema } from '../annotations/policy.js';

export const repairSettings = z.object({
  afterMs: z.number(),
  drainTimeoutMs: z.number(),
  /** Absent if it is unlimited. */
  maxUnhealthy: limitSchema.optional(),
});
export type RepairSettings = z.output<typeof repairSettings>;
