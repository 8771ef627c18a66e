import {
  deleteObject,
  NODE_CLAIMS,
  NODE_CLASSES,
  NODE_POOLS,
  readCustom,
} from '../../clients/kubernetes/karpenter.js';
import {
  addKarpenterFinalizer,
  NODES,
  patchMetadata,
  readNode,
  register,
} from '../../clients/kubernetes/nodes.js';
import { releaseNode, releasePatch } from '../../clients/kubernetes/overrides.js';
import { karpenterMetrics, placeOf } from '../../clients/metrics.js';
import { pause } from '../../clients/retry.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import { unknownCondition } from '../../domain/kubernetes/conditions.js';
import {
  BLOCKED,
  DELETION_CAUSE,
  KARPENTER_FINALIZER,
  LAUNCH_OUTCOMES,
  OVERRIDES,
  ROLLOUT,
} from '../../domain/kubernetes/names.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { type Blocker, dated, isPolled } from '../../domain/lifecycle/blocker.js';
import type { StepInput } from '../../domain/lifecycle/stage.js';
import { isClaimManaged, isReleased, type NodeClaim } from '../../domain/node-claim/node-claim.js';
import { type ClaimStepResult, type ClaimTarget, planClaim } from '../../domain/node-claim/plan.js';
import {
  type Cause,
  type ClaimAction,
  type ClaimEnding,
  type ClaimOperations,
  type ClaimPlan,
  type ClaimStage,
  RELEASED,
} from '../../domain/node-claim/stage.js';
import { endInstances } from '../../domain/node-claim/stages/end-instances.js';
import { CLAIM_STAGES, type ClaimPhase } from '../../domain/node-claim/stages/index.js';
import { type Halt, haltAnnotations, revisionOf } from '../../domain/node-pool/node-pool.js';
import { withOutcome } from '../../domain/node-pool/status.js';
import { NOT_OWN_MODE } from '../../domain/ownership/standby.js';
import { oneLine, sample } from '../../domain/primitives/text.js';
import { backoffMs } from '../../domain/primitives/time.js';
import { desiredStateOf, noteDrift } from '../drift.js';
import type { OwnServices } from '../services.js';
import { blockedOn, stageActivities } from '../temporal.js';
import { ClaimWriter, Conflict, ObjectWriter, retryOnConflict, unlessConflict } from '../writers.js';
import { checkInstances, terminateInstances } from './instances.js';
import { launch } from './launch.js';

const VANISHED: ClaimEnding = {
  outcome: 'Deleted',
  message: 'The claim is gone. If someone else took its finalizer off, its instance may still run.',
};

/** Without `services`, in observe mode, each activity ends a run that an earlier own mode left open. */
export function nodeClaimActivities(services: OwnServices | undefined): object {
  return stageActivities(
    CLAIM_STAGES,
    async (stage, input: StepInput<ClaimTarget>, signal): Promise<ClaimStepResult> =>
      services
        ? runStep(services, stage, input, signal)
        : { status: 'ended', ending: { outcome: 'Released', message: NOT_OWN_MODE } },
  );
}

/** Does what the plan says, until the claim leaves this stage or has to wait in it. */
function runStep(
  services: OwnServices,
  stage: ClaimStage,
  { target: { claim: target }, shown }: StepInput<ClaimTarget>,
  signal: AbortSignal,
): Promise<ClaimStepResult> {
  /** What the last action comes to, if the claim proves to be gone. */
  let achieved: ClaimEnding | undefined;
  return retryOnConflict(`nodeclaim/${target.name}`, shown, async (): Promise<ClaimStepResult> => {
    const claim = await readCustom(services.api, NODE_CLAIMS, target.name, signal);
    const isDeleted = stage === endInstances && !(claim && isReleased(claim));
    if (!isClaimManaged(claim, target))
      return { status: 'ended', ending: achieved ?? (isDeleted ? VANISHED : RELEASED) };
    achieved = undefined;
    const writer = new ClaimWriter(services, claim, signal);
    const operations = claimOperations(writer, shown);

    for (;;) {
      writer.assertInCharge();
      const plan = planClaim(
        { claim: writer.claim, nodes: await readNodes(writer), timeouts: services.timeouts },
        Date.now(),
      );
      if (plan.stage !== stage) return movedTo(plan.stage.phase, writer.claim);

      let next: ClaimPlan | undefined = plan;
      while (next?.action) {
        const action: ClaimAction = next.action;
        writer.assertInCharge();
        next = await action.perform(operations);
        if (!next) achieved = action.ending;
        // The reply to a delete is not the claim, nor is the reply to the write that took its last finalizer.
        if (action.cause ?? achieved ?? !isClaimManaged(writer.claim, target)) throw new Conflict();
      }
      if (!next) continue;

      const { findings: planned = [], wakeAtMs } = next;
      const findings = (await stage.beforeSleep?.(operations, planned)) ?? planned;
      if (findings.length === 0) return { status: 'resting', wakeAtMs };
      const blockers = dated(findings, [...writer.claim.blockers, ...shown], Date.now());
      // No watch shows what EC2 does, and the operator polls it for Nodes only.
      return blockedOn(blockers, shown, wakeAtMs, stage === endInstances || blockers.some(isPolled));
    }
  });
}

