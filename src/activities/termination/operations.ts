import { deleteObject, NODE_CLAIMS } from '../../clients/kubernetes/karpenter.js';
import { cordon, NODES, recordProgress, removeFinalizer } from '../../clients/kubernetes/nodes.js';
import { listPodsOn } from '../../clients/kubernetes/pods.js';
import { isReleased } from '../../domain/node-claim/node-claim.js';
import type { OwnerOperations } from '../../domain/ownership/owner.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { assess, clockOf } from '../../domain/termination/assess.js';
import type { Facts } from '../../domain/termination/facts.js';
import { successorOf } from '../../domain/termination/shared-instance.js';
import type { NodeOperations } from '../../domain/termination/stage.js';
import { pendingAttachments } from '../../domain/termination/volumes.js';
import { ClaimWriter, unlessConflict } from '../writers.js';
import { askNodesHook, recordHooks } from './await-hooks.js';
import { beginRetirement } from './await-turn.js';
import { removePods } from './drain.js';
import { nodeEvent } from './events.js';
import { terminateInGroup } from './group.js';
import { countDrained, countTerminated } from './metrics.js';
import type { NodeState, StepScope } from './node-state.js';

/** The I/O behind the stages' actions. `planned` are the facts that the action was planned from. */
export function nodeOperations(state: NodeState, planned: Facts): NodeOperations {
  const { scope } = state;
  const { services, signal } = scope;
  const { api, cache } = services;
  const { node, owner } = planned;

  return {
    event: (type, reason, message) => nodeEvent(scope, type, reason, message),
    reread: () => state.rereadNode(),
    listPods: () => listPodsOn(api, node.name, signal),
    isCacheCurrent: () => state.isCached,
    async awaitCache() {
      // Either a pod or the Node is missing from the cache. Only the Node's arrival can be told.
      const untilMs = Date.now() + SECOND_MS;
      const hasArrived = state.isCached ? () => false : () => state.isCached;
      while (Date.now() < untilMs && !hasArrived()) await state.nextChange(untilMs);
    },
    beginRetirement: (earlier) => beginRetirement(state, planned, earlier),

    dueAction(pods) {
      const facts = state.facts();
      if (!facts || signal.aborted || cache.problem || !state.isInCharge) return undefined;
      return assess({ ...facts, pods: pods ?? facts.pods }, Date.now()).action;
    },

    async record(progress) {
      const written = await recordProgress(api, node, progress, signal);
      if (written && progress.drainedAtMs) countDrained(planned);
      await state.wrote(written);
    },

    async cordon(options) {
      const written = await cordon(api, node, options, signal);
      await state.wrote(written);
      return written !== undefined;
    },

    async removeFinalizer() {
      const written = await removeFinalizer(api, node, owner.finalizer, signal);
      if (written) countTerminated(planned);
      // The reply shows the Node as it was, even when the write has deleted it.
      await state.rereadNode();
      return written !== undefined;
    },

    recordHooks: async (runs) => state.wrote(await recordHooks(scope, node, runs)),
    askHook: (run, untilMs) => askNodesHook(state, run, untilMs),
    removePods: (wave, isStillToEvict) => removePods(state, state.facts() ?? planned, wave, isStillToEvict),

    async deleteNode() {
      await owner.deleteNode(ownerOperations(state, planned, () => true));
      await state.rereadNode();
    },

    terminateInstance(isStillWanted) {
      const facts = state.facts() ?? planned;
      return facts.owner.terminateInstance(ownerOperations(state, facts, isStillWanted));
    },
  };
}

function ownerOperations(state: NodeState, facts: Facts, isStillWanted: () => boolean): OwnerOperations {
  const { services, signal } = state.scope;
  const { node } = facts;
  return {
    async deleteNode() {
      await deleteObject(services.api, NODES, node, signal);
    },
    async deleteNodeClaim() {
      if (node.claimRef) await deleteObject(services.api, NODE_CLAIMS, node.claimRef, signal);
    },
    deleteReplacedClaim: () => deleteReplacedClaim(state.scope, facts),
    terminateInEc2: () => terminateInEc2(state, facts, isStillWanted),
    terminateInGroup: (group) => terminateInGroup(state, facts, group, isStillWanted),
  };
}

async function deleteReplacedClaim({ services: { own }, signal }: StepScope, facts: Facts): Promise<void> {
  const { node, claim } = facts;
  const cause = node.rollout?.cause;
  // If the instance runs on under another Node, the claim is that Node's, and deleting it would end a live machine.
  if (!own || !claim || !cause || successorOf(facts)) return;
  const writer = new ClaimWriter(own, claim, signal);
  // The only conflict that comes through here is that of a claim which has gone.
  await unlessConflict(
    writer.retryOnFreshRead(async () => {
      if (writer.claim.deletedAtMs === undefined && !isReleased(writer.claim))
        await writer.delete('Normal', cause);
    }),
  );
}

async function terminateInEc2(state: NodeState, facts: Facts, isStillWanted: () => boolean): Promise<void> {
  const { services, target } = state.scope;
  const { id } = target.instance;
  const termination = await services.terminator.terminate({ id, isStillWanted });
  if (termination.outcome === 'withdrawn') return;
  if (termination.outcome === 'failed') {
    await state.rereadInstance(); // It may be only the reply that was lost.
    state.noteAnswers({ terminateFailure: termination.failure });
    return;
  }

  state.instance = services.instances.remember(id, { state: 'shutting-down', inCluster: true });
  nodeEvent(state.scope, 'Normal', 'InstanceTerminating', `EC2 accepted the termination of instance ${id}.`);
  const nowMs = Date.now();
  const hasVolumes = pendingAttachments(facts, clockOf(facts, nowMs)).length > 0;
  const progress = { shutdownAtMs: nowMs, ...(hasVolumes && { volumesLeftAtMs: nowMs }) };
  // This write takes no abort signal, because it is what keeps the next worker from asking again.
  await state.wrote(await recordProgress(services.api, facts.node, progress));
}
