import { STALE_READ_MS } from '../../aws/instance.js';
import type { Finding } from '../../blockers/blocker.js';
import { formatTimestamp } from '../../primitives/time.js';
import { isDoneWithInstance, isShuttingDown, planPreconditions } from '../preconditions.js';
import { record, type TerminationStage } from '../stage.js';

export const awaitTerminatedStage: TerminationStage<'AwaitingTermination'> = {
  phase: 'AwaitingTermination',
  summary: 'Waiting on EC2 to finish terminating the instance',
  needsEc2: true,
  isUnfinishedOn: () => true,

  plan(facts, { nowMs }) {
    const { instance, node, target } = facts;
    if (isDoneWithInstance(facts, nowMs)) return undefined;
    if (!isShuttingDown(facts, nowMs)) return planPreconditions(facts, nowMs);

    const { shutdownAtMs } = node.progress;
    if (shutdownAtMs === undefined) return { action: record({ shutdownAtMs: nowMs }) };
    return {
      findings: [shuttingDownFinding(target.instance.id, shutdownAtMs)],
      // An instance that EC2 still shows as running by then is terminated again.
      wakeAtMs: instance.state === 'shutting-down' ? undefined : shutdownAtMs + STALE_READ_MS,
    };
  },
};

export function shuttingDownFinding(id: string, sinceMs: number): Finding {
  const message = `Instance ${id} is shutting down; waiting on EC2 since ${formatTimestamp(sinceMs)}.`;
  return { kind: 'InstanceShuttingDown', subject: `instance/${id}`, message, sinceMs, clearsByItself: true };
}
