import { isKeptByRollout, isOnlyDrained } from '../../ownership/owner.js';
import { describeRollout, rolloutCommand, subjectOfRollout } from '../../ownership/rollout-names.js';
import { oneLine } from '../../primitives/text.js';
import { skipsToTermination } from '../preconditions.js';
import type { TerminationStage } from '../stage.js';

/** A rollout keeps a drained machine until it has seen the pods run elsewhere, so that going back is an uncordon. */
export const awaitRolloutStage: TerminationStage<'AwaitingRollout'> = {
  phase: 'AwaitingRollout',
  summary: 'Drained, and kept until its rollout has seen the workloads healthy',
  isUnfinishedOn: isKeptByRollout,

  plan(facts, { nowMs }) {
    const { node } = facts;
    if (!isKeptByRollout(node) || skipsToTermination(facts, nowMs)) return undefined;

    const { rollout = { name: '', uid: '' } } = node;
    const outlook = isOnlyDrained(facts)
      ? 'waits until the workloads have proved healthy, and then leaves it cordoned'
      : 'keeps its machine until the workloads have proved healthy';
    const message = `It is drained, and ${describeRollout(rollout)} ${outlook}. See: ${rolloutCommand(rollout)}`;
    return {
      findings: [
        {
          kind: 'AwaitingRollout',
          subject: oneLine(subjectOfRollout(rollout)),
          message,
          clearsByItself: true,
        },
      ],
    };
  },
};
