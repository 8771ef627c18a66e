// Stands in for each node's own `terminateNode`. Which pods go, and when a node is kept, are the real decisions.
import { shrinkGroup } from '../../../src/activities/rollout/groups/changes.js';
import { cordonNode, recordProgress } from '../../../src/clients/kubernetes/nodes.js';
import { undoTermination } from '../../../src/clients/kubernetes/overrides.js';
import { BLOCKED } from '../../../src/domain/names/names.js';
import { asksForTermination, isKeptByRollout, needsUndoing } from '../../../src/domain/ownership/owner.js';
import { decidePod } from '../../../src/domain/termination/pods.js';
import { evict } from '../world/evictions.js';
import { endMachine } from '../world/groups.js';

export function hasTermination(node) {
  return asksForTermination(node) || needsUndoing(node);
}

/** Takes a Node that has a termination one step further. */
export async function advanceTermination(world, services, machine, signal) {
  const { api, cache } = services;
  const node = cache.nodes.get(machine.name);
  const { cordonedAtMs, drainedAtMs, committedAtMs, shutdownAtMs } = node.progress;
  const { nowMs } = world;
  if (needsUndoing(node)) {
    world.tell(`${node.name} is uncordoned.`);
    return undoTermination(api, node);
  }

  if (machine.state !== 'running' && node.deletedAtMs !== undefined) {
    if (machine.state === 'terminated') return world.nodes.patch(node.name, { metadata: { finalizers: [] } });
    return shutdownAtMs ?? recordProgress(api, node, { shutdownAtMs: nowMs });
  }
  if (node.hold !== undefined) return noteBlocker(world, services, node, 'Held', `node/${node.name}`);
  if (cordonedAtMs === undefined) {
    world.tell(`${node.name} is cordoned.`);
    world.announce('cordon', machine);
    return cordonNode(api, node, { parts: ['unschedulable', 'taint', 'label'], ephemeralVolumes: [] }, nowMs);
  }
  if (world.staleNodes && drainedAtMs !== undefined && isKeptByRollout(node)) return undefined;
  if (!drain(world, services, node, machine))
    return drainedAtMs && recordProgress(api, node, { drainedAtMs: undefined });
  if (drainedAtMs === undefined) return recordProgress(api, node, { drainedAtMs: nowMs });
  if (isKeptByRollout(node)) return undefined;

  if (node.deletedAtMs === undefined) {
    if (committedAtMs === undefined) await recordProgress(api, node, { committedAtMs: nowMs });
    return world.nodes.delete(node.name);
  }
  if (machine.group.isPool || !(await shrinkGroup(services, node, machine.id, () => true, signal)))
    endMachine(world, machine);
  return undefined;
}

/** Returns whether the node is drained. */
function drain(world, services, node, machine) {
  const { cache } = services;
  const clock = {
    nowMs: world.nowMs,
    node,
    deadlineMs: node.deadline?.atMs,
    pdbs: cache.pdbs.all(),
    leavesDaemons: isKeptByRollout(node),
  };
  let isDrained = true;
  let blocker = [];
  for (const pod of [...machine.pods]) {
    const { action, reason } = decidePod(cache.pods.get(pod.uid), clock);
    if (action === 'stay') continue;
    isDrained = false;
    if (reason === 'do-not-disrupt') blocker = ['DoNotDisrupt', `pod/default/${pod.name}`];
    if (action !== 'wait' && !evict(world, pod, { isForced: action === 'delete' }))
      blocker = ['BudgetExhausted', `pdb/default/${pod.workload.name}`];
  }
  noteBlocker(world, services, node, ...blocker);
  return isDrained;
}

function noteBlocker(world, { policy }, node, kind = undefined, subject = undefined) {
  if (node.blocked?.blockers[0].subject === subject) return;
  const message = `The drain of ${node.name} waits for ${subject}.`;
  const blockers = [{ kind, subject, message, sinceMs: world.nowMs, clearsByItself: kind !== 'Held' }];
  const record = { digest: '', policy, instance: { state: 'running', inCluster: true }, blockers };
  world.nodes.patch(node.name, {
    metadata: { annotations: { [BLOCKED]: kind ? JSON.stringify(record) : null } },
  });
}
