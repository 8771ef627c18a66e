import { holds, trueCondition, unknownCondition } from '../../kubernetes/conditions.js';
import { INITIALIZED_LABEL } from '../../kubernetes/names.js';
import type { Node } from '../../kubernetes/objects.js';
import { whyNotInitialized } from '../node-claim.js';
import {
  awaitCondition,
  type ClaimAction,
  type ClaimFacts,
  type ClaimOperations,
  type ClaimPlan,
  type ClaimStage,
  setConditions,
} from '../stage.js';

export const initializeNode: ClaimStage<'Initializing'> = {
  phase: 'Initializing',
  activity: 'initializeNode',
  summary: 'Waiting for the Node to be ready for pods',
  awaits: { condition: 'Initialized', kind: 'NodeNotInitialized' },
  isUnfinished: ({ claim }) => claim.deletedAtMs === undefined && !holds(claim.status, 'Initialized'),
  plan: planInitialization,
};

function labelInitialized(node: Node): ClaimAction {
  async function perform(operations: ClaimOperations): Promise<undefined> {
    await operations.reportToPool();
    await operations.labelNode(node, { [INITIALIZED_LABEL]: 'true' });
  }
  return { type: 'mark-initialized', perform };
}

function planInitialization({ claim, nodes: [node], timeouts }: ClaimFacts, nowMs: number): ClaimPlan {
  if (!node) return {};
  const obstacle = whyNotInitialized(claim, node);
  if (!obstacle) {
    if (node.labels[INITIALIZED_LABEL] !== 'true') return { action: labelInitialized(node) };
    return setConditions(claim, [trueCondition('Initialized')], nowMs) ?? {};
  }
  const condition = unknownCondition('Initialized', obstacle.reason, obstacle.message);
  // Karpenter has no such timeout, so a node that it launched may have run uninitialized for months.
  const timeoutMs = claim.launch ? timeouts.initializationMs : Infinity;
  return setConditions(claim, [condition], nowMs) ?? awaitCondition(claim, condition, timeoutMs, nowMs);
}
