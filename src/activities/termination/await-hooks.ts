// A termination's hooks, whose record is on the Node.
import { annotationsOfRuns } from '../../clients/kubernetes/hooks.js';
import { readNode, type Written } from '../../clients/kubernetes/nodes.js';
import { annotateIfUnchanged } from '../../clients/kubernetes/overrides.js';
import { type HookAnswer, type HookRun, isSameRun, withAnswer } from '../../domain/annotations/hook-run.js';
import { hasChanged } from '../../domain/hooks/sequence.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { assess } from '../../domain/termination/assessment/assess.js';
import type { Facts } from '../../domain/termination/facts.js';
import {
  awaitPreDrainHooksStage,
  awaitPreTerminateHooksStage,
  type HookAction,
} from '../../domain/termination/stages/await-hooks.js';
import { askHook, hookEvents } from '../hooks/ask.js';
import { nodeEvent } from './events.js';
import type { NodeState, StepScope } from './node-state.js';
import type { TerminationStep } from './reconcile.js';

export const awaitPreDrainHooks: TerminationStep<HookAction> = { stage: awaitPreDrainHooksStage, perform };
export const awaitPreTerminateHooks: TerminationStep<HookAction> = {
  stage: awaitPreTerminateHooksStage,
  perform,
};

async function perform(state: NodeState, action: HookAction, { node }: Facts): Promise<void> {
  if (action.type === 'ask-hook') await askNodesHook(state, action.run, action.untilMs);
  else await state.wrote(await recordHooks(state.scope, node, action.runs));
}

/** The Node's version is a precondition, so that nothing lands after a cancellation or over another answer. */
async function recordHooks(scope: StepScope, node: Node, runs: readonly HookRun[]): Written {
  // This write takes no abort signal, because it is what keeps the next worker from asking again.
  const written = await annotateIfUnchanged(scope.services.api, node, annotationsOfRuns(runs));
  if (written)
    hookEvents(node.hooks?.runs, runs, (type, reason, message) => nodeEvent(scope, type, reason, message));
  return written;
}

async function askNodesHook(state: NodeState, run: HookRun, untilMs: number | undefined): Promise<void> {
  const { scope } = state;
  // A hold, a cancellation or another worker's answer may be newer than the cache.
  await state.rereadNode();
  const facts = state.facts();
  if (
    !facts ||
    assess(facts, state.nowMs).action?.type !== 'ask-hook' ||
    !facts.node.hooks?.runs.some((one) => isSameRun(one, run) && !one.outcome)
  )
    return;

  const answer = await askHook(scope.services, scope.target.cluster, facts.node, run, {
    untilMs,
    signal: scope.signal,
  });
  await state.wrote(await recordAnswer(scope, run, answer));
  state.noteAnswers({ askedHook: run.name });
}

export async function recordAnswer(scope: StepScope, run: HookRun, answer: HookAnswer): Written {
  const { services, target } = scope;
  for (;;) {
    const node = await readNode(services.api, target.node.name);
    if (node?.uid !== target.node.uid) return undefined;
    const before = node.hooks?.runs ?? [];
    const runs = withAnswer(before, run, answer, services.clock.now());
    const written = hasChanged(before, runs) ? await recordHooks(scope, node, runs) : node;
    if (written) return written;
  }
}
