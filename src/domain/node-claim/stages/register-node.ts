import { type Instance, isDying, parseProviderId, wasReclaimed } from '../../aws/instance.js';
import { ACCESS_ENTRY_ADVICE } from '../../blockers/blocker.js';
import {
  conditionOf,
  type ConditionUpdate,
  falseCondition,
  holds,
  trueCondition,
  unknownCondition,
} from '../../kubernetes/conditions.js';
import type { Node } from '../../kubernetes/objects.js';
import { hasKarpenterFinalizer } from '../../ownership/owner.js';
import { oneLine } from '../../primitives/text.js';
import { isRegistered, type NodeClaim, type Registration, registrationOf } from '../node-claim.js';
import {
  awaitCondition,
  type ClaimFacts,
  type ClaimPlan,
  type ClaimStage,
  deleteClaim,
  giveUp,
  NODE_DELETED,
  setConditions,
} from '../stage.js';

export interface RegisterNode {
  type: 'register-node';
  node: Node;
  registration: Registration;
}

export const registerNodeStage: ClaimStage<'Registering', RegisterNode> = {
  phase: 'Registering',
  summary: "Waiting for the instance's Node to join",
  awaits: { condition: 'Registered', kind: 'NodeNotJoined' },
  isUnfinished: ({ claim }) => claim.deletedAtMs === undefined && !holds(claim.status, 'Registered'),
  plan: planRegistration,
};

export function notJoined(providerId = ''): ConditionUpdate {
  return unknownCondition(
    'Registered',
    'NodeNotFound',
    `No Node with the providerID ${providerId} has joined the cluster. ${ACCESS_ENTRY_ADVICE}`,
  );
}

/** EC2 reports a volume that it cannot encrypt in either of these ways, and only once it has accepted the launch. */
// https://docs.aws.amazon.com/AWSEC2/latest/UserGuide/troubleshooting-launch.html
const KMS_FAILURE = /^Client\.(InvalidKMSKey|InternalError)/;

function planEndedInstance({ status }: NodeClaim, instance: Instance): ClaimPlan {
  const code = ('stateReason' in instance ? instance.stateReason : undefined) ?? 'reason unknown';
  const message = `EC2 terminated instance ${parseProviderId(status.providerID)?.id ?? ''} before it joined (${oneLine(code)}).`;
  if (wasReclaimed(instance)) return deleteClaim({ reason: 'SpotInterrupted', message });
  const advice = KMS_FAILURE.test(code)
    ? " Check that the KMS key of the image's and the class's volumes is enabled, and that Mortise's role may use it."
    : '';
  return giveUp({ reason: 'InstanceTerminated', message: message + advice });
}

function planRegistration(
  { claim, nodes, timeouts, instance }: ClaimFacts,
  nowMs: number,
): ClaimPlan<RegisterNode> {
  const [node] = nodes;
  if (!node && instance && isDying(instance)) return planEndedInstance(claim, instance);
  if (node && nodes.length === 1 && conditionOf(claim.status, 'Registered')?.status !== 'False') {
    if (node.deletedAtMs !== undefined) return giveUp(NODE_DELETED);
    if (!isRegistered(node) || !hasKarpenterFinalizer(node))
      return { action: { type: 'register-node', node, registration: registrationOf(claim, node) } };
    return setConditions(claim, [trueCondition('Registered')], nowMs, { nodeName: node.name }) ?? {};
  }

  const isAmbiguous = nodes.length > 1 || conditionOf(claim.status, 'Registered')?.status === 'False';
  const condition: ConditionUpdate = isAmbiguous
    ? falseCondition('Registered', 'MultipleNodesFound', "Several Nodes had the claim's providerID.")
    : notJoined(claim.status.providerID);
  return (
    setConditions(claim, [condition], nowMs) ??
    awaitCondition(claim, condition, timeouts.registrationMs, nowMs)
  );
}
