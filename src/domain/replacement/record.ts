// The record of a pool's or a repair's replacements, which have no NodeRollout to hold it.
import * as z from 'zod';
import { recordedStatus, type Replacement, type RolloutStatus } from '../api/node-rollout.js';
import { parseProviderId } from '../aws/instance.js';
import type { Node, RolloutRef } from '../kubernetes/objects.js';
import type { Timeouts } from '../node-claim/stage.js';
import { oneLine } from '../primitives/text.js';
import { formatDuration, parseDuration, SECOND_MS } from '../primitives/time.js';
import { hasBorrowed } from './capacity.js';
import { type ReplacementSet, withEnded } from './replacement.js';

export const rolloutRecord = z.object({
  spec: z.object({ soak: z.string(), joinTimeout: z.string(), healthTimeout: z.string() }),
  status: recordedStatus,
});
export type RolloutRecord = z.output<typeof rolloutRecord>;

/** The record shares an object of limited size with other data. */
const MAX_BLOCKERS = 2;
const MAX_MESSAGE_LENGTH = 400;

/** This keeps a disagreement between whoever starts a replacement and its steps from becoming a busy loop. */
const RETRY_AFTER_MS = 2 * SECOND_MS;

export function emptyStatus(): RolloutStatus {
  return recordedStatus.parse({});
}

/** A NodeClaim has timeouts of its own, which name the cause better, so these leave them the time to run out first. */
export function recordSpecOf(
  { launchMs, registrationMs, initializationMs }: Timeouts,
  { hasClaims, soakMs = 0 }: { hasClaims: boolean; soakMs?: number },
): RolloutRecord['spec'] {
  return {
    soak: formatDuration(soakMs),
    joinTimeout: formatDuration(registrationMs + (hasClaims ? launchMs + initializationMs : 0)),
    healthTimeout: formatDuration(initializationMs),
  };
}

export function replacementSetOf(
  { kind, name, uid }: RolloutRef,
  resourceVersion: string,
  { spec, status }: RolloutRecord,
): ReplacementSet {
  const settings = {
    soakMs: msOf(spec.soak),
    joinTimeoutMs: msOf(spec.joinTimeout),
    healthTimeoutMs: msOf(spec.healthTimeout),
  };
  return { kind, name, uid, resourceVersion, settings, status };
}

export function recordOfSet({ settings, status }: ReplacementSet): RolloutRecord {
  const spec = {
    soak: formatDuration(settings.soakMs),
    joinTimeout: formatDuration(settings.joinTimeoutMs),
    healthTimeout: formatDuration(settings.healthTimeoutMs),
  };
  return { spec, status };
}

/** The same record always gives the same text, so comparing the text tells whether a write is needed. */
export function formatRecord({ spec, status }: RolloutRecord): string {
  const underWay = status.underWay.map((one) => ({
    ...one,
    blockers: one.blockers
      .slice(0, MAX_BLOCKERS)
      .map((blocker) => ({ ...blocker, message: oneLine(blocker.message, MAX_MESSAGE_LENGTH) })),
  }));
  return JSON.stringify(rolloutRecord.parse({ spec, status: { ...status, underWay } }));
}

/** The status without this replacement. An old node that was not replaced rests for a moment before it is tried again. */
export function withRecordEnded(
  status: RolloutStatus,
  ended: Replacement,
  isReplaced: boolean,
  nowMs: number,
): RolloutStatus {
  const { uid, newInstanceId } = ended;
  const after = withEnded(status, ended);
  // The last replacement stays until it has restored the group.
  if (after.underWay.length === 0 && status.groups.some(hasBorrowed)) return status;
  if (!isReplaced) return withUncordoned(after, { uid, untilMs: nowMs + RETRY_AFTER_MS }, nowMs);
  return {
    ...after,
    // With its mark gone, nothing else would keep another repair from taking the new node for its own.
    groups: status.groups.map((group) => ({
      ...group,
      bystanders: [...group.bystanders, newInstanceId ?? []].flat(),
    })),
    recent: status.recent?.map((one) => (one.uid === uid ? { ...one, atMs: nowMs, newInstanceId } : one)),
  };
}

export function withUncordoned(
  status: RolloutStatus,
  entry: NonNullable<RolloutStatus['givenBack']>[number],
  nowMs: number,
): RolloutStatus {
  const open = status.givenBack?.filter(({ untilMs }) => nowMs < untilMs) ?? [];
  const isKnown = open.some(({ uid, untilMs }) => uid === entry.uid && untilMs >= entry.untilMs);
  return { ...status, givenBack: isKnown ? open : [...open.filter(({ uid }) => uid !== entry.uid), entry] };
}

/** The replacement that this Node is the old or the new node of. */
export function replacementWith(
  { underWay }: RolloutStatus,
  { uid, providerId }: Node,
): Replacement | undefined {
  const id = parseProviderId(providerId)?.id ?? '';
  return underWay.find((one) => one.uid === uid || one.newInstanceId === id || one.misplaced?.includes(id));
}

export function msOf(duration: string): number {
  return parseDuration(duration) ?? 0;
}
