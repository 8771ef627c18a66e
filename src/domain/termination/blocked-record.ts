import * as z from 'zod';
import { AWS_FAILURE_KINDS, type Instance, INSTANCE_STATES } from '../aws/instance.js';
import { type Blocker, BLOCKER_TRAITS, type BlockerKind } from '../lifecycle/blocker.js';
import { parseJson } from '../primitives/json.js';
import { type Policy, policySchema } from './policy.js';

/**
 * What a blocked workflow last saw, kept on its Node. The operator repeats the assessment with this policy and
 * instance, and signals the workflow if its digest differs, so neither a restart nor a race loses a wake-up.
 */
export interface BlockedRecord {
  digest: string;
  policy: Policy;
  instance: Instance;
  blockers: Blocker[];
}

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

/** A damaged record counts as none, and the next reconcile writes it again. */
export function parseBlockedRecord(json: string | undefined): BlockedRecord | undefined {
  return blockedRecord.safeParse(parseJson(json)).data;
}

/** The same annotation on a NodeClaim or an EC2NodeClass holds only the blockers. */
export function parseBlockers(json: string | undefined): Blocker[] {
  return blockerList.safeParse(parseJson(json)).data ?? [];
}
