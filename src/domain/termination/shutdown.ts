// The instance's side of a termination: asking EC2, and knowing when it is over.
import { awsFinding, type Finding } from '../blocker.js';
import { type AwsFailure, type Instance, NOT_FOUND_PERSISTS_MS, STALE_READ_MS } from '../instance.js';
import { shell } from '../text.js';
import { formatTimestamp } from '../time.js';
import type { Facts, Phase, Target } from './facts.js';
import { groupFinding } from './group.js';
import type { Plan } from './plan.js';

/** When a missing instance counts as gone. A Ready Node proves that it is not, and Karpenter judges its own. */
export function presumedGoneAtMs({ instance, node, karpenterFinishes }: Facts): number | undefined {
  if (karpenterFinishes) return undefined;
  const { missingSinceMs } = node.progress;
  if (instance.state !== 'not-found' || node.ready || missingSinceMs === undefined) return undefined;
  return missingSinceMs + NOT_FOUND_PERSISTS_MS;
}

export function planAwaitTerminated({ instance, node, target }: Facts, nowMs: number): Plan | undefined {
  const phase = 'AwaitingTermination';
  const { shutdownAtMs } = node.progress;
  if (shutdownAtMs === undefined) {
    if (instance.state !== 'shutting-down') return undefined;
    return { phase, action: { type: 'record', progress: { shutdownAtMs: nowMs } } };
  }
  const findings = [shuttingDownFinding(target.instance.id, shutdownAtMs)];
  if (instance.state === 'shutting-down') return { phase, findings };
  const wakeAtMs = shutdownAtMs + STALE_READ_MS;
  return 'inCluster' in instance && nowMs < wakeAtMs ? { phase, findings, wakeAtMs } : undefined;
}

export function shuttingDownFinding(id: string, sinceMs: number): Finding {
  return {
    kind: 'InstanceShuttingDown',
    subject: `instance/${id}`,
    message: `Instance ${id} is shutting down; waiting on EC2 since ${formatTimestamp(sinceMs)}.`,
    sinceMs,
    clearsByItself: true,
  };
}

export function planTerminate({ terminateFailure, awaitedGroup, target }: Facts): Plan {
  const plan: Plan = { phase: 'Terminating', watching: [] };
  if (awaitedGroup) return { ...plan, findings: [groupFinding(target.instance.id, awaitedGroup)] };
  if (!terminateFailure) return { ...plan, action: { type: 'terminate' } };
  return { ...plan, findings: [terminateFinding(terminateFailure, target.instance.id)] };
}

export function terminateFinding(failure: AwsFailure, id: string): Finding {
  const subject = `instance/${id}`;
  return failure.kind === 'protected' ? protectedInstanceFinding(id) : awsFinding(failure, subject);
}

export function protectedInstanceFinding(id: string): Finding {
  return {
    kind: 'TerminationProtected',
    subject: `instance/${id}`,
    message: `Instance ${id} has termination protection, so ec2:TerminateInstances fails with OperationNotPermitted.`,
    clearsByItself: false,
    fix: shell`aws ec2 modify-instance-attribute --instance-id ${id} --no-disable-api-termination`,
  };
}

export interface Ending {
  outcome: 'Terminated' | 'Released' | 'Cancelled' | 'HandedOver';
  message: string;
}

/** How a run ends once its Node no longer asks for termination; nothing yet, while EC2 is still at work. */
export function endingWithoutNode(
  { instance: { id } }: Target,
  instance: Instance,
  run: { phase: Phase; sinceMs: number },
  nowMs: number,
): Ending | undefined {
  if (instance.state === 'terminated' || run.phase === 'Releasing') {
    return { outcome: 'Terminated', message: `Instance ${id} is gone and the finalizer is off its Node.` };
  }
  if (instance.state === 'shutting-down') return undefined;
  const sent = run.phase === 'AwaitingTermination';
  if (sent && nowMs < run.sinceMs + STALE_READ_MS) return undefined;
  return {
    outcome: 'Released',
    message: sent
      ? `Someone released the Node after EC2 was asked to terminate ${id}, which was last seen ${instance.state}.`
      : `Someone released the Node before it was terminated. Instance ${id} was left alone; last seen ${instance.state}.`,
  };
}
