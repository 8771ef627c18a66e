import type { ClaimStage } from '../stage.js';

export const launchInstanceStage: ClaimStage<'Launching', { type: 'launch' }> = {
  phase: 'Launching',
  summary: 'Launching an instance',
  awaits: { condition: 'Launched', kind: 'LaunchFailed' },
  retriesItself: true,
  isUnfinished: ({ claim }) => claim.deletedAtMs === undefined && !claim.status.providerID,
  plan: () => ({ action: { type: 'launch' } }),
};
