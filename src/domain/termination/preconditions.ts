// How far a termination has got, and what must hold before a pod is evicted or an instance is terminated.
import { clusterTag, isDying, NOT_FOUND_PERSISTS_MS, STALE_READ_MS } from '../aws/instance.js';
import { awsFinding, type Finding } from '../blockers/blocker.js';
import { command } from '../blockers/fix.js';
import type { Node } from '../kubernetes/objects.js';
import { unreadableFinding } from '../kubernetes/unreadable.js';
import { CLAIM_DEADLINE, OVERRIDES } from '../names/names.js';
import { isOnlyDrained } from '../ownership/owner.js';
import { quoted } from '../primitives/text.js';
import { forcing, hookCeilingOf } from './deadline.js';
import type { Facts } from './facts.js';
import { survivorOf } from './shared-instance.js';
import { type Plan, record } from './stage.js';

/** When a missing instance counts as gone. A Ready Node proves that it is not, and Karpenter judges its own. */
function presumedGoneAtMs({ instance, node, owner }: Facts): number | undefined {
  const { missingSinceMs } = node.progress;
  if (!owner.mortiseTerminates || instance.state !== 'not-found' || node.ready) return undefined;
  return missingSinceMs === undefined ? undefined : missingSinceMs + NOT_FOUND_PERSISTS_MS;
}

function isInstanceGone(facts: Facts, nowMs: number): boolean {
  return facts.instance.state === 'terminated' || nowMs >= (presumedGoneAtMs(facts) ?? Infinity);
}

/** Whether the finalizer has nothing left to guard: the instance is gone, or lives on under another Node. */
export function isDoneWithInstance(facts: Facts, nowMs: number): boolean {
  return isInstanceGone(facts, nowMs) || survivorOf(facts) !== undefined;
}

/** For a while after EC2 has accepted a termination, "running" is taken for a stale read. */
export function isShuttingDown({ instance, node }: Facts, nowMs: number): boolean {
  const { shutdownAtMs = -Infinity } = node.progress;
  return (
    instance.state === 'shutting-down' || ('inCluster' in instance && nowMs < shutdownAtMs + STALE_READ_MS)
  );
}

/** Whether the node is retired and can no longer be kept, so that all that remains is to delete it. */
export function isRetirementFinal(facts: Facts, nowMs: number): boolean {
  const { node, instance } = facts;
  if (node.deletedAtMs !== undefined) return false;
  return node.progress.committedAtMs !== undefined || isDying(instance) || isInstanceGone(facts, nowMs);
}

/** Whether Mortise drains the node only to hand it to Karpenter, which then sees to DaemonSets and volumes. */
export function isDrainedForKarpenter({ node, owner }: Pick<Facts, 'node' | 'owner'>): boolean {
  return !owner.mortiseTerminates && node.deletedAtMs === undefined;
}

/**
 * Whether the stages between the cordon and the terminate call have nothing to do: the instance is already on its
 * way out, or the node is drained and a precondition holds up the terminate call.
 */
export function skipsToTermination(facts: Facts, nowMs: number): boolean {
  if (isRetirementFinal(facts, nowMs) || isDoneWithInstance(facts, nowMs) || isShuttingDown(facts, nowMs))
    return true;
  const { drainedAtMs, shutdownAtMs } = facts.node.progress;
  return (drainedAtMs ?? shutdownAtMs) !== undefined && planPreconditions(facts, nowMs) !== undefined;
}

export function planPreconditions(facts: Facts, nowMs: number): Plan | undefined {
  const { state } = facts.instance;
  const isMissing = state === 'not-found';
  // The five minutes start when EC2 first fails to find the instance, and over again once it has found it.
  if (state !== 'unreadable' && isMissing !== (facts.node.progress.missingSinceMs !== undefined))
    return { action: record({ missingSinceMs: isMissing ? nowMs : undefined }) };

  const findings = unmetPreconditions(facts, nowMs);
  return findings.length > 0 ? { findings, wakeAtMs: presumedGoneAtMs(facts) } : undefined;
}

