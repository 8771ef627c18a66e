import { isInstanceGone } from '../preconditions.js';
import type { NodeOperations, TerminationStage } from '../stage.js';

export const removeFinalizer: TerminationStage<'Releasing'> = {
  // Despite the phase's name, this only removes the finalizer. It is not `mortise release`.
  phase: 'Releasing',
  activity: 'removeFinalizer',
  summary: 'Removing the finalizer',
  isBrief: true,
  isUnfinishedOn: () => true,

  plan(facts, { nowMs }) {
    // The stages before this one end only when the instance is gone. A mistake in one of them must not leak it.
    if (!isInstanceGone(facts, nowMs)) return undefined;
    const message = `Instance ${facts.target.instance.id} is gone; removed the finalizer.`;
    const perform = async (node: NodeOperations): Promise<void> => {
      if (await node.removeFinalizer()) node.event('Normal', 'Finalized', message);
    };
    return { action: { type: 'remove-finalizer', perform } };
  },
};
