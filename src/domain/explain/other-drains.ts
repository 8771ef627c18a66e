// Drains by other tools, which Mortise can only look at from outside.
import type { Finding } from '../blockers/blocker.js';
import {
  isFinished,
  isJobPod,
  type Node,
  type Pod,
  qualifiedName,
  tolerates,
} from '../kubernetes/objects.js';
import { CORDON_TAINT } from '../names/names.js';
import { parseTimestamp, SECOND_MS } from '../primitives/time.js';
import type { Facts } from '../termination/facts.js';
import { forecastPods } from '../termination/forecast.js';
import { about, exitingFinding } from '../termination/pod-findings.js';
import type { Summary } from './explanation.js';

export const UNTRIED_EVICTIONS = 'Whether an admission webhook refuses the evictions';

/** The cordon's taint is dated by the control plane's clock, and a rollout's note by a worker's. */
const MAX_CLOCK_SKEW_MS = 5 * SECOND_MS;

export interface OtherDrain {
  owner: string;
  sinceMs?: number;
}

/** Recognizes another tool's drain by the taints and labels that it puts on the Node. */
export function otherDrainOf(node: Node): OtherDrain | undefined {
  const { taints, labels, unschedulable } = node;
  for (const { key, value, timeAdded = '' } of taints) {
    if (key === 'ToBeDeletedByClusterAutoscaler')
      return {
        owner: 'cluster-autoscaler',
        sinceMs: /^\d{9,11}$/.test(value ?? '') ? Number(value) * SECOND_MS : undefined,
      };
    if (key === 'eks.amazonaws.com/nodegroup' && value === 'unschedulable' && unschedulable)
      return { owner: 'EKS', sinceMs: parseTimestamp(timeAdded) };
    if (key.startsWith('aws-node-termination-handler/')) return { owner: 'aws-node-termination-handler' };
  }
  const mayBeEks = unschedulable && 'eks.amazonaws.com/nodegroup' in labels && !leftCordonedBy(node);
  return mayBeEks ? { owner: 'EKS' } : undefined;
}

/** The drain-only rollout whose cordon this is. With no operator to erase it, its note can outlast that cordon. */
export function leftCordonedBy(node: Node): Node['drainedBy'] {
  const { drainedBy, unschedulable } = node;
  if (!drainedBy || !unschedulable) return undefined;
  return (cordonedSinceMs(node) ?? 0) > drainedBy.atMs + MAX_CLOCK_SKEW_MS ? undefined : drainedBy;
}

/** When `kubectl cordon` or the like took effect, if the node lifecycle controller has dated its taint. */
export function cordonedSinceMs({ taints }: Node): number | undefined {
  return parseTimestamp(taints.find(({ key }) => key === CORDON_TAINT.key)?.timeAdded ?? '');
}

export function explainOtherDrain(given: Facts, drain: OtherDrain, nowMs: number): Summary {
  const facts = { ...given, isDrainedByOthers: true };
  const pods = forecastPods(facts, nowMs, 'kubectl');
  const exiting = facts.pods.filter((pod) =>
    pods.some((forecast) => forecast.pod === qualifiedName(pod) && forecast.fate === 'exiting'),
  );
  const findings = [
    ...pods.flatMap(({ finding }) => finding ?? []),
    ...facts.pods.flatMap((pod) => returningFinding(pod, facts.node) ?? []),
    ...(exiting.length > 0 ? [exitingFinding(exiting, facts.node)] : []),
  ];
  return {
    ...drain,
    phase: pods.some(({ fate }) => fate !== 'stay') ? 'Draining' : 'Drained',
    blockers: findings.map((finding) => ({ ...finding, sinceMs: finding.sinceMs ?? drain.sinceMs })),
    pods,
    notes:
      drain.owner === 'EKS'
        ? [
            'It is cordoned and in a managed node group. EKS does that for an update or a scale-in, but so may a person.',
          ]
        : [],
    unchecked: [
      `Whether ${drain.owner} is still at work, has timed out, or is denied a request`,
      UNTRIED_EVICTIONS,
    ],
  };
}

/** A drain that goes on until the node is empty never ends while a pod's replacements can land there. */
function returningFinding(pod: Pod, { taints, unschedulable }: Node): Finding | undefined {
  if (!pod.controller || pod.isDaemon || pod.isStatic || isFinished(pod) || isJobPod(pod)) return undefined;
  const barriers = [
    ...taints.filter(({ effect }) => effect !== 'PreferNoSchedule'),
    ...(unschedulable ? [CORDON_TAINT] : []),
  ];
  if (!barriers.every((taint) => pod.tolerations.some((toleration) => tolerates(toleration, taint))))
    return undefined;
  return about(
    pod,
    'PodRecreated',
    'tolerates the cordon, so each eviction can bring another pod straight back and the node may never be empty',
    false,
    {
      advice: 'Take the toleration that matches every taint out of its template.',
    },
  );
}
