import * as z from 'zod';
import { AWS_FAILURE_KINDS, type Instance, INSTANCE_STATES, type JoiningInstance } from '../aws/instance.js';
import type { Blocker, BlockerKind } from '../blockers/blocker.js';
import { parseJson } from '../primitives/json.js';
import { lenientList } from '../primitives/lenient-list.js';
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
  joining?: readonly JoiningInstance[];
}

const blockerList: z.ZodType<Blocker[]> = lenientList(
  z.object({
    // A later release may have kinds of its own.
    kind: z.custom<BlockerKind>((kind) => typeof kind === 'string' && /^\w{1,64}$/.test(kind)),
    subject: z.string(),
    owner: z.string().optional(),
    message: z.string(),
    sinceMs: z.number().min(0).max(8e15),
    clearsByItself: z.boolean(),
    fix: z.string().optional(),
    undo: z.string().optional(),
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
        kind: z.enum(AWS_FAILURE_KINDS).catch('rejected'),
        action: z.string(),
        code: z.string(),
        message: z.string(),
      }),
    }),
  ]),
  blockers: blockerList,
  joining: lenientList(
    z.object({ id: z.string(), group: z.string().optional(), launchedAtMs: z.number() }),
  ).optional(),
});

/** A damaged record counts as none, and the next reconcile writes it again. */
export function parseBlockedRecord(json: string | undefined): BlockedRecord | undefined {
  return blockedRecord.safeParse(parseJson(json)).data;
}

/** The same annotation on a NodeClaim or an EC2NodeClass holds only the blockers. */
export function parseBlockers(json: string | undefined): Blocker[] {
  return blockerList.parse(parseJson(json));
}

/** Anyone may have edited that annotation, so a fix is kept only if it is one call of `aws ec2`, as ours are. */
export function withTrustedFix(blocker: Blocker): Blocker {
  const isPlain = /^aws ec2 [\w =,./-]+$/.test(blocker.fix ?? '');
  return { ...blocker, fix: isPlain ? blocker.fix : undefined, undo: undefined };
}
