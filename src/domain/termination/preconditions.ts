// What must hold before a pod is evicted or an instance is terminated.
import { awsFinding, type Finding } from '../blocker.js';
import { clusterTag } from '../instance.js';
import { CLAIM_DEADLINE, STEERING } from '../names.js';
import type { Node } from '../objects.js';
import { quoted, shell } from '../text.js';
import { setDeadlineCommand } from './deadline.js';
import type { Facts } from './facts.js';

export function unmetPreconditions(facts: Facts): Finding[] {
  const { node, claim } = facts;
  // Nothing keeps a spot instance, so waiting would only cost its pods their grace.
  const isReclaimed = node.notices.reclaimAtMs !== undefined;
  const ofPeople = [
    heldFinding(facts),
    deadlineFinding(node, 'node', STEERING.deadline),
    claim && deadlineFinding(claim, 'nodeclaim', CLAIM_DEADLINE),
  ];
  return [...(isReclaimed ? [] : ofPeople), instanceFinding(facts)].filter((found) => found !== undefined);
}

function heldFinding({ node }: Facts): Finding | undefined {
  if (node.hold === undefined) return undefined;
  return {
    kind: 'Held',
    subject: `node/${node.name}`,
    message: `The node is on hold: ${quoted(node.hold)}.`,
    clearsByItself: false,
    fix: shell`kubectl annotate node ${node.name} ${`${STEERING.hold}-`}`,
  };
}

function deadlineFinding(
  { name, deadline }: Pick<Node, 'name' | 'deadline'>,
  kind: string,
  key: string,
): Finding | undefined {
  if (!deadline || deadline.atMs !== undefined) return undefined;
  return {
    kind: 'MalformedAnnotation',
    subject: `${kind}/${name}`,
    message: `${key} is ${quoted(deadline.text)}, which is not an RFC 3339 time such as 2030-01-31T18:00:00Z. Correct it or remove it.`,
    clearsByItself: false,
    fix: setDeadlineCommand({ name }, kind, key),
  };
}

function instanceFinding({ instance, target, node, karpenterFinishes }: Facts): Finding | undefined {
  const { id } = target.instance;
  const subject = `instance/${id}`;
  if (instance.state === 'unreadable') return awsFinding(instance.failure, subject);
  if (instance.state === 'not-found') {
    const ending = karpenterFinishes
      ? 'If it is gone, Karpenter removes the Node'
      : 'The Node is released once that answer has lasted five minutes';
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
  return instance.inCluster ? undefined : notInClusterFinding(id, target.cluster);
}

export function notInClusterFinding(id: string, cluster: string): Finding {
  const tag = clusterTag(cluster);
  return {
    kind: 'InstanceNotInCluster',
    subject: `instance/${id}`,
    message: `Instance ${id} has no ${tag} tag, nor an eks:cluster-name or eks:eks-cluster-name tag that names ${cluster}. Check --cluster-name, or tag the instance if it is this cluster's.`,
    clearsByItself: false,
    fix: shell`aws ec2 create-tags --resources ${id} --tags ${`Key=${tag},Value=owned`}`,
  };
}
