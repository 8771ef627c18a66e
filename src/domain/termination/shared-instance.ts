// Before an instance is ended, every other Node that names it has to be accounted for.
import type { Finding } from '../blockers/blocker.js';
import { command } from '../blockers/fix.js';
import { type Identity, type Node, qualifiedName } from '../kubernetes/objects.js';
import { supersedes } from '../ownership/current-node.js';
import { listed, quoted, sample, shell } from '../primitives/text.js';
import type { Facts } from './facts.js';
import { decidePod } from './pods.js';

/** The Node that the instance's kubelet has registered since this one. */
export function successorOf({ node, siblings }: Facts): Node | undefined {
  return siblings.find((sibling) => supersedes(sibling.node, node))?.node;
}

/** The Node that the instance lives on under, if only this Node object is to go. One that is Ready is drained first. */
export function survivorOf(facts: Facts): Node | undefined {
  const { node, owner } = facts;
  const mayHavePods = node.ready && node.progress.drainedAtMs === undefined;
  const isFree = node.deletedAtMs !== undefined && node.hold === undefined && !mayHavePods;
  return owner.mortiseTerminates && isFree ? successorOf(facts) : undefined;
}

export function describeSurvival(instanceId: string, survivor: Identity): string {
  return `Instance ${instanceId} runs on as Node ${survivor.name}, so only this stale Node object goes.`;
}

/** The other Nodes that still need the instance. */
export function sharedInstanceFindings(facts: Facts, nowMs: number): Finding[] {
  const { node, owner, target, instance, siblings } = facts;
  // Deleting this Node ends no instance, because its successor takes over.
  if (owner.mortiseTerminates && node.deletedAtMs === undefined && successorOf(facts)) return [];

  return siblings.flatMap(({ node: other, pods }): Finding | [] => {
    const running = pods.filter(
      (pod) =>
        !pod.isDaemon &&
        decidePod(pod, { nowMs, node: other, isStopped: instance.state === 'stopped' }).action !== 'stay',
    );
    const isStale = !other.ready && other.createdAtMs <= node.createdAtMs;
    const isDrained = other.deletedAtMs !== undefined && other.progress.drainedAtMs !== undefined;
    if ((isStale || isDrained) && other.hold === undefined && running.length === 0) return [];

    const shared = { kind: 'InstanceShared', subject: `node/${other.name}` } as const;
    const opening = `Node ${other.name} names instance ${target.instance.id} too`;
    // Releasing a NodeClaim's Node would release the claim too, and releasing a live Node would not remove it.
    const canRelease = node.deletedAtMs !== undefined && !owner.hasNodeClaim;
    const wayOut = canRelease
      ? `To remove only ${node.name} and keep the instance, run: ${shell`mortise release ${node.name}`}`
      : 'The instance is kept until that Node is deleted too.';
    if (other.hold !== undefined)
      return {
        ...shared,
        message: `${opening}, and is on hold: ${quoted(other.hold)}. ${wayOut}`,
        clearsByItself: false,
      };
    if (!isStale || !owner.mortiseTerminates)
      return {
        ...shared,
        message: `${opening}, and may be in use. ${wayOut}`,
        clearsByItself: other.deletedAtMs !== undefined,
      };
    return {
      ...shared,
      message: `${opening}. It is not Ready, but still has ${listed(sample(running.map(qualifiedName), 3))}.`,
      clearsByItself: false,
      fix: {
        effect: 'The fix removes that Node, and Kubernetes then deletes those pods whatever protects them.',
        run: [command`kubectl delete node ${other.name}`],
      },
    };
  });
}
