import { type ClaimEnding, type ClaimStage, warnOfLasting } from '../stage.js';

const ending: ClaimEnding = {
  outcome: 'Deleted',
  message: 'The claim is gone, and so are its Node and its instance.',
};

export const endInstances: ClaimStage<'Terminating'> = {
  phase: 'Terminating',
  // Here "release" only means removing the finalizer. The name is in histories, so it stays.
  activity: 'releaseNodeClaim',
  summary: "Making sure that the claim's instances are gone",
  retriesItself: true,
  isUnfinished: () => true,
  plan: () => ({
    action: { type: 'end-instances', ending, perform: (operations) => operations.endInstances() },
  }),
  // With its Node gone, the claim itself has to say what keeps it.
  beforeSleep: (operations, findings) => operations.recordBlockers(warnOfLasting(operations, findings)),
};
