import type {
  NextNodesRequest,
  ReplacementActivities,
  ReplacementTarget,
  RolloutActivities,
} from '../../domain/rollout/step.js';
import type { StepRequest } from '../../domain/temporal/step.js';
import { heartbeating, stepActivities } from '../shared/temporal.js';
import { awaitDrainTurn } from './await-turn.js';
import { betweenNodesWorkflow, recordBetweenNodes } from './between-nodes.js';
import { chooseNextNodes } from './choose.js';
import { drainOldNode } from './drain.js';
import { removeOldNode } from './end-replacement.js';
import { finishRollout } from './finish.js';
import { addNewNode, awaitNewNode } from './new-node.js';
import { planRollout } from './plan.js';
import { awaitHealthyWorkloads, concludeSoak, watchWorkloads } from './prove.js';
import { runStep } from './reconcile.js';
import { rollBackReplacement } from './roll-back.js';
import {
  DONE,
  ReplacementScope,
  RolloutScope,
  type RolloutServices,
  type StepState,
} from './shared/scope.js';

/** By the names under which the workflows call them. */
export const ROLLOUT_STEPS = { planRollout, chooseNextNodes, finishRollout };
export const REPLACEMENT_STEPS = {
  addNewNode,
  awaitNewNode,
  awaitDrainTurn,
  drainOldNode,
  awaitHealthyWorkloads,
  watchWorkloads,
  concludeSoak,
  removeOldNode,
  rollBackReplacement,
};

export function rolloutActivities(services: RolloutServices): RolloutActivities & ReplacementActivities {
  const replacementScopeOf = (
    { target }: StepRequest<ReplacementTarget>,
    signal: AbortSignal,
  ): ReplacementScope => new ReplacementScope(services, target, signal);

  const recordBetweenNodesWorkflow: ReplacementActivities['recordBetweenNodesWorkflow'] = async (
    target,
    run,
    answer,
  ) => {
    const record = (scope: ReplacementScope): Promise<StepState> =>
      recordBetweenNodes(scope, run, answer).then(() => DONE);
    // With a child's id in the request, a failure is retried in the activity and is never an answer.
    const request = { target, shown: [], hookWorkflowId: '' };
    await heartbeating((signal, show) => runStep(replacementScopeOf(request, signal), request, record, show));
  };

  return {
    ...stepActivities(ROLLOUT_STEPS, (step, request: NextNodesRequest, signal, show) => {
      const scope = new RolloutScope(services, request.target, signal);
      return runStep<RolloutScope, object>(scope, request, () => step(scope, request), show);
    }),
    ...stepActivities(REPLACEMENT_STEPS, (step, request: StepRequest<ReplacementTarget>, signal, show) => {
      // A run that has begun again must not start a hook's workflow at an earlier step, whose end would cancel it.
      const hookWorkflowOf = step === awaitDrainTurn ? betweenNodesWorkflow : undefined;
      const scope = replacementScopeOf(request, signal);
      return runStep<ReplacementScope, object>(scope, request, step, show, hookWorkflowOf);
    }),
    recordBetweenNodesWorkflow,
  } as RolloutActivities & ReplacementActivities;
}
