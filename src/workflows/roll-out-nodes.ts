import {
  ApplicationFailure,
  CancellationScope,
  condition,
  continueAsNew,
  executeChild,
  sleep,
  workflowInfo,
} from '@temporalio/workflow';
import type { Identity } from '../domain/kubernetes/objects.js';
import { markdownCode, markdownText, shell } from '../domain/primitives/text.js';
import { MINUTE_MS, SECOND_MS } from '../domain/primitives/time.js';
import {
  type NextNodesRequest,
  type RolloutActivities,
  type RolloutEnding,
  type RolloutTarget,
  UNFINISHED,
} from '../domain/rollout/step.js';
import { type Journal, openJournal } from '../domain/temporal/journal.js';
import { HALTED, replacementWorkflowIdOf, SEARCH_ATTRIBUTES } from '../domain/temporal/names.js';
import { detailsOf, section, workflowLink } from './engine/details.js';
import { Run, type RunInput } from './engine/run.js';
import { proxySteps } from './engine/steps.js';
import { isHistoryAtItsLimit, isHistoryLong, race } from './engine/temporal.js';
import { replaceNode } from './replace-node.js';

const steps = proxySteps<RolloutActivities>();

const PHASES: Record<string, string> = {
  Planning: 'Fixing the old nodes and the target version, and running the pre-flight',
  Canary: 'Replacing one node, and watching its workloads',
  Replacing: 'Replacing the rest',
  Finishing: 'Leaving the groups and the Nodes as they were found',
};

/** Continuing as new ends the children, which the next run starts again. So it is put off while there are any. */
const CHILDREN_GRACE_MS = 10 * MINUTE_MS;

type Rolling = Run<RolloutTarget>;

/** Replaces a set of nodes: first a canary, then the rest, and it stops at the first harm. */
export async function rollOutNodes(
  input: RunInput<RolloutTarget>,
): Promise<Partial<RolloutEnding> & Journal> {
  const { target, carried } = input;
  let summary: string | undefined = undefined;
  const run: Rolling = new Run(input, {
    phases: PHASES,
    firstState: (nowMs) => openJournal('Planning', nowMs),
    display: ({ rollout }, journal) => ({
      details: detailsOf(
        journal,
        `rollout ${markdownCode(rollout.name)}`,
        summary ?? PHASES[journal.phase],
        section('Under way', replacements.links()),
        `Cancelling or terminating this run only restarts it. To stop the rollout, run ${markdownCode(shell`mortise rollout abort ${rollout.name}`)}.`,
      ),
    }),
  });
  const replacements = new Replacements(run, target);
  run.canContinueAsNew = () => replacements.running.size === 0 || isHistoryAtItsLimit();

  // Planning again would ask for a new canary, as it has to when a run was lost.
  const isPlanned = carried !== undefined && carried.phase !== 'Planning';
  if (!isPlanned) await run.outcomeOf('Planning', steps.planRollout);
  await replaceNodes(run, replacements, 'Canary');
  await replaceNodes(run, replacements, 'Replacing');
  await condition(() => replacements.running.size === 0);

  const ending = await run.outcomeOf('Finishing', steps.finishRollout);
  // A signal that came during the last step may mean that a halted rollout has been resumed.
  if (run.wakeUp.isPending || (ending.status === 'done' && ending.outcome === UNFINISHED))
    await continueAsNew({ target });

  const { outcome, message } =
    ending.status === 'done' ? ending : { outcome: 'Deleted', message: 'The NodeRollout is gone.' };
  summary = message;
  run.enter(outcome);
  const result = { outcome, message, ...run.state };
  if (ending.status === 'done' && ending.isHalted) throw haltOf(result);
  return result;
}

/**
 * The Temporal UI shows any run that returns as a green "Completed", so a halt is a failure, with the result in its
 * details. It is benign, which keeps it out of the SDK's count of failed workflows: a halt is Mortise doing its job.
 */
function haltOf(result: RolloutEnding & Journal): ApplicationFailure {
  return ApplicationFailure.create({
    type: HALTED,
    message: result.message,
    details: [result],
    nonRetryable: true,
    category: 'BENIGN',
  });
}

/** Starts each node as soon as there is room for it, until the canary has passed or no node is left. */
async function replaceNodes(
  run: Rolling,
  replacements: Replacements,
  phase: 'Canary' | 'Replacing',
): Promise<void> {
  for (;;) {
    if (isHistoryAtItsLimit()) await condition(() => replacements.running.size === 0, CHILDREN_GRACE_MS);
    if (isHistoryLong() && run.canContinueAsNew()) await run.continueAsNew();

    replacements.hasFailed = false;
    const request = (): Pick<NextNodesRequest, 'running' | 'isCanary'> => ({
      running: [...replacements.running.keys()],
      isCanary: phase === 'Canary',
    });
    const next = await race(
      () => run.outcomeOf(phase, steps.chooseNextNodes, request),
      () => condition(() => replacements.hasFailed),
    );
    if (next === undefined) continue;
    if (next.status !== 'done' || next.nodes.length === 0) return;
    for (const node of next.nodes) replacements.start(node);
  }
}

/** The `replaceNode` children of one run. */
class Replacements {
  /** By the old node's UID. */
  readonly running = new Map<string, Identity>();
  /** Someone has ended a child by hand, or an earlier run's still has its id. Its node is then offered again. */
  hasFailed = false;

  constructor(
    private readonly run: Rolling,
    private readonly target: RolloutTarget,
  ) {}

  start(node: Identity): void {
    const { cluster, rollout } = this.target;
    const isSearchable = workflowInfo().typedSearchAttributes.get(SEARCH_ATTRIBUTES.cluster) !== undefined;
    const child = executeChild(replaceNode, {
      workflowId: replacementWorkflowIdOf(cluster, rollout, node),
      args: [{ target: { ...this.target, node } }],
      staticSummary: markdownText(`Replace node ${node.name}`),
      typedSearchAttributes: isSearchable
        ? [
            { key: SEARCH_ATTRIBUTES.cluster, value: cluster },
            { key: SEARCH_ATTRIBUTES.node, value: node.name },
          ]
        : [],
    });

    this.running.set(node.uid, node);
    this.run.show();
    void child.then(
      () => this.ended(node),
      () => this.failed(node),
    );
  }

  links(): string[] {
    const { cluster, rollout } = this.target;
    return [...this.running.values()].map(
      (node) => `- ${workflowLink(node.name, replacementWorkflowIdOf(cluster, rollout, node))}`,
    );
  }

  private ended({ uid }: Identity): void {
    this.running.delete(uid);
    this.run.wakeUp.isPending = true;
    this.run.show();
  }

  private async failed(node: Identity): Promise<void> {
    // The pause keeps a child that fails at once from filling the history.
    await CancellationScope.nonCancellable(() => sleep(SECOND_MS));
    this.ended(node);
    this.hasFailed = true;
  }
}
