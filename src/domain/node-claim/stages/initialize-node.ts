import { holds, trueCondition, unknownCondition } from '../../kubernetes/conditions.js';
import type { Node } from '../../kubernetes/objects.js';
import { INITIALIZED_LABEL } from '../../names/names.js';
import { whyNotInitialized } from '../node-claim.js';
import { awaitCondition, type ClaimFacts, type ClaimPlan, type ClaimStage, setConditions } from '../stage.js';

export interface MarkInitialized {
  type: 'mark-initialized';
  node: Node;
}

export const initializeNodeStage: ClaimStage<'Initializing', MarkInitialized> = {
  phase: 'Initializing',
  summary: 'Waiting for the Node to be ready for pods',
  awaits: { condition: 'Initialized', kind: 'NodeNotInitialized' },
  isUnfinished: ({ claim }) => claim.deletedAtMs === undefined && !holds(claim.status, 'Initialized'),
  plan: planInitialization,
};

function planInitialization(
  { claim, nodes: [node], timeouts }: ClaimFacts,
  nowMs: number,
): ClaimPlan<MarkInitialized> {
  if (!node) return {};
  const obstacle = whyNotInitialized(claim, node);
  if (!obstacle) {
    if (node.labels[INITIALIZED_LABEL] !== 'true') return { action: { type: 'mark-initialized', node } };
    return setConditions(claim, [trueCondition('Initialized')], nowMs) ?? {};
  }
  const condition = unknownCondition('Initialized', obstacle.reason, obstacle.message);
  // Karpenter has no such timeout, so a node that it launched may have run uninitialized for months.
  const timeoutMs = claim.launch ? timeouts.initializationMs : Infinity;
  return setConditions(claim, [condition], nowMs) ?? awaitCondition(claim, condition, timeoutMs, nowMs);
}
