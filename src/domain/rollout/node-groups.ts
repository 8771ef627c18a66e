// What keeps a rollout from starting on EKS managed node groups.
import type { Finding } from '../blockers/blocker.js';
import { describeWorkload } from '../judge/workload.js';
import { type Node, type Pod, workloadKeyOf } from '../kubernetes/objects.js';
import { isRecreated } from '../kubernetes/pod-health.js';
import { matchesAnyTerm } from '../kubernetes/scheduling.js';
import { type Labels, matches } from '../primitives/label-selectors.js';
import { listed, oneLine, sample, shell } from '../primitives/text.js';
import type { Group } from '../replacement/group.js';
import { NODE_GROUP_LABEL, type NodeGroup } from '../replacement/node-group.js';
import { refusal } from '../replacement/replacement.js';

export interface ManagedGroup extends NodeGroup {
  group: Group;
}

const MAX_NAMED = 5;

const named = (items: readonly string[]): string => oneLine(listed(sample(items, MAX_NAMED)), 500);

export function managedGroupRefusal({ name, nodeGroup = '' }: Group): Finding {
  return refusal(
    `asg/${name}`,
    `Auto Scaling group ${oneLine(name)} belongs to EKS managed node group ${oneLine(nodeGroup)}. To move its nodes to another, run: ${shell`mortise rollout start ${`nodegroup/${nodeGroup}`} --into NEW`}`,
  );
}

export function statusRefusal({ name, status, issues }: NodeGroup): Finding | undefined {
  if (status === 'ACTIVE' && issues.length === 0) return undefined;
  const state = status === 'ACTIVE' ? 'unhealthy' : status.toLowerCase().replaceAll('_', ' ');
  const advice = issues.length > 0 ? `EKS reports ${named(issues)}` : 'Wait until EKS calls it active.';
  return refusal(`nodegroup/${name}`, `Node group ${oneLine(name)} is ${state}. ${advice}`);
}

/**
 * A label such as `color=blue` is meant to differ between the two groups. Its value has to be whole segments of the
 * name, anywhere in it, since Terraform adds a suffix.
 */
function namesItsGroup({ name, labels }: NodeGroup, key: string): boolean {
  const value = labels[key];
  const delimited = (text: string): string => `-${text.replaceAll('_', '-')}-`;
  return value ? delimited(name).includes(delimited(value)) : false;
}

/** The new group has to offer all that the old one does, or its pods would be stranded, or lose their traffic. */
export function siblingRefusals(old: ManagedGroup, fresh: ManagedGroup): Finding[] {
  const lacking = (of: (one: ManagedGroup) => string[]): string[] =>
    of(old).filter((item) => !of(fresh).includes(item));
  const isShared = (key: string): boolean => !namesItsGroup(old, key) || !namesItsGroup(fresh, key);
  const lacks = {
    zones: lacking(({ group }) => group.zones),
    labels: lacking(({ labels }) =>
      Object.entries(labels).flatMap((pair) => (isShared(pair[0]) ? pair.join('=') : [])),
    ),
    taints: lacking(({ taints }) => taints),
    'target groups': lacking(({ group }) => group.loadBalancers),
  };
  return Object.entries(lacks).flatMap(([what, items]) =>
    items.length > 0
      ? refusal(
          `nodegroup/${fresh.name}`,
          `Node group ${oneLine(fresh.name)} lacks these ${what} of ${oneLine(old.name)}: ${named(items)}.`,
        )
      : [],
  );
}

/** `pods` have their `scheduling`. Each is tried against its own node, as that would be labelled in the new group. */
export function selectorRefusal(
  old: NodeGroup,
  fresh: NodeGroup,
  nodes: readonly Node[],
  pods: readonly Pod[],
): Finding | undefined {
  const relabelled = ({ labels }: Node): Labels => ({
    ...Object.fromEntries(Object.entries(labels).filter(([key]) => !(key in old.labels))),
    ...fresh.labels,
    [NODE_GROUP_LABEL]: fresh.name,
  });
  const byName = new Map(
    nodes.map((node) => [node.name, { before: node, after: { ...node, labels: relabelled(node) } }]),
  );
  const isTied = ({ nodeName = '', scheduling }: Pod): boolean => {
    const { before, after } = byName.get(nodeName) ?? {};
    const fits = (node: Node): boolean =>
      matches(scheduling?.nodeSelector ?? [], node.labels) &&
      (!scheduling?.nodeTerms || matchesAnyTerm(scheduling.nodeTerms, node));
    return before !== undefined && after !== undefined && fits(before) && !fits(after);
  };
  const keys = new Set(
    pods.filter((pod) => isRecreated(pod) && isTied(pod)).map((pod) => workloadKeyOf(pod) ?? ''),
  );
  if (keys.size === 0) return undefined;
  return refusal(
    `nodegroup/${old.name}`,
    `These select node group ${oneLine(old.name)}, and could not run in ${oneLine(fresh.name)}: ${named([...keys].map(describeWorkload))}. Select a label that both groups have.`,
  );
}

// https://kubernetes.io/releases/version-skew-policy/#kubelet
export function skewWarning(
  { name, kubernetesVersion = '' }: NodeGroup,
  serverMinor: number,
): string | undefined {
  return Number(kubernetesVersion.split('.')[1]) > serverMinor
    ? `The kubelet of node group ${oneLine(name)} is ${oneLine(kubernetesVersion)}, which is newer than the API server's 1.${serverMinor}. Kubernetes does not support that, so upgrade the control plane first.`
    : undefined;
}
