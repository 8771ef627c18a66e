// A claim's launch, as it is kept on the claim.
import * as z from 'zod';
import type { Finding } from '../lifecycle/blocker.js';
import { formatTimestamp, MINUTE_MS } from '../primitives/time.js';
import { recipeSchema } from './recipe.js';

/** How long after an unanswered request we go on expecting its instance. The sweep catches a later one. */
const REQUEST_SETTLES_MS = MINUTE_MS;

const strings = z.record(z.string(), z.string());

const requestSchema = z.object({
  templateName: z.string(),
  recipe: recipeSchema,
  typesBySubnet: z.record(z.string(), z.array(z.string())),
  tags: strings,
  classHash: z.string(),
});

/** All of one `CreateFleet` call but its token. A replay must not differ, so nothing is looked up again. */
export type FleetRequest = z.output<typeof requestSchema>;

export const launchRecord = z.object({
  /** A manifest that was copied from another claim brings that claim's record along. */
  claimUid: z.string(),
  attempt: z.number(),
  /** Present until EC2 has definitely granted or refused it. */
  request: requestSchema.optional(),
  /** When the request was last sent with no answer that we know of. */
  unansweredAtMs: z.number().optional(),
  /** Written once, with the machine's labels, and then copied to status. */
  launched: z
    .object({ providerID: z.string(), imageID: z.string(), capacity: strings, allocatable: strings })
    .optional(),
});

export type LaunchRecord = z.output<typeof launchRecord>;

export function clientTokenOf({ claimUid, attempt }: LaunchRecord): string {
  return `${claimUid}-${attempt}`;
}

/** Until then, an instance that no read shows may still be coming. */
export function settlesAtMs({
  unansweredAtMs = -Infinity,
}: Pick<LaunchRecord, 'unansweredAtMs'> = {}): number {
  return unansweredAtMs + REQUEST_SETTLES_MS;
}

export function unansweredFinding(subject: string, untilMs: number): Finding {
  const message = `EC2 never answered a launch, so its instance may still appear; watching until ${formatTimestamp(untilMs)}.`;
  return { kind: 'LaunchUnconfirmed', subject, message, clearsByItself: true };
}
