import * as z from 'zod';
import { lenientList } from '../primitives/lenient-list.js';
import { configuredHookSchema } from './hook-schemas.js';

export const limitSchema = z.union([z.object({ count: z.number() }), z.object({ percent: z.number() })]);

export const policySchema = z.object({
  minDrainMs: z.number(),
  volumeDetachTimeoutMs: z.number(),
  terminationGraceMs: z.number().optional(),
  maxDraining: limitSchema.optional(),
  maxRetiring: limitSchema.optional(),
  /** Absent for a drain that never surges, such as Karpenter's. */
  surgeTimeoutMs: z.number().optional(),
  /** Absent unless load balancers are awaited. */
  loadBalancerTimeoutMs: z.number().optional(),
  /** Nobody has asked for that wait, so it applies only where it can matter and is permitted. */
  isLoadBalancerWaitAutomatic: z.boolean().optional(),
  lifecycleHook: z.string().optional(),
  hooks: lenientList(configuredHookSchema).optional(),
});

/** The worker's flags, as far as they shape a termination. */
export type Policy = z.output<typeof policySchema>;
export type Limit = z.output<typeof limitSchema>;
