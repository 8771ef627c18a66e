import type {
  NextNodesRequest,
  ReplacementActivities,
  ReplacementTarget,
  RolloutActivities,
  RolloutTarget,
  StepAnswer,
  StepRequest,
} from '../../domain/rollout/step.js';
import { heartbeating } from '../temporal.js';
import { awaitDrainTurn } from './await-turn.js';
import { recordBetweenNodes } from './between-nodes.js';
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
  type Scope,
  type StepState,
} from './scope.js';

/** One look at each step, by the name under which the workflows call it. */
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
  function activitiesOf<S extends Scope, Request extends StepRequest<RolloutTarget>>(
    steps: Record<string, (scope: S, request: Request) => Promise<StepState>>,
    scopeOf: (request: Request, signal: AbortSignal) => S,
  ): Record<string, (request: Request) => Promise<StepAnswer>> {
    const activityOf = (look: (typeof steps)[string]) => (request: Request) =>
      heartbeating((signal, show) =>
        runStep(scopeOf(request, signal), request, (scope) => look(scope, request), show),
      );
    return Object.fromEntries(Object.entries(steps).map(([name, look]) => [name, activityOf(look)]));
  }
  const replacementScopeOf = (
    { target }: StepRequest<ReplacementTarget>,
    signal: AbortSignal,
  ): ReplacementScope => new ReplacementScope(services, target, signal);

  const recordBetweenNodesWorkflow: ReplacementActivities['recordBetweenNodesWorkflow'] = async (
    target,
    run,
    answer,
  ) => {
    const look = (scope: ReplacementScope): Promise<StepState> =>
      recordBetweenNodes(scope, run, answer).then(() => DONE);
    // With a child's id in the request, a failure is retried in the activity and is never an answer.
    const request = { target, shown: [], hookWorkflowId: '' };
    await heartbeating((signal, show) => runStep(replacementScopeOf(request, signal), request, look, show));
  };

  return {
    ...activitiesOf<RolloutScope, NextNodesRequest>(
      ROLLOUT_STEPS,
      ({ target }: NextNodesRequest, signal) => new RolloutScope(services, target, signal),
    ),
    ...activitiesOf(REPLACEMENT_STEPS, replacementScopeOf),
    recordBetweenNodesWorkflow,
  } as RolloutActivities & ReplacementActivities;
}
