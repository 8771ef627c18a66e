// The loop that all steps of a NodeClaim share.
import { NODE_CLAIMS, readCustom } from '../../clients/kubernetes/karpenter.js';
import { readNode } from '../../clients/kubernetes/nodes.js';
import { NODE_CLAIM } from '../../domain/api/kinds.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import {
  type AnyFinding,
  type Blocker,
  dated,
  type Finding,
  isPolled,
} from '../../domain/blockers/blocker.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { DELETION_CAUSE } from '../../domain/names/names.js';
import { isClaimManaged, type NodeClaim } from '../../domain/node-claim/node-claim.js';
import {
  type ClaimEnding,
  type ClaimFacts,
  type ClaimPlan,
  type ClaimStage,
  isClaimAction,
  RELEASED,
} from '../../domain/node-claim/stage.js';
import { CLAIM_STAGES, type ClaimPhase } from '../../domain/node-claim/stages/index.js';
import { type ClaimReport, type ClaimRequest, planStage } from '../../domain/node-claim/stages/plan.js';
import { currentFirst } from '../../domain/ownership/current-node.js';
import { isReleased } from '../../domain/ownership/owner.js';
import { sample } from '../../domain/primitives/text.js';
import { FOREVER_MS, type StepResult, type Waiting } from '../../domain/temporal/step.js';
import { CacheBehind } from '../shared/failures.js';
import type { OwnServices } from '../shared/services.js';
import { blockedOn } from '../shared/temporal.js';
import { ClaimWriter, Conflict, retryOnConflict } from '../shared/writers.js';
import { performAction } from './actions.js';

const DELETED: ClaimEnding = {
  outcome: 'Deleted',
  message: 'The claim is gone, and so are its Node and its instance.',
};

const VANISHED: ClaimEnding = {
  outcome: 'Deleted',
  message: 'The claim is gone. If someone else took its finalizer off, its instance may still run.',
};

export interface ClaimStep<Action extends { type: string }> {
  /** The pure function that says what the step still has to do. */
  stage: ClaimStage<ClaimPhase, Action>;
  /** Resolves to nothing once something has changed. One that calls EC2 may come back with a plan instead. */
  perform(writer: ClaimWriter, action: Action): Promise<ClaimPlan | undefined> | Promise<void>;
  /** What to do before the workflow sleeps. It resolves to the blockers to report. */
  beforeSleep?(writer: ClaimWriter, findings: Finding[], shown: readonly Blocker[]): Promise<AnyFinding[]>;
  /** Removing the finalizer cannot be taken back, so every other stage has to be done, whichever steps the workflow has run. */
  removesFinalizer?: boolean;
}

type AnyStep = ClaimStep<{ type: string }>;

/** Does what the step's stage calls for, until the step is done or has to wait, or an earlier one is undone. */
export function reconcile(
  services: OwnServices,
  step: AnyStep,
  { target: { claim: target }, shown, earlier }: ClaimRequest,
  signal: AbortSignal,
): Promise<StepResult & ClaimReport> {
  const { stage, removesFinalizer = false } = step;
  /** How the last action has ended the claim, if the claim proves to be gone. */
  let achieved: ClaimEnding | undefined;

  async function pass(): Promise<StepResult & ClaimReport> {
    const claim = await readCustom(services.api, NODE_CLAIMS, target.name, signal);
    const wasReleased = claim !== undefined && isReleased(claim);
    if (!isClaimManaged(claim, target)) {
      const isDeleted = removesFinalizer && !wasReleased;
      const ending = achieved ?? (isDeleted ? VANISHED : RELEASED);
      return { status: ending === DELETED ? 'done' : 'stopped', ending };
    }
    achieved = undefined;
    const writer = new ClaimWriter(services, claim, signal);

    for (;;) {
      writer.assertInCharge();
      const facts = await readFacts(writer, shown);
      const unfinished = CLAIM_STAGES.filter(({ isUnfinished }) => isUnfinished(facts)).map(
        ({ phase }) => phase,
      );
      const isUndone = unfinished.some(
        (phase) => phase !== stage.phase && (removesFinalizer || earlier.includes(phase)),
      );
      if (isUndone || !unfinished.includes(stage.phase)) {
        const skips = CLAIM_STAGES.flatMap(({ phase }) => (unfinished.includes(phase) ? [] : phase));
        return { status: isUndone ? 'undone' : 'done', skips, ...reportOf(writer.claim) };
      }

      let plan: ClaimPlan<{ type: string }> | undefined = planStage(stage, facts, services.clock.now());
      while (plan?.action) {
        const action: { type: string } = plan.action;
        writer.assertInCharge();
        plan =
          (await (isClaimAction(action) ? performAction(writer, action) : step.perform(writer, action))) ??
          undefined;
        if (!plan && action.type === 'release') achieved = RELEASED;
        if (!plan && action.type === 'end-instances') achieved = DELETED;
        // The reply to a delete is not the claim, nor is the reply to the write that took its last finalizer.
        if ('cause' in action || achieved || !isClaimManaged(writer.claim, target)) throw new Conflict();
      }
      if (plan) return wait(writer, step, plan, shown);
    }
  }
  return retryOnConflict(services, { kind: NODE_CLAIM, object: target, shown, signal }, pass);
}

async function wait(
  writer: ClaimWriter,
  step: AnyStep,
  { findings: planned = [], wakeAtMs }: ClaimPlan<unknown>,
  shown: readonly Blocker[],
): Promise<Waiting> {
  const findings = (await step.beforeSleep?.(writer, planned, shown)) ?? planned;
  if (findings.length === 0)
    return {
      status: 'waiting',
      blockers: sample([]),
      sleepMs: FOREVER_MS,
      wakeAtMs,
      sleepSummary: 'Until it expires',
    };
  const blockers = dated(findings, [...writer.claim.blockers, ...shown], writer.services.clock.now());
  // No watch shows what EC2 does, and the operator polls it for Nodes only.
  return blockedOn(blockers, shown, wakeAtMs, step.removesFinalizer === true || blockers.some(isPolled));
}

function reportOf({ annotations, status }: NodeClaim): ClaimReport {
  const instanceId = parseProviderId(status.providerID)?.id;
  return { cause: annotations[DELETION_CAUSE], nodeName: status.nodeName, instanceId };
}

async function readFacts(writer: ClaimWriter, shown: readonly Blocker[]): Promise<ClaimFacts> {
  const { claim, services } = writer;
  const nodes = await readNodes(writer);
  const ref = parseProviderId(claim.status.providerID);
  // Most Nodes join with no need to ask EC2 in between.
  const isOverdue = ref && nodes.length === 0 && shown.some(({ kind }) => kind === 'NodeNotJoined');
  const instance = isOverdue ? await services.instances.read(ref) : undefined;
  return { claim, nodes, instance, timeouts: services.timeouts };
}

/** The cache finds the Nodes and the API server confirms them, because a Node's absence deletes its claim. */
async function readNodes({ services: { api, cache }, claim, signal }: ClaimWriter): Promise<Node[]> {
  const id = parseProviderId(claim.status.providerID)?.id;
  if (id === undefined) return [];
  const names = new Set(
    [claim.status.nodeName ?? [], ...cache.nodesOf(claim).map(({ name }) => name)].flat(),
  );
  if (names.size === 0 && cache.nodes.problem)
    throw new CacheBehind(`cannot watch Nodes: ${cache.nodes.problem}`);
  const nodes = await Promise.all([...names].map((name) => readNode(api, name, signal)));
  return currentFirst(nodes.filter((node): node is Node => parseProviderId(node?.providerId)?.id === id));
}
