import type { Finding } from '../blockers/blocker.js';
import { isFinished, type Node, type Pod, qualifiedName, type Volume } from '../kubernetes/objects.js';
import { matchesAnyTerm } from '../kubernetes/scheduling.js';
import { isOnlyDrained } from '../ownership/owner.js';
import { forcing } from './deadline.js';
import type { ClusterFacts, Facts } from './facts.js';
import { decidePod, type DrainContext } from './pods.js';
import type { Plan } from './stage.js';

function mounts(pod: Pod, claim: Volume['claim']): boolean {
  return pod.namespace === claim?.namespace && pod.claimNames.includes(claim.name);
}

/** A hostPath volume often has no affinity, and then its data is wherever its pod is. */
export function isLocalTo({ localTo = [], claim }: Volume, node: Node, pods: readonly Pod[]): boolean {
  if (localTo.length === 0) return pods.some((pod) => mounts(pod, claim));
  return matchesAnyTerm(localTo, node);
}

/** The local volumes that are deleted with a pod of this node, and so hold nothing that is meant to outlive it. */
// https://kubernetes.io/docs/concepts/storage/ephemeral-volumes/#generic-ephemeral-volumes
export function ephemeralVolumesOf({ node, pods, localVolumes }: ClusterFacts): string[] {
  const isEphemeral = ({ name, claim }: Volume): boolean =>
    node.ephemeralVolumes.includes(name) ||
    pods.some((pod) => pod.namespace === claim?.namespace && pod.ephemeralClaimNames.includes(claim.name));
  return localVolumes.filter(isEphemeral).map(({ name }) => name);
}

/** The bound local volumes whose data would be lost with the instance. */
export function volumesWithData(facts: ClusterFacts): Required<Pick<Volume, 'name' | 'claim'>>[] {
  // A NodeClaim's machine is disposable by contract.
  if (facts.owner.isDisposable) return [];
  const ephemeral = ephemeralVolumesOf(facts);
  return facts.localVolumes.flatMap(({ name, claim }) =>
    claim && !ephemeral.includes(name) ? { name, claim } : [],
  );
}

/** A local volume blocks even the evictions, because its pods could start nowhere else. */
export function planLocalVolumes(facts: Facts, { deadlineMs }: DrainContext): Plan | undefined {
  // A reclaimed machine is lost whatever we do.
  if ((deadlineMs ?? facts.node.notices.reclaimAtMs) !== undefined) return undefined;
  const findings = volumesWithData(facts).flatMap(({ name, claim }): Finding | [] => {
    const harm = harmTo(claim, facts);
    if (harm === undefined) return [];
    return {
      kind: 'LocalVolume',
      subject: `pv/${name}`,
      owner: `PersistentVolumeClaim/${qualifiedName(claim)}`,
      message: `Local volume ${name} is bound to ${qualifiedName(claim)}, and ${harm.problem}. Move the data first.`,
      clearsByItself: false,
      fix: forcing(facts.node, `The fix sets a deadline, which ${harm.ofDeadline}.`),
    };
  });
  return findings.length > 0 ? { findings } : undefined;
}

/** A machine that is only drained keeps its disks, so a volume then matters only to a pod that has to leave it. */
function harmTo(claim: Volume['claim'], facts: Facts): { problem: string; ofDeadline: string } | undefined {
  if (!isOnlyDrained(facts))
    return { problem: 'its data would die with the instance', ofDeadline: 'gives the data up at once' };
  const user = facts.pods.find(
    (pod) => mounts(pod, claim) && !pod.isDaemon && !pod.isStatic && !isFinished(pod) && !pod.deletion,
  );
  return (
    user && {
      problem: `pod ${qualifiedName(user)} cannot take its data along`,
      ofDeadline: 'removes the pod and leaves the data on the machine',
    }
  );
}

/** Lists the attachments to wait for. Like Karpenter, it leaves out those of pods that stay, which never detach. */
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/node/termination/controller.go
export function pendingAttachments(
  { pods, attachments }: ClusterFacts,
  context: DrainContext,
): ClusterFacts['attachments'] {
  const staying = pods.filter((pod) => {
    const verdict = decidePod(pod, context);
    return verdict.action === 'stay' && verdict.reason !== 'finished';
  });
  return attachments.filter(
    ({ volumeName, claim }) => volumeName !== undefined && !staying.some((pod) => mounts(pod, claim)),
  );
}
