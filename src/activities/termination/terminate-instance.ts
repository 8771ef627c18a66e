import { deleteObject, NODE_CLAIMS } from '../../clients/kubernetes/karpenter.js';
import { NODES, recordProgress } from '../../clients/kubernetes/nodes.js';
import { listPodsOn } from '../../clients/kubernetes/pods.js';
import { awsFinding } from '../../domain/blockers/blocker.js';
import type { Pod } from '../../domain/kubernetes/objects.js';
import { isReleased } from '../../domain/ownership/owner.js';
import { listed, sample } from '../../domain/primitives/text.js';
import { drainContextOf } from '../../domain/termination/assessment/assess.js';
import type { Facts } from '../../domain/termination/facts.js';
import { successorOf } from '../../domain/termination/shared-instance.js';
import { type EndNode, terminateInstanceStage } from '../../domain/termination/stages/terminate-instance.js';
import { pendingAttachments } from '../../domain/termination/volumes.js';
import { ClaimWriter, unlessConflict } from '../shared/writers.js';
import { nodeEvent } from './events.js';
import { terminateInGroup } from './group.js';
import type { NodeState, StepScope } from './node-state.js';
import type { TerminationStep } from './reconcile.js';

export const terminateInstance: TerminationStep<EndNode> = {
  stage: terminateInstanceStage,
  isIrreversible: true,
  perform: (state, { type }, facts) =>
    type === 'delete' ? deleteRetiredNode(state, facts) : terminateIfDrained(state),
};

/** This cannot be undone, so it rests on the API server's own answers and not on the cache. */
async function terminateIfDrained(state: NodeState): Promise<void> {
  const { scope } = state;
  const isDue = (pods?: Pod[]): boolean => state.dueAction(pods && { pods })?.type === 'terminate';
  const pods = await listPodsOn(scope.services.api, scope.target.node.name, scope.signal);
  await state.rereadNode();
  const facts = state.facts();
  if (!facts || !isDue()) return;
  // The cache is behind. It may yet show a pod, or another Node of this instance.
  if (!isDue(pods) || !state.isCached) return state.awaitCache();

  const attached = pendingAttachments(facts, drainContextOf(facts, state.nowMs)).map(({ name }) => name);
  if (attached.length > 0)
    nodeEvent(
      scope,
      'Warning',
      'VolumesNotDetached',
      `Went on without waiting further for ${listed(sample(attached))}.`,
    );
  const { targets } = facts;
  const why = targets?.state === 'unreadable' ? ` ${awsFinding(targets.failure, '').message}` : '';
  if (targets && targets.state !== 'left')
    nodeEvent(
      scope,
      'Warning',
      'LoadBalancersNotLeft',
      `Went on without having seen the instance leave its target groups.${why}`,
    );

  const { group } = facts.owner;
  if (group !== undefined && (await terminateInGroup(state, facts, group, isDue))) return;
  await terminateInEc2(state, facts, { isStillWanted: isDue, hasVolumes: attached.length > 0 });
}

/** The call can wait in a batch while the node changes, so `isStillWanted` is asked just before it is sent. */
async function terminateInEc2(
  state: NodeState,
  facts: Facts,
  { isStillWanted, hasVolumes }: { isStillWanted: () => boolean; hasVolumes: boolean },
): Promise<void> {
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
  const { nowMs } = state;
  const progress = { shutdownAtMs: nowMs, ...(hasVolumes && { volumesLeftAtMs: nowMs }) };
  // This write takes no abort signal, because it is what keeps the next worker from asking again.
  await state.wrote(await recordProgress(services.api, facts.node, progress));
}

/** Ends a retirement, by deleting whatever makes the node's owner finish it. */
async function deleteRetiredNode(state: NodeState, facts: Facts): Promise<void> {
  const { services, signal } = state.scope;
  const { node, owner } = facts;
  // Only the Node says why it was replaced, and it may be gone before the claim's workflow reads it.
  if (owner.kind === 'node-claim') await deleteReplacedClaim(state.scope, facts);
  if (owner.kind === 'karpenter' && node.claimRef)
    await deleteObject(services.api, NODE_CLAIMS, node.claimRef, signal);
  // Karpenter would delete the Node too, but it need not be running. Its finalizer stays.
  await deleteObject(services.api, NODES, node, signal);
  await state.rereadNode();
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
