import { isDoneWithInstance } from '../preconditions.js';
import { describeSurvival, survivorOf } from '../shared-instance.js';
import type { TerminationStage } from '../stage.js';

/** `message` is that of its Event. */
export interface RemoveFinalizer {
  type: 'remove-finalizer';
  message: string;
}

export const removeFinalizerStage: TerminationStage<'Releasing', RemoveFinalizer> = {
  // Despite the phase's name, this only removes the finalizer. It is not `mortise release`.
  phase: 'Releasing',
  summary: 'Removing the finalizer',
  isUnfinishedOn: () => true,

  plan(facts, { nowMs }) {
    // The stages before this one have checked that too, but a mistake in one of them must not leak an instance.
    if (!isDoneWithInstance(facts, nowMs)) return undefined;
    const { id } = facts.target.instance;
    const survivor = survivorOf(facts);
    const message = survivor
      ? describeSurvival(id, survivor)
      : `Instance ${id} is gone; removed the finalizer.`;
    return { action: { type: 'remove-finalizer', message } };
  },
};
