import { removeNodeFinalizer } from '../../clients/kubernetes/nodes.js';
import {
  type RemoveFinalizer,
  removeFinalizerStage,
} from '../../domain/termination/stages/remove-finalizer.js';
import { nodeEvent } from './events.js';
import { countTerminated } from './metrics.js';
import type { TerminationStep } from './reconcile.js';

export const removeFinalizer: TerminationStep<RemoveFinalizer> = {
  stage: removeFinalizerStage,
  isIrreversible: true,
  async perform(state, { message }, facts) {
    const { scope } = state;
    const written = await removeNodeFinalizer(
      scope.services.api,
      facts.node,
      facts.owner.finalizer,
      scope.signal,
    );
    if (written) {
      countTerminated(facts);
      nodeEvent(scope, 'Normal', 'Finalized', message);
    }
    // The reply shows the Node as it was, even when the write has deleted it.
    await state.rereadNode();
  },
};
