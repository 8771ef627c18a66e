import { deleteNode } from './delete-node.js';
import { endInstances } from './end-instances.js';
import { initializeNode } from './initialize-node.js';
import { launchInstance } from './launch-instance.js';
import { registerNode } from './register-node.js';
import { runUntilExpiry } from './run-until-expiry.js';

/** The order of a NodeClaim's life. A claim is in the first stage that is unfinished. */
export const CLAIM_STAGES = [
  launchInstance,
  registerNode,
  initializeNode,
  runUntilExpiry,
  deleteNode,
  endInstances, // It is last, and also for a claim with no Node, because it removes the finalizer.
] as const;

export type ClaimPhase = (typeof CLAIM_STAGES)[number]['phase'];
