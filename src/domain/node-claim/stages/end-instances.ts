import type { ClaimStage } from '../stage.js';

export const endInstancesStage: ClaimStage<'Terminating', { type: 'end-instances' }> = {
  phase: 'Terminating',
  summary: "Making sure that the claim's instances are gone",
  retriesItself: true,
  isUnfinished: () => true,
  plan: () => ({ action: { type: 'end-instances' } }),
};