export function unmetPreconditions(facts: Facts, nowMs: number): Finding[] {
  const { node, claim } = facts;
  // Nothing keeps a spot instance, or one whose hook is at its ceiling, so waiting would only cost its pods their grace.
  const isReclaimed =
    node.notices.reclaimAtMs !== undefined || nowMs >= (hookCeilingOf(facts)?.countsFromMs ?? Infinity);
  const ofPeople = [
    heldFinding(facts),
    deadlineFinding(facts, node, 'node', OVERRIDES.deadline),
    claim && deadlineFinding(facts, claim, 'nodeclaim', CLAIM_DEADLINE),
  ];
  return [
    ...(isReclaimed ? [] : [...ofPeople, ...facts.unreadable.map(unreadableFinding)]),
    instanceFinding(facts),
  ].filter((found) => found !== undefined);
}

function heldFinding(facts: Facts): Finding | undefined {
  const { node } = facts;
  if (node.hold === undefined) return undefined;
  return {
    kind: 'Held',
    subject: `node/${node.name}`,
    message: `The node is on hold: ${quoted(node.hold)}.`,
    clearsByItself: false,
    fix: {
      effect: `Ask whoever set that: with the fix its ${isOnlyDrained(facts) ? 'drain' : 'termination'} goes on.`,
      run: [command`mortise resume ${node.name}`],
      undo: [command`mortise hold ${node.name}`],
    },
  };
}

function deadlineFinding(
  { node, claim, owner, policy }: Facts,
  { name, deadline }: Pick<Node, 'name' | 'deadline'>,
  kind: string,
  key: string,
): Finding | undefined {
  if (!deadline || deadline.atMs !== undefined) return undefined;
  // Without the annotation a grace period would apply, which may have run out already.
  const hasGracePeriod =
    (owner.hasNodeClaim ? claim?.terminationGraceMs : policy.terminationGraceMs) !== undefined;
  return {
    kind: 'MalformedAnnotation',
    subject: `${kind}/${name}`,
    message: `${key} is ${quoted(deadline.text)}, which is not an RFC 3339 time such as 2030-01-31T18:00:00Z.`,
    clearsByItself: false,
    fix: hasGracePeriod
      ? forcing(node, 'The fix sets a correct one, once it has listed who loses what.')
      : {
          effect: 'The fix removes it, and mortise force sets a correct one.',
          run: [command`kubectl annotate ${kind} ${name} ${`${key}-`}`],
        },
  };
}

function instanceFinding(facts: Facts): Finding | undefined {
  const { instance, target, node, owner } = facts;
  const { id } = target.instance;
  const subject = `instance/${id}`;
  if (instance.state === 'unreadable') return awsFinding(instance.failure, subject);
  if (instance.state === 'not-found') {
    const ending = owner.mortiseTerminates
      ? 'The Node is released once that answer has lasted five minutes'
      : 'If it is gone, Karpenter removes the Node';
    return {
      kind: 'InstanceNotFound',
      subject,
      message: node.ready
        ? `EC2 does not know instance ${id}, yet its Node is Ready. Check that Mortise uses the node's AWS account.`
        : `EC2 does not know instance ${id}. ${ending}.`,
      sinceMs: node.progress.missingSinceMs,
      clearsByItself: !node.ready,
    };
  }
  // The cluster's tag is what allows a termination, so it is required before the drain, unless the instance is to be kept.
  return instance.inCluster || isOnlyDrained(facts) ? undefined : notInClusterFinding(id, target.cluster);
}

export function notInClusterFinding(id: string, cluster: string): Finding {
  const tag = clusterTag(cluster);
  return {
    kind: 'InstanceNotInCluster',
    subject: `instance/${id}`,
    message: `Instance ${id} has no ${tag} tag, nor an eks:cluster-name or eks:eks-cluster-name tag that names ${cluster}. Check the worker's --cluster-name first.`,
    clearsByItself: false,
    fix: {
      effect: "The fix declares the instance this cluster's, and Mortise then drains and terminates it.",
      run: [command`aws ec2 create-tags --resources ${id} --tags ${`Key=${tag},Value=owned`}`],
      undo: [command`aws ec2 delete-tags --resources ${id} --tags ${`Key=${tag}`}`],
    },
  };
}
