import { isStopped } from '../../aws/instance.js';
import type { Finding } from '../../blockers/blocker.js';
import { isBlockedBy, qualifiedName } from '../../kubernetes/objects.js';
import { formatTimestamp } from '../../primitives/time.js';
import { forceFix } from '../deadline.js';
import { isDrainedForKarpenter, skipsToTermination } from '../preconditions.js';
import type { TerminationStage } from '../stage.js';
import { pendingAttachments } from '../volumes.js';

export const awaitVolumesStage: TerminationStage<'DetachingVolumes'> = {
  phase: 'DetachingVolumes',
  summary: 'Waiting for volumes to detach',
  blockedReason: 'AwaitingVolumeDetachment',
  isUnfinishedOn: (node) => isBlockedBy(node, 'VolumeAttached'),

  plan(facts, context) {
    // A stopped instance has no kubelet to unmount anything.
    if (skipsToTermination(facts, context.nowMs) || isStopped(facts.instance) || isDrainedForKarpenter(facts))
      return undefined;
    const { drainedAtMs = context.nowMs } = facts.node.progress;
    const giveUpAtMs = Math.min(
      drainedAtMs + facts.policy.volumeDetachTimeoutMs,
      context.deadlineMs ?? Infinity,
    );
    if (context.nowMs >= giveUpAtMs) return undefined;

    const isTimed = Number.isFinite(giveUpAtMs);
    const outlook = isTimed
      ? `the termination goes on regardless at ${formatTimestamp(giveUpAtMs)}`
      : 'without a deadline, Karpenter waits for it for ever';
    const findings = pendingAttachments(facts, context).map(({ name, volumeName = '', claim }): Finding => ({
      kind: 'VolumeAttached',
      subject: `volumeattachment/${name}`,
      owner: claim && `PersistentVolumeClaim/${qualifiedName(claim)}`,
      message: `VolumeAttachment ${name} still attaches volume ${volumeName}; ${outlook}.`,
      sinceMs: drainedAtMs,
      clearsByItself: true,
      fix: isTimed ? undefined : forceFix(facts),
    }));
    return findings.length > 0 ? { findings, wakeAtMs: giveUpAtMs } : undefined;
  },
};
