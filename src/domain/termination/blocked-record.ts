import * as z from 'zod';
import { type Blocker, BLOCKER_TRAITS, type BlockerKind } from '../blocker.js';
import { AWS_FAILURE_KINDS, type Instance, INSTANCE_STATES } from '../instance.js';
import { parseJson } from '../json.js';
import type { Policy } from './facts.js';

/**
 * What a workflow went to sleep on, kept on its Node. The shim repeats the assessment with this policy and
 * instance, and wakes the workflow when its digest differs. So neither a restart nor a race loses a wake-up.
 */
export interface BlockedRecord {
  digest: string;
  policy: Policy;
  instance: Instance;
  blockers: Blocker[];
}

const limit = z.union([z.object({ count: z.number() }), z.object({ percent: z.number() })]);

export const policySchema: z.ZodType<Policy> = z.object({
  minDrainMs: z.number(),
  volumeDetachTimeoutMs: z.number(),
  terminationGraceMs: z.number().optional(),
  maxDraining: limit.optional(),
  maxRetiring: limit.optional(),
  surgeTimeoutMs: z.number().optional(),
  loadBalancerTimeoutMs: z.number().optional(),
  lifecycleHook: z.string().optional(),
});

const blockerList: z.ZodType<Blocker[]> = z.array(
  z.object({
    kind: z.enum(Object.keys(BLOCKER_TRAITS) as BlockerKind[]),
    subject: z.string(),
    owner: z.string().optional(),
    message: z.string(),
    sinceMs: z.number().min(0).max(8e15),
    clearsByItself: z.boolean(),
    fix: z.string().optional(),
  }),
);

const blockedRecord: z.ZodType<BlockedRecord> = z.object({
  digest: z.string(),
  policy: policySchema,
  instance: z.discriminatedUnion('state', [
    z.object({
      state: z.enum(INSTANCE_STATES),
      inCluster: z.boolean(),
      stateReason: z.string().optional(),
      group: z.string().optional(),
    }),
    z.object({ state: z.literal('not-found') }),
    z.object({
      state: z.literal('unreadable'),
      failure: z.object({
        kind: z.enum(AWS_FAILURE_KINDS),
        action: z.string(),
        code: z.string(),
        message: z.string(),
      }),
    }),
  ]),
  blockers: blockerList,
});

/** A damaged record counts as none: the workflow's next look writes it again. */
export function parseBlockedRecord(json: string | undefined): BlockedRecord | undefined {
  return blockedRecord.safeParse(parseJson(json)).data;
}

/** The same annotation on a NodeClaim or an EC2NodeClass holds only the blockers. */
export function parseBlockers(json: string | undefined): Blocker[] {
  return blockerList.safeParse(parseJson(json)).data ?? [];
}
