// Rule 2: a new node is fit before a pod is evicted.
import type { Finding } from '../blockers/blocker.js';
import {
  isLive,
  type Node,
  type Pod,
  type Taint,
  tolerates,
  withDetail,
  workloadKeyOf,
} from '../kubernetes/objects.js';
import { describePods, isRecreated } from '../kubernetes/pod-health.js';
import { matchesAnyTerm } from '../kubernetes/scheduling.js';
import { ROLLOUT_MARK } from '../names/names.js';
import { barriersOf } from '../placement/host.js';
import { matches } from '../primitives/label-selectors.js';
import { oneLine } from '../primitives/text.js';
import type { JudgeFacts } from './facts.js';
import { describeWorkload, workloadFinding } from './workload.js';

/** Kubernetes, an autoscaler or a node agent takes such a taint off once the node can run pods. */
const TAINT_OF_STATE =
  /^(node\.(cloudprovider\.)?kubernetes\.io|(startup|status|ignore)-taint\.cluster-autoscaler\.kubernetes\.io|readiness\.k8s\.io)\/|\/(uninitialized|agent-not-ready)$/;

/** Why the new node cannot take the old one's place, apart from its DaemonSets. `old` is absent once it has gone. */
export function whyUnfit(facts: JudgeFacts, fresh: Node, old: Node | undefined): string | undefined {
  const condition = fresh.unhealthy ?? fresh.pressure;
  if (!fresh.ready)
    return `Node ${fresh.name} is not Ready${condition?.detail ? `: ${withDetail(condition)}` : ''}.`;
  if (condition) return `Node ${fresh.name} is Ready, but ${withDetail(condition)}.`;

  const moving = facts.cluster.podsOn(old?.name ?? '').filter(isRecreated);
  const keepsPodsOff = (taint: Taint): boolean =>
    TAINT_OF_STATE.test(taint.key) ||
    (!old?.taints.some(({ key }) => key === taint.key) && moving.some((pod) => !isTolerated(taint, pod)));
  const taint = barriersOf(fresh).find((one) => one.key !== ROLLOUT_MARK && keepsPodsOff(one));
  return taint && `Node ${fresh.name} has the taint ${oneLine(taint.key)}, which keeps pods off.`;
}

/** A CNI's agent is up within a minute or so of its kubelet. Much later than that, the join timeout would be waited out in vain. */
export function lacksCni(
  { nowMs, startUpMs }: JudgeFacts,
  { ready, unhealthy }: Node,
  old: Node | undefined,
): boolean {
  const { detail = '', sinceMs = Infinity } = unhealthy ?? {};
  const isOverdue = nowMs >= sinceMs + 2 * startUpMs;
  return !ready && old?.ready === true && isOverdue && detail.includes('NetworkPluginNotReady');
}

function isTolerated(taint: Taint, { tolerations }: Pod): boolean {
  return tolerations.some((toleration) => tolerates(toleration, taint));
}

/** The DaemonSets that run well on the old node, fit the new one, and are not available there. */
export function missingDaemons(
  facts: JudgeFacts,
  fresh: Node,
  old: Node | undefined,
): { finding: Finding; isAbsent: boolean }[] {
  const daemons = facts.cluster.podsOn(old?.name ?? '').filter((pod) => pod.isDaemon && isLive(pod));
  return daemons.flatMap((pod) => {
    const key = workloadKeyOf(pod) ?? '';
    const { live, available, placement } = facts.service(key);
    const isThere = ({ nodeName }: Pod): boolean => nodeName === fresh.name;
    if (available.some(isThere) || !available.includes(pod)) return [];

    const there = live.filter(isThere);
    const fits =
      barriersOf(fresh).every((taint) => isTolerated(taint, pod)) &&
      matches(placement?.nodeSelector ?? [], fresh.labels) &&
      (!placement?.nodeTerms || matchesAnyTerm(placement.nodeTerms, fresh));
    if (there.length === 0 && !fits) return [];

    const message =
      there.length > 0
        ? describePods(there)
        : `${describeWorkload(key)} runs on ${old?.name ?? ''}, and has no pod running on ${fresh.name}.`;
    return { finding: workloadFinding('WorkloadUnhealthy', key, message), isAbsent: there.length === 0 };
  });
}
