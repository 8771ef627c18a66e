// How long each drain may take: every pod uses its whole grace, and a PDB lets the next go when a replacement is Ready.
import type { Workload } from '../judge/workload.js';
import { isFinished, type Node, type Pdb, type Pod } from '../kubernetes/objects.js';
import { formatDuration, MINUTE_MS } from '../primitives/time.js';
import { type Cause, subjectOf } from './report.js';

/** A managed node group's update fails with PodEvictionFailure after this. */
// https://docs.aws.amazon.com/eks/latest/userguide/managed-node-update-behavior.html
export const EKS_DRAIN_LIMIT_MS = 15 * MINUTE_MS;

export interface DrainTime {
  node: string;
  atMostMs: number;
  /** A pod of the workload that takes longest, and what that time is made of. */
  slowest?: { pod: Pod; because: string };
}

/** Takes the start time of the quickest pod, since a pod that was unready at some later time would overstate it. */
export function startTimeMsOf({ pods }: Workload): number {
  const times = pods.flatMap(({ ready, readySinceMs, createdAtMs }) =>
    ready && readySinceMs ? Math.max(0, readySinceMs - createdAtMs) : [],
  );
  return times.length > 0 ? times.reduce((a, b) => Math.min(a, b)) : 0;
}

export function drainTimeOf(
  node: Node,
  pods: readonly Pod[],
  pdbOf: (pod: Pod) => Pdb | undefined,
  startTimeMs: (pod: Pod) => number,
): DrainTime {
  const leaving = pods.filter((pod) => !pod.isDaemon && !pod.isStatic && !isFinished(pod));
  const times = leaving.map((pod) => {
    const pdb = pdbOf(pod);
    const grace = `a grace period of ${formatDuration(pod.graceMs)}`;
    const sharing = pdb ? leaving.filter((other) => pdbOf(other) === pdb).length : 1;
    // A PDB that is shut is reported as that, so here it is taken to have been opened by one.
    const atATime = Math.max(1, pdb?.disruptionsAllowed ?? 1);
    const rounds = Math.ceil(sharing / atATime);
    if (!pdb || rounds === 1) return { pod, timeMs: pod.graceMs, because: grace };

    // A StatefulSet creates a pod's successor only once the pod has gone. Other controllers do so at once.
    const startMs = startTimeMs(pod);
    const roundMs = startMs + (pod.controller?.kind === 'StatefulSet' ? pod.graceMs : 0);
    const because = `${sharing} pods that PDB ${pdb.name} lets go ${atATime} at a time, each with ${grace} and about ${formatDuration(startMs)} to start`;
    return { pod, timeMs: (rounds - 1) * roundMs + pod.graceMs, because };
  });
  const [slowest] = times.sort((a, b) => b.timeMs - a.timeMs);
  return { node: node.name, atMostMs: slowest?.timeMs ?? 0, slowest };
}

export function slowDrainRisk({ atMostMs, slowest }: DrainTime): Cause | undefined {
  if (!slowest || atMostMs <= EKS_DRAIN_LIMIT_MS) return undefined;
  return {
    verdict: 'risky',
    kind: 'SlowDrain',
    ...subjectOf(slowest.pod),
    message: `Its node's drain could take ${formatDuration(atMostMs)}, from ${slowest.because}. An EKS managed node group gives up after 15 minutes.`,
    advice: 'Shorten its grace period or spread its pods, or drain with a tool that waits.',
  };
}
