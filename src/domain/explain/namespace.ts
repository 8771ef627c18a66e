// When a namespace's pods will move, for the team that runs them.
import { isLive, type Node, type Pod } from '../kubernetes/objects.js';
import { isLeaving } from '../ownership/owner.js';
import { describeRollout } from '../ownership/rollout-names.js';
import { byText } from '../primitives/text.js';
import { formatRoughly, formatTimestamp } from '../primitives/time.js';
import { hasBegunToDrain, isPaused, isStopping, whyNoStart } from '../replacement/replacement.js';
import { awaitsApproval, type NodeRollout } from '../rollout/rollout.js';
import { timeLeftMs } from '../rollout/status.js';

export interface Move {
  pod: string;
  workload?: string;
  node: string;
  /** Who moves it. */
  by: string;
  rollout?: string;
  when: string;
  /** The window is closed until then. */
  notBeforeMs?: number;
}

export function movesOf(
  pods: readonly Pod[],
  nodeNamed: (name: string) => Node | undefined,
  rolloutNamed: (name: string) => NodeRollout | undefined,
  nowMs: number,
): Move[] {
  const moves = pods
    .filter((pod) => isLive(pod) && !pod.isDaemon && !pod.isStatic)
    .flatMap(({ name: pod, controller, nodeName = '' }): Move[] => {
      const node = nodeNamed(nodeName);
      const mark = node?.rollout;
      const rollout = mark && !mark.kind ? rolloutNamed(mark.name) : undefined;
      const timing = node && timingOf(node, rollout, nowMs);
      const by = mark ? describeRollout(mark) : "the node's termination";
      const workload = controller && `${controller.kind}/${controller.name}`;
      return timing ? [{ pod, workload, node: nodeName, by, rollout: rollout?.name, ...timing }] : [];
    });
  return moves.sort((a, b) => byText(a.pod, b.pod));
}

/** Returns undefined if nothing is going to move the node's pods. */
function timingOf(
  node: Node,
  rollout: NodeRollout | undefined,
  nowMs: number,
): Pick<Move, 'when' | 'notBeforeMs'> | undefined {
  const isOld = node.rollout?.role === 'old';
  if (!isOld && !isLeaving(node)) return undefined;
  if (node.hold !== undefined) return { when: "once the node's hold is lifted" };
  if (!rollout || !isOld || node.deletedAtMs !== undefined)
    return { when: isLeaving(node) ? 'now' : 'once a new node is Ready' };
  if (isStopping(rollout)) return undefined;
  if (isPaused(rollout))
    return { when: `once the rollout is ${awaitsApproval(rollout) ? 'approved' : 'resumed'}` };

  const { untilMs } = whyNoStart(rollout, nowMs) ?? {};
  if (untilMs !== undefined)
    return { when: `in the window, from ${formatTimestamp(untilMs)}`, notBeforeMs: untilMs };
  const own = rollout.status.underWay.find(({ uid }) => uid === node.uid);
  if (own) return { when: hasBegunToDrain(own) ? 'now' : 'next, once its new node is fit' };
  const leftMs = timeLeftMs(rollout.settings, rollout.status, nowMs);
  return {
    when: leftMs === undefined ? 'in its turn' : `in its turn, within about ${formatRoughly(leftMs)}`,
  };
}
