import { DISRUPTED_TAINT, LOAD_BALANCER_EXCLUSION } from '../../kubernetes/names.js';
import type { Node } from '../../kubernetes/objects.js';
import { SECOND_MS } from '../../primitives/time.js';
import { neededBackends } from '../local-traffic.js';
import { isInstanceGone, isRetirementFinal } from '../preconditions.js';
import type { NodeOperations, TerminationStage } from '../stage.js';

/** This gap keeps a fight with another controller from becoming a busy loop. */
const RECORDON_GAP_MS = 5 * SECOND_MS;

/** The three edits of a cordon, as the annotation `mortise.sh/added` names them. */
type CordonPart = 'unschedulable' | 'taint' | 'label';

export const cordon: TerminationStage<'Cordoning'> = {
  phase: 'Cordoning',
  activity: 'cordon',
  summary: 'Cordoning the node',
  isUnfinishedOn: ({ progress }) => progress.cordonedAtMs === undefined,

  plan(facts, clock) {
    const { node, owner, target } = facts;
    const { nowMs } = clock;
    if (isInstanceGone(facts, nowMs) || isRetirementFinal(facts, nowMs)) return undefined;

    const { cordonedAtMs, excludedAtMs } = node.progress;
    const excludes = neededBackends(facts, clock).length === 0;
    const undone = undoneParts(node);
    if ((excludes ? excludedAtMs : cordonedAtMs) !== undefined && undone.length === 0) return undefined;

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
    const deadlineMs = node.deadline || owner.hasNodeClaim ? undefined : clock.deadlineMs;
    const options = { excludes, deadlineMs };
    const message = `Cordoned; instance ${target.instance.id} is terminated once the node is drained.`;
    const perform = async (operations: NodeOperations): Promise<void> => {
      if (await operations.cordon(options)) operations.event('Normal', 'Cordoned', message);
    };
    return { action: { type: 'cordon', ...options, perform } };
  },
};

/** Either the taint or the label takes a node out of its load balancers, so both wait for `excludes`. */
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/node/termination/terminator/terminator.go
export function missingParts({ unschedulable, taints, labels }: Node, excludes: boolean): CordonPart[] {
  const present: Record<CordonPart, boolean> = {
    unschedulable,
    taint:
      !excludes ||
      taints.some(({ key, effect }) => key === DISRUPTED_TAINT.key && effect === DISRUPTED_TAINT.effect),
    label: !excludes || LOAD_BALANCER_EXCLUSION.key in labels,
  };
  return (Object.keys(present) as CordonPart[]).filter((part) => !present[part]);
}

/** The parts that Mortise put on and that something has taken off. */
export function undoneParts(node: Node): CordonPart[] {
  const { cordonedAtMs, excludedAtMs } = node.progress;
  return cordonedAtMs === undefined ? [] : missingParts(node, excludedAtMs !== undefined);
}
