// The annotation `mortise.sh/notices`. It is apart from what reads it, because workflows must not bundle zod.
import * as z from 'zod';

const moment = z.number().min(0).max(8e15);
const name = z.string().max(255);

const hookSchema = z.object({
  name,
  group: name,
  sinceMs: moment,
  /** The lifecycle hook's heartbeat timeout, once a worker has read it. */
  timeoutMs: z.number().positive().optional(),
  /** Why the last heartbeat failed. */
  problem: z.string().optional(),
});

export const noticesSchema = z.object({
  /** The notice for which the Node was deleted, as a sentence. */
  cause: z.string().optional(),
  reclaimAtMs: moment.optional(),
  hook: hookSchema.optional(),
  /** The AWS Health event that the Node was retired for, so that its reminders do not undo a `cancel`. */
  healthEvent: z.string().optional(),
});

export type Hook = z.output<typeof hookSchema>;
export type Notices = z.output<typeof noticesSchema>;
