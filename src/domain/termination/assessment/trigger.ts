import { isDying } from '../../aws/instance.js';
import { qualifiedName } from '../../kubernetes/objects.js';
import { DELETION_CAUSE } from '../../names/names.js';
import { NODE_DELETED } from '../../node-claim/stage.js';
import { describeRollout } from '../../ownership/rollout-names.js';
import { capitalized, oneLine } from '../../primitives/text.js';
import type { Facts } from '../facts.js';
import { decidePod } from '../pods.js';
import { MAX_RECORDED_PODS, type TerminationRecord } from '../step.js';
import { drainContextOf } from './assess.js';

const UNKNOWN_SENDER = 'By whom is unknown: a watch does not show who sent a DELETE.';

/** Says what started a termination, as far as its first reconcile can tell. */
function triggerOf({ node, claim, instance }: Facts): string {
  if (node.notices.cause) return `A notice came on the interruption queue. ${oneLine(node.notices.cause)}`;
  if (node.rollout?.role === 'spare')
    return `${capitalized(describeRollout(node.rollout))} launched the node, and then removed it.`;
  if (node.rollout?.isDraining)
    return `${capitalized(describeRollout(node.rollout))} drained the node. ${oneLine(node.rollout.cause?.message ?? '')}`.trim();
  if (node.retire !== undefined)
    return `The node was retired${node.retire ? `: ${oneLine(node.retire)}` : '.'}`;

  if (isDying(instance) && node.progress.shutdownAtMs === undefined) {
    const code = 'stateReason' in instance ? instance.stateReason : undefined;
    if (code?.startsWith('Server.Spot'))
      return `EC2 reclaimed the spot instance (${code}), and then the Node was deleted.`;
    return `The instance was terminated in EC2 (${code ?? 'reason unknown'}), and then the Node was deleted. By whom is unknown: CloudTrail has it.`;
  }
  const cause = claim?.annotations[DELETION_CAUSE];
  if (claim?.deletedAtMs === undefined || cause === NODE_DELETED.message)
    return `The Node was deleted. ${UNKNOWN_SENDER}`;
  return cause === undefined
    ? `NodeClaim ${claim.name} was deleted. ${UNKNOWN_SENDER}`
    : `Mortise deleted NodeClaim ${claim.name}. ${oneLine(cause)}`;
}

/** What the record of a termination begins with. */
export function openRecord(facts: Facts, nowMs: number): TerminationRecord {
  const leaving = facts.pods.filter((pod) => decidePod(pod, drainContextOf(facts, nowMs)).action !== 'stay');
  return { trigger: triggerOf(facts), found: leaving.map(qualifiedName).sort().slice(0, MAX_RECORDED_PODS) };
}
