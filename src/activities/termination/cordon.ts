import { cordonNode } from '../../clients/kubernetes/nodes.js';
import { type Cordon, cordonStage } from '../../domain/termination/stages/cordon.js';
import { nodeEvent } from './events.js';
import type { TerminationStep } from './reconcile.js';

export const cordon: TerminationStep<Cordon> = {
  stage: cordonStage,
  async perform(state, action, { node }) {
    const { scope } = state;
    const written = await cordonNode(scope.services.api, node, action, state.nowMs, scope.signal);
    await state.wrote(written);
    if (written) nodeEvent(scope, 'Normal', 'Cordoned', action.message);
  },
};
