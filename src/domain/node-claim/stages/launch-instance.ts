import type { ClaimStage } from '../stage.js';

export const launchInstance: ClaimStage<'Launching'> = {
  phase: 'Launching',
  activity: 'launchInstance',
  summary: 'Launching an instance',
  awaits: { condition: 'Launched', kind: 'LaunchFailed' },
  retriesItself: true,
  isUnfinished: ({ claim }) => claim.deletedAtMs === undefined && !claim.status.providerID,
  plan: () => ({ action: { type: 'launch', perform: (operations) => operations.launch() } }),
};