function movedTo(phase: ClaimPhase, { annotations, status }: NodeClaim): ClaimStepResult {
  const instanceId = parseProviderId(status.providerID)?.id;
  const cause = annotations[DELETION_CAUSE];
  return { status: 'moved', phase, cause, nodeName: status.nodeName, instanceId };
}

/** The cache finds the Nodes and the API server confirms them, because a Node's absence deletes its claim. */
async function readNodes({ services: { api, cache }, claim, signal }: ClaimWriter): Promise<Node[]> {
  const id = parseProviderId(claim.status.providerID)?.id;
  if (id === undefined) return [];
  const names = new Set(
    [claim.status.nodeName ?? [], ...cache.nodesOf(claim).map(({ name }) => name)].flat(),
  );
  if (names.size === 0 && cache.nodes.problem) throw new Error(`Cannot watch Nodes: ${cache.nodes.problem}`);
  const nodes = await Promise.all([...names].map((name) => readNode(api, name, signal)));
  return nodes.filter((node): node is Node => parseProviderId(node?.providerId)?.id === id);
}

/** The I/O behind the actions of a claim's stages. `shown` are the blockers that its workflow shows. */
function claimOperations(writer: ClaimWriter, shown: readonly Blocker[]): ClaimOperations {
  const { services, signal } = writer;
  const { api } = services;
  return {
    event: (type, reason, message) => writer.event(type, reason, message),
    launch: () => launch(writer),
    endInstances: () => terminateInstances(writer),
    reportToPool: (cause) => reportToPool(writer, cause),
    release: (nodes) => release(writer, nodes),

    async patch(patch) {
      await writer.patch(patch);
    },

    async registerNode(node, registration) {
      const written = await register(api, node, writer.claim, registration, signal);
      const { nodepool, zone } = placeOf(writer.claim);
      if (written) karpenterMetrics.nodesCreated.inc({ nodepool, zone });
      return written !== undefined;
    },

    async addNodeFinalizer(node) {
      await addKarpenterFinalizer(api, node, writer.claim.className ?? '', signal);
    },

    async labelNode(node, labels) {
      await patchMetadata(api, node, { labels }, signal);
    },

    async deleteNode(node) {
      await deleteObject(api, NODES, node, signal);
    },

    async checkInstance() {
      const { pool, className = '' } = writer.claim;
      // A pool judges the drift of its own claims.
      if (!pool) await noteDrift(writer, desiredStateOf(await writer.read(NODE_CLASSES, className)));
      return checkInstances(writer);
    },

    async recordBlockers(findings) {
      const blockers = dated(findings, [...writer.claim.blockers, ...shown], Date.now());
      await writer.annotate({ [BLOCKED]: JSON.stringify(sample(blockers).first) });
      return blockers;
    },

    async giveUp(cause) {
      if (!writer.claim.status.providerID)
        await writer.setConditions([unknownCondition('Launched', cause.reason, cause.message)]);
      await reportToPool(writer, cause);
      await writer.delete('Warning', cause);
    },

    async delete(cause) {
      await writer.delete('Normal', cause);
    },
  };
}

/** Does what `mortise release` does, for an annotation set by hand. The claim goes first, since its Node may vanish. */
async function release(writer: ClaimWriter, nodes: readonly Node[]): Promise<undefined> {
  const { api } = writer.services;
  await writer.annotate({ [OVERRIDES.released]: writer.claim.annotations[OVERRIDES.released] ?? '' });
  await writer.spareInstance();
  for (const node of nodes)
    if (
      !(await releaseNode(api, node, node.released ? {} : { [OVERRIDES.released]: '' }, true, writer.signal))
    )
      throw new Conflict();
  await writer.patch(releasePatch(writer.claim, KARPENTER_FINALIZER, ''));
}

/** Records a claim's outcome on its pool. A failed claim does so before it goes, so the pool never has to guess. */
export async function reportToPool(writer: ClaimWriter, cause?: Cause): Promise<void> {
  // Claims often fail together, and only one write to the pool can win at a time.
  for (let tries = 1; !(await unlessConflict(record(writer, cause))); tries++)
    await pause(backoffMs(tries, 50, Math.random()), writer.signal);
}

async function record(writer: ClaimWriter, cause: Cause | undefined): Promise<void> {
  const { services, claim, signal } = writer;
  const pool = claim.pool?.uid === undefined ? undefined : await writer.read(NODE_POOLS, claim.pool.name);
  if (!pool || pool.uid !== claim.pool?.uid) return;
  const revision = revisionOf(pool, await writer.read(NODE_CLASSES, pool.className ?? ''));
  const failure = cause && { reason: cause.reason, message: oneLine(cause.message, 600) };

  const outcomes = withOutcome(pool, revision, { claimUid: claim.uid, atMs: Date.now(), failure });
  // A replacement from before an edit says nothing of what the pool would launch now.
  const halts =
    failure &&
    claim.annotations[ROLLOUT.replaces] &&
    claim.annotations[ROLLOUT.revision] === revision &&
    pool.halt?.revision !== revision;
  const halt: Halt | undefined = halts ? { ...failure, revision, claim: claim.name } : undefined;
  await new ObjectWriter(services, NODE_POOLS, pool, signal).annotate({
    ...(outcomes && { [LAUNCH_OUTCOMES]: JSON.stringify(outcomes) }),
    ...(halt && haltAnnotations(halt)),
  });
}
