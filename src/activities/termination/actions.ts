import { deleteObject } from '../../clients/kubernetes/custom.js';
import { NODE_CLAIMS } from '../../clients/kubernetes/node-claims.js';
import {
  cordon,
  countLateRemovals,
  recordProgress,
  removeFinalizer,
} from '../../clients/kubernetes/node-writes.js';
import { NODES } from '../../clients/kubernetes/nodes.js';
import { listPodsOn } from '../../clients/kubernetes/pods.js';
import { pause } from '../../clients/retry.js';
import { type Pod, qualifiedName } from '../../domain/objects.js';
import { finalizerOf } from '../../domain/ownership.js';
import { assess } from '../../domain/termination/assess.js';
import type { Facts } from '../../domain/termination/facts.js';
import { groupOf } from '../../domain/termination/group.js';
import type { Action } from '../../domain/termination/plan.js';
import { lateWorkloadOf } from '../../domain/termination/pods.js';
import { merged } from '../../domain/termination/record.js';
import { pendingAttachments } from '../../domain/termination/volumes.js';
import { listed, sample } from '../../domain/text.js';
import { SECOND_MS } from '../../domain/time.js';
import { countDrained, countTerminated } from './counts.js';
import { announce } from './events.js';
import { endThroughGroup } from './group.js';
import type { NodeWatch } from './node-watch.js';
import { removePods } from './remove-pods.js';

export async function perform(action: Action, facts: Facts, watch: NodeWatch): Promise<void> {
  const { node } = facts;
  const { scope } = watch;
  const { services, target, signal } = scope;
  switch (action.type) {
    case 'cordon': {
      const written = await cordon(services.api, node, action, signal);
      if (written)
        announce(
          scope,
          'Normal',
          'Cordoned',
          `Cordoned; instance ${target.instance.id} is terminated once the node is drained.`,
        );
      return watch.wrote(written);
    }
    case 'record': {
      const written = await recordProgress(services.api, node, action.progress, signal);
      if (written && action.progress.drainedAtMs) countDrained(scope, node);
      return watch.wrote(written);
    }
    case 'delete':
      return finishRetirement(watch, facts);
    case 'remove-pods':
      return removeWave(watch);
    case 'terminate':
      return terminateIfDrained(watch);
    case 'remove-finalizer':
      if (await removeFinalizer(services.api, node, finalizerOf(node), signal)) {
        countTerminated(node);
        announce(
          scope,
          'Normal',
          'Finalized',
          `Instance ${target.instance.id} is gone; removed the finalizer.`,
        );
      }
      // The reply shows the Node as it was, even when the write has deleted it.
      return watch.rereadNode();
  }
}

async function finishRetirement(watch: NodeWatch, { node, karpenterFinishes }: Facts): Promise<void> {
  const { services, signal } = watch.scope;
  if (karpenterFinishes && node.claimRef)
    await deleteObject(services.api, NODE_CLAIMS, node.claimRef, signal);
  // Karpenter would delete it too, but need not be running. Its finalizer stays.
  await deleteObject(services.api, NODES, node, signal);
  await watch.rereadNode();
}

function dueAction(facts: Facts | undefined): Action | undefined {
  return facts && assess(facts, Date.now()).action;
}

/** For a request that has waited in a queue. */
function stillDueAction(watch: NodeWatch): Action | undefined {
  const { services, signal } = watch.scope;
  return signal.aborted || services.view.problem || !watch.isInCharge ? undefined : dueAction(watch.facts());
}

/** A hold or a release may be newer than the view, so the wave is planned again on the Node as it is now. */
async function removeWave(watch: NodeWatch): Promise<void> {
  await watch.rereadNode();
  const facts = watch.facts();
  const action = dueAction(facts);
  if (!facts || !watch.isInCharge || action?.type !== 'remove-pods') return;
  const { answers, removed } = await removePods(watch.scope, facts, action, ({ uid }) => {
    const due = stillDueAction(watch);
    return due?.type === 'remove-pods' && due.evictions.some(({ pod }) => pod.uid === uid);
  });
  const names = (requests: readonly { pod: Pod }[]): string[] =>
    requests.flatMap(({ pod }) => (removed.includes(pod) ? qualifiedName(pod) : []));
  watch.record = merged(watch.record, { evicted: names(action.evictions), deleted: names(action.deletions) });

  const late = removed.flatMap((pod) => lateWorkloadOf(pod, facts.node) ?? []);
  if (late.length > 0) await watch.wrote(await countLateRemovals(watch.scope.services.api, facts.node, late));
  watch.notePodAnswers(answers);
}

/** The one step that cannot be undone rests on the API server's own answers, not on the view. */
async function terminateIfDrained(watch: NodeWatch): Promise<void> {
  const { scope } = watch;
  const { services, target, signal } = scope;
  const { id } = target.instance;

  const pods = await listPodsOn(services.api, target.node.name, signal);
  await watch.rereadNode();
  const facts = watch.facts();
  if (!facts || dueAction(facts)?.type !== 'terminate') return;
  // The view is behind. Once it shows the pod too, the step goes back to the drain.
  if (dueAction({ ...facts, pods })?.type !== 'terminate') return pause(SECOND_MS, signal);

  const isStillWanted = (): boolean => stillDueAction(watch)?.type === 'terminate';
  const attached = pendingAttachments(facts, { nowMs: Date.now(), node: facts.node }).map(({ name }) => name);
  if (attached.length > 0)
    announce(
      scope,
      'Warning',
      'VolumesNotDetached',
      `Went on without waiting further for ${listed(sample(attached))}.`,
    );
  if (facts.targets && facts.targets.state !== 'left')
    announce(
      scope,
      'Warning',
      'LoadBalancersNotLeft',
      'Went on without having seen the instance leave its target groups.',
    );
  const group = groupOf(facts);
  if (group !== undefined && (await endThroughGroup(watch, facts, group, isStillWanted))) return;

  const termination = await services.terminator.terminate({ id, isStillWanted });
  if (termination.outcome === 'withdrawn') return;
  if (termination.outcome === 'failed') {
    await watch.rereadInstance(); // It may be only the reply that was lost.
    watch.noteAnswers({ terminateFailure: termination.failure });
    return;
  }

  watch.instance = services.instances.remember(id, { state: 'shutting-down', inCluster: true });
  announce(scope, 'Normal', 'InstanceTerminating', `EC2 accepted the termination of instance ${id}.`);
  // Not abortable: this is what keeps the next worker from asking again.
  const progress = { shutdownAtMs: Date.now(), ...(attached.length > 0 && { volumesLeftAtMs: Date.now() }) };
  await watch.wrote(await recordProgress(services.api, facts.node, progress));
}
