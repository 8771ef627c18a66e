import { matches, type Node, type Pod, qualifiedName, type Volume } from '../kubernetes/objects.js';
import type { Finding } from '../lifecycle/blocker.js';
import { setDeadlineCommand } from './deadline.js';
import type { ClusterFacts, Facts } from './facts.js';
import { decidePod, type DrainClock } from './pods.js';
import type { Plan } from './stage.js';

function mounts(pod: Pod, claim: Volume['claim']): boolean {
  return pod.namespace === claim?.namespace && pod.claimNames.includes(claim.name);
}

/** A hostPath volume often has no affinity, and then its data is wherever its pod is. */
export function isLocalTo({ localTo = [], claim }: Volume, node: Node, pods: readonly Pod[]): boolean {
  if (localTo.length === 0) return pods.some((pod) => mounts(pod, claim));
  return localTo.some(
    ({ labels, fields }) => matches(labels, node.labels) && matches(fields, { 'metadata.name': node.name }),
  );
}

/** A local volume blocks even the evictions, because its pods could start nowhere else. */
export function planLocalVolumes(
  { node, owner, localVolumes }: Facts,
  { deadlineMs }: DrainClock,
): Plan | undefined {
  // A NodeClaim's machine is disposable by contract, and a reclaimed one is lost whatever we do.
  if ((deadlineMs ?? node.notices.reclaimAtMs) !== undefined || owner.isDisposable) return undefined;
  const findings = localVolumes.flatMap(({ name, claim }): Finding | [] => {
    if (!claim) return [];
    return {
      kind: 'LocalVolume',
      subject: `pv/${name}`,
      owner: `PersistentVolumeClaim/${qualifiedName(claim)}`,
      message: `Local volume ${name} is bound to ${qualifiedName(claim)}, and its data would die with the instance. Move the data first: any deadline accepts the loss, and the termination then goes on at once.`,
      clearsByItself: false,
      fix: setDeadlineCommand(node),
    };
  });
  return findings.length > 0 ? { findings } : undefined;
}

/** Lists the attachments to wait for. Like Karpenter, it leaves out those of pods that stay, which never detach. */
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/node/termination/controller.go
export function pendingAttachments(
  { pods, attachments }: ClusterFacts,
  clock: DrainClock,
): ClusterFacts['attachments'] {
  const staying = pods.filter((pod) => {
    const verdict = decidePod(pod, clock);
    return verdict.action === 'leave' && verdict.reason !== 'finished';
  });
  return attachments.filter(
    ({ volumeName, claim }) => volumeName !== undefined && !staying.some((pod) => mounts(pod, claim)),
  );
}
