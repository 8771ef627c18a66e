// How a step ends its run, once the Node has gone or is no longer Mortise's to end.
import type { Node } from '../../domain/kubernetes/objects.js';
import { leftCordonedBy } from '../../domain/ownership/other-drains.js';
import { NOT_OWN_MODE } from '../../domain/ownership/standby.js';
import { oneLine } from '../../domain/primitives/text.js';
import type { StepResult } from '../../domain/temporal/step.js';
import { decideEnding } from '../../domain/termination/assessment/ending.js';
import { awaitTerminatedStage } from '../../domain/termination/stages/await-terminated.js';
import { TERMINATION_STAGES } from '../../domain/termination/stages/index.js';
import { removeFinalizerStage } from '../../domain/termination/stages/remove-finalizer.js';
import type { Ending } from '../../domain/termination/step.js';
import { StandingBy } from '../shared/services.js';
import { nodeEvent } from './events.js';
import type { NodeState, StepScope } from './node-state.js';

type End = StepResult & { ending?: Ending };

/** This writes nothing, because the Node is Karpenter's again, for a while or for good. */
export function leaveToKarpenter({ services }: StepScope, { progress }: Node): End {
  if (progress.committedAtMs !== undefined) {
    const message = 'The node is drained and its NodeClaim deleted. Karpenter does the rest.';
    return { status: 'stopped', ending: { outcome: 'HandedOver', message } };
  }
  const reason = services.cache.karpenter?.standbyReason;
  if (reason) throw new StandingBy(reason);
  return { status: 'stopped', ending: { outcome: 'Released', message: NOT_OWN_MODE } };
}

export async function endWithoutNode(state: NodeState, sinceMs: number): Promise<End> {
  const { scope, stage, node } = state;
  if (node && node.deletedAtMs === undefined && !node.released) {
    const drain = leftCordonedBy(node);
    const message = drain
      ? `Rollout ${oneLine(drain.rollout)} drained the node and left it cordoned.`
      : 'The retirement was cancelled, and the node stays.';
    return { status: 'stopped', ending: { outcome: 'Cancelled', message } };
  }
  if (!state.instanceIsFresh && state.instance.state !== 'terminated') await state.rereadInstance();
  const { target, services } = scope;
  const otherNode = services.cache.nodesOn(target.instance.id).find(({ uid }) => uid !== target.node.uid);
  for (;;) {
    const ending = decideEnding(
      target,
      state.instance,
      { phase: stage.phase, sinceMs, otherNode },
      state.nowMs,
    );
    if (ending?.outcome === 'Released' && !otherNode) nodeEvent(scope, 'Warning', 'Released', ending.message);
    if (ending) return { status: stage === removeFinalizerStage ? 'done' : 'stopped', ending };
    // The instance is shutting down. With no Node, only the wait for that is left.
    if (stage !== awaitTerminatedStage) {
      const skips = TERMINATION_STAGES.flatMap((other) =>
        other === awaitTerminatedStage ? [] : other.phase,
      );
      return { status: 'done', skips };
    }
    await state.nextChange();
  }
}
