import type { Node } from '../../kubernetes/objects.js';
import { DISRUPTED_TAINT, LOAD_BALANCER_EXCLUSION } from '../../names/names.js';
import { isOnlyDrained, type Owner } from '../../ownership/owner.js';
import { SECOND_MS } from '../../primitives/time.js';
import { neededBackends } from '../local-traffic.js';
import { isDoneWithInstance, isRetirementFinal } from '../preconditions.js';
import type { CordonOptions, CordonPart, TerminationStage } from '../stage.js';
import { ephemeralVolumesOf } from '../volumes.js';

/** This gap keeps a fight with another controller from becoming a busy loop. */
const RECORDON_GAP_MS = 5 * SECOND_MS;

/** `message` is that of its Event. */
export interface Cordon extends CordonOptions {
  type: 'cordon';
  message: string;
}

export const cordonStage: TerminationStage<'Cordoning', Cordon> = {
  phase: 'Cordoning',
  summary: 'Cordoning the node',
  isUnfinishedOn: ({ progress }) => progress.cordonedAtMs === undefined,

  plan(facts, context) {
    const { node, owner, target } = facts;
    const { nowMs } = context;
    if (isDoneWithInstance(facts, nowMs) || isRetirementFinal(facts, nowMs)) return undefined;

    const { cordonedAtMs, excludedAtMs } = node.progress;
    const mayLeaveBalancers = neededBackends(facts, context).length === 0;
    const parts = partsOf(owner, mayLeaveBalancers);
    const undone = undoneParts(node, parts);
    if ((mayLeaveBalancers ? excludedAtMs : cordonedAtMs) !== undefined && undone.length === 0)
      return undefined;

    const againAtMs = (cordonedAtMs ?? -Infinity) + RECORDON_GAP_MS;
    if (undone.length > 0 && nowMs < againAtMs) {
      const message = `Something undid the cordon (${undone.join(', ')}); it is put back in a few seconds. If this repeats, stop the controller or webhook that does it.`;
      const subject = `node/${node.name}`;
      return {
        findings: [{ kind: 'CordonUndone', subject, message, clearsByItself: true }],
        wakeAtMs: againAtMs,
      };
    }

    // The flag's deadline is copied to the Node, so that it outlives a restart without the flag.
    const deadlineMs = node.deadline || owner.hasNodeClaim ? undefined : context.deadlineMs;
    // Once its pod has gone, nothing else would tell an ephemeral volume from one that holds data.
    const options = { parts, deadlineMs, ephemeralVolumes: ephemeralVolumesOf(facts) };
    const message = `Cordoned; instance ${target.instance.id} ${isOnlyDrained(facts) ? 'keeps running' : 'is terminated'} once the node is drained.`;
    return { action: { type: 'cordon', ...options, message } };
  },
};

/** Either the taint or the label takes a node out of its load balancers, so both wait for `mayLeaveBalancers`. */
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/node/termination/terminator/terminator.go
function partsOf({ takesDisruptedTaint }: Owner, mayLeaveBalancers: boolean): CordonPart[] {
  if (!mayLeaveBalancers) return ['unschedulable'];
  return takesDisruptedTaint ? ['unschedulable', 'taint', 'label'] : ['unschedulable', 'label'];
}

export function missingParts(
  { unschedulable, taints, labels }: Node,
  wanted: readonly CordonPart[],
): CordonPart[] {
  const present: Record<CordonPart, boolean> = {
    unschedulable,
    taint: taints.some(({ key, effect }) => key === DISRUPTED_TAINT.key && effect === DISRUPTED_TAINT.effect),
    label: LOAD_BALANCER_EXCLUSION.key in labels,
  };
  return wanted.filter((part) => !present[part]);
}

/** The wanted parts that Mortise put on and that something has taken off. */
export function undoneParts(node: Node, wanted: readonly CordonPart[]): CordonPart[] {
  const { cordonedAtMs, excludedAtMs } = node.progress;
  if (cordonedAtMs === undefined) return [];
  return missingParts(node, excludedAtMs === undefined ? ['unschedulable'] : wanted);
}
