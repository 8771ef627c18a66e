import { type AwsFailure, INSTANCE_PROTECTIONS, type InstanceProtection } from '../../aws/instance.js';
import { awsFinding, type Finding } from '../../blockers/blocker.js';
import { type Command, command } from '../../blockers/fix.js';
import type { Node } from '../../kubernetes/objects.js';
import type { Facts } from '../facts.js';
import { groupFinding } from '../group.js';
import {
  isDoneWithInstance,
  isRetirementFinal,
  isShuttingDown,
  planPreconditions,
} from '../preconditions.js';
import { sharedInstanceFindings } from '../shared-instance.js';
import { type Plan, record, type RecordAction, type TerminationStage } from '../stage.js';

/** A retired Node is deleted first, so that its finalizer and its owner take over from the annotation. */
export interface EndNode {
  type: 'delete' | 'terminate';
}

export const terminateInstanceStage: TerminationStage<'Terminating', EndNode> = {
  phase: 'Terminating',
  summary: 'Asking EC2 to terminate the instance',
  needsEc2: true,
  isUnfinishedOn: ({ progress }) => progress.shutdownAtMs === undefined,

  plan(facts, { nowMs }) {
    const { node, targets } = facts;
    if (isRetirementFinal(facts, nowMs)) return { action: finishRetirement(node, nowMs) };
    if (isDoneWithInstance(facts, nowMs) || isShuttingDown(facts, nowMs)) return undefined;

    // Once EC2 has been asked, it is for the next stage to report what is in the way.
    const unmet = planPreconditions(facts, nowMs);
    if (unmet) return node.progress.shutdownAtMs === undefined ? unmet : undefined;
    const sharing = sharedInstanceFindings(facts, nowMs);
    if (sharing.length > 0) return { findings: sharing };
    // This is recorded here, so that a node with no load balancer to wait for never enters that stage.
    if (targets?.state === 'left' && node.progress.deregisteredAtMs === undefined)
      return { action: record({ deregisteredAtMs: nowMs }) };
    return node.deletedAtMs === undefined ? { action: finishRetirement(node, nowMs) } : planTerminate(facts);
  },
};

/** The annotation is written first, on condition that the Node is unchanged, so either it or a `cancel` wins. */
function finishRetirement({ progress }: Node, nowMs: number): EndNode | RecordAction {
  return progress.committedAtMs === undefined ? record({ committedAtMs: nowMs }) : { type: 'delete' };
}

function planTerminate(facts: Facts): Plan<EndNode> {
  const { terminateFailure, awaitedGroup, target } = facts;
  const { id } = target.instance;
  if (awaitedGroup) return { findings: [groupFinding(id, awaitedGroup)], watching: [] };
  if (terminateFailure) return { findings: [terminateFinding(terminateFailure, id)], watching: [] };
  return { action: { type: 'terminate' }, watching: [] };
}

export function terminateFinding(failure: AwsFailure, id: string): Finding {
  if (failure.kind !== 'protected') return awsFinding(failure, `instance/${id}`);
  return protectedInstanceFinding(
    id,
    INSTANCE_PROTECTIONS.find((attribute) => failure.message.includes(attribute)),
  );
}

export function protectedInstanceFinding(
  id: string,
  attribute: InstanceProtection = 'disableApiTermination',
): Finding {
  const what = attribute === 'disableApiStop' ? 'stop' : 'termination';
  const modify = (flag: string): Command =>
    command`aws ec2 modify-instance-attribute --instance-id ${id} ${flag}`;
  return {
    kind: 'TerminationProtected',
    subject: `instance/${id}`,
    message: `Instance ${id} has ${what} protection (${attribute}), so ec2:TerminateInstances fails with OperationNotPermitted.`,
    clearsByItself: false,
    fix: {
      effect: 'Ask whoever set that: with the fix the instance is terminated.',
      run: [modify(`--no-disable-api-${what}`)],
      undo: [modify(`--disable-api-${what}`)],
    },
  };
}
