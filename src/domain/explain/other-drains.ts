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
import type { OtherDrain } from '../ownership/other-drains.js';
import { forecastPods } from '../termination/assessment/forecast.js';
import type { Facts } from '../termination/facts.js';
import { about, exitingFinding } from '../termination/pod-findings.js';
import type { Summary } from './explanation.js';

export const UNTRIED_EVICTIONS = 'Whether an admission webhook refuses the evictions';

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
