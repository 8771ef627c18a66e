import { type Instance, isDying, STALE_READ_MS } from '../../aws/instance.js';
import type { Identity } from '../../kubernetes/objects.js';
import type { Target } from '../facts.js';
import { describeSurvival } from '../shared-instance.js';
import type { Phase } from '../stages/index.js';
import type { Ending } from '../step.js';

/** How a run ends once its Node no longer asks for termination. It returns undefined while EC2 is still at work. */
export function decideEnding(
  { instance: { id } }: Target,
  instance: Instance,
  run: { phase: Phase; sinceMs: number; otherNode?: Identity },
  nowMs: number,
): Ending | undefined {
  if (run.otherNode && !isDying(instance))
    return { outcome: 'Released', message: describeSurvival(id, run.otherNode) };
  if (instance.state === 'terminated' || run.phase === 'Releasing') {
    return { outcome: 'Terminated', message: `Instance ${id} is gone and the finalizer is off its Node.` };
  }
  if (instance.state === 'shutting-down') return undefined;
  const sent = run.phase === 'AwaitingTermination';
  if (sent && nowMs < run.sinceMs + STALE_READ_MS) return undefined;
  const message = sent
    ? `Someone released the Node after EC2 was asked to terminate ${id}, which was last seen ${instance.state}.`
    : `Someone released the Node before it was terminated. Instance ${id} was left alone; last seen ${instance.state}.`;
  return { outcome: 'Released', message };
}
