import { type ClaimStage, untilExpiry, warnOfLasting } from '../stage.js';

export const runUntilExpiry: ClaimStage<'Running'> = {
  phase: 'Running',
  activity: 'tendNodeClaim',
  summary: 'Running, until it expires or is deleted',
  isUnfinished: ({ claim }) => claim.deletedAtMs === undefined,
  plan: ({ claim }, nowMs) => untilExpiry(claim, {}, nowMs),
  beforeSleep: async (operations) => warnOfLasting(operations, await operations.checkInstance()),
};
