import type { AwsFailure } from '../../aws/instance.js';
import type { Node, Pod } from '../../kubernetes/objects.js';
import { awsFinding, type Finding } from '../../lifecycle/blocker.js';
import { listed, sample, shell } from '../../primitives/text.js';
import type { Facts } from '../facts.js';
import { groupFinding } from '../group.js';
import { isInstanceGone, isRetirementFinal, isShuttingDown, planPreconditions } from '../preconditions.js';
import { type NodeAction, type NodeOperations, type Plan, record, type TerminationStage } from '../stage.js';
import { pendingAttachments } from '../volumes.js';

export const terminateInstance: TerminationStage<'Terminating'> = {
  phase: 'Terminating',
  activity: 'terminateInstance',
  summary: 'Asking EC2 to terminate the instance',
  isBrief: true,
  needsEc2: true,
  isUnfinishedOn: ({ progress }) => progress.shutdownAtMs === undefined,

  plan(facts, { nowMs }) {
    const { node, targets } = facts;
    if (isRetirementFinal(facts, nowMs)) return { action: finishRetirement(node, nowMs) };
    if (isInstanceGone(facts, nowMs) || isShuttingDown(facts, nowMs)) return undefined;

    // Once EC2 has been asked, it is for the next stage to report what is in the way.
    const unmet = planPreconditions(facts, nowMs);
    if (unmet) return node.progress.shutdownAtMs === undefined ? unmet : undefined;
    // This is recorded here, so that a node with no load balancer to wait for never enters that stage.
    if (targets?.state === 'left' && node.progress.deregisteredAtMs === undefined)
      return { action: record({ deregisteredAtMs: nowMs }) };
    return node.deletedAtMs === undefined
      ? { action: finishRetirement(node, nowMs) }
      : planTerminate(facts, nowMs);
  },
};

/** The annotation is written first, on condition that the Node is unchanged, so either it or a `cancel` wins. */
function finishRetirement({ progress }: Node, nowMs: number): NodeAction {
  return progress.committedAtMs === undefined
    ? record({ committedAtMs: nowMs })
    : { type: 'delete', perform: (node) => node.deleteNode() };
}

function planTerminate(facts: Facts, nowMs: number): Plan {
  const { terminateFailure, awaitedGroup, target } = facts;
  const { id } = target.instance;
  if (awaitedGroup) return { findings: [groupFinding(id, awaitedGroup)], watching: [] };
  if (terminateFailure) return { findings: [terminateFinding(terminateFailure, id)], watching: [] };
  const perform = (node: NodeOperations): Promise<void> => terminateIfDrained(node, facts, nowMs);
  return { action: { type: 'terminate', perform }, watching: [] };
}

/** This cannot be undone, so it rests on the API server's own answers and not on the cache. */
async function terminateIfDrained(node: NodeOperations, facts: Facts, nowMs: number): Promise<void> {
  const isDue = (pods?: Pod[]): boolean => node.dueAction(pods)?.type === 'terminate';
  const pods = await node.listPods();
  await node.reread();
  if (!isDue()) return;
  // The cache is behind. Once it shows the pod too, the node goes back to the drain.
  if (!isDue(pods)) return node.awaitCache();

  const attached = pendingAttachments(facts, { nowMs, node: facts.node }).map(({ name }) => name);
  if (attached.length > 0)
    node.event(
      'Warning',
      'VolumesNotDetached',
      `Went on without waiting further for ${listed(sample(attached))}.`,
    );
  if (facts.targets && facts.targets.state !== 'left')
    node.event(
      'Warning',
      'LoadBalancersNotLeft',
      'Went on without having seen the instance leave its target groups.',
    );
  await node.terminateInstance(isDue);
}

export function terminateFinding(failure: AwsFailure, id: string): Finding {
  return failure.kind === 'protected' ? protectedInstanceFinding(id) : awsFinding(failure, `instance/${id}`);
}

export function protectedInstanceFinding(id: string): Finding {
  return {
    kind: 'TerminationProtected',
    subject: `instance/${id}`,
    message: `Instance ${id} has termination protection, so ec2:TerminateInstances fails with OperationNotPermitted.`,
    clearsByItself: false,
    fix: shell`aws ec2 modify-instance-attribute --instance-id ${id} --no-disable-api-termination`,
  };
}
