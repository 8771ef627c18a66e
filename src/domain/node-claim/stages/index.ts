import { summariesOf } from '../../temporal/step.js';
import { deleteNodeStage } from './delete-node.js';
import { endInstancesStage } from './end-instances.js';
import { initializeNodeStage } from './initialize-node.js';
import { launchInstanceStage } from './launch-instance.js';
import { registerNodeStage } from './register-node.js';
import { runUntilExpiryStage } from './run-until-expiry.js';

/** In the order of `manageNodeClaim`, since `why` and the operator have no run to ask. */
export const CLAIM_STAGES = [
  launchInstanceStage,
  registerNodeStage,
  initializeNodeStage,
  runUntilExpiryStage,
  deleteNodeStage,
  endInstancesStage, // It is last, and also for a claim with no Node, because it removes the finalizer.
] as const;

export const CLAIM_PHASES = summariesOf<ClaimPhase>(CLAIM_STAGES);

export type ClaimPhase = (typeof CLAIM_STAGES)[number]['phase'];
