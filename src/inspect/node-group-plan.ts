// Reads what a rollout's plan has to know of EKS managed node groups.
import type { AwsClients } from '../clients/aws/resources.js';
import type { KubeApi } from '../clients/kubernetes/api.js';
import { readMinorVersion } from '../clients/kubernetes/installation.js';
import type { Finding } from '../domain/blockers/blocker.js';
import type { Node, Pod } from '../domain/kubernetes/objects.js';
import { allFinished } from '../domain/primitives/all-finished.js';
import { oneLine, quoted } from '../domain/primitives/text.js';
import type { NodeGroup } from '../domain/replacement/node-group.js';
import { refusal } from '../domain/replacement/replacement.js';
import {
  type ManagedGroup,
  selectorRefusal,
  siblingRefusals,
  skewWarning,
  statusRefusal,
} from '../domain/rollout/node-groups.js';

type Aws = Pick<AwsClients, 'aws' | 'groupCapacity' | 'nodeGroups'>;

export interface NodeGroupSources {
  api: KubeApi;
  /** This is called only if the target needs AWS. */
  connectAws: () => Promise<Aws>;
  /** Every pod, with its `scheduling`. This is called only for a move between node groups. */
  readPods: () => Promise<readonly Pod[]>;
  signal?: AbortSignal;
}

/** Resolves to a refusal if the node group, or its Auto Scaling group, is not there. */
export async function readManagedGroup(
  { aws, nodeGroups, groupCapacity }: Aws,
  name: string,
): Promise<ManagedGroup | Finding> {
  const subject = `nodegroup/${name}`;
  const nodeGroup = await nodeGroups.read(name);
  if (!nodeGroup)
    return refusal(subject, `This cluster has no EKS managed node group ${quoted(name)} in ${aws.region}.`);
  const group =
    nodeGroup.autoScalingGroup === undefined
      ? undefined
      : await groupCapacity.read(nodeGroup.autoScalingGroup);
  if (group) return { ...nodeGroup, group };
  return (
    statusRefusal(nodeGroup) ?? refusal(subject, `Node group ${oneLine(name)} has no Auto Scaling group.`)
  );
}

export async function warnOfSkew({ api, signal }: NodeGroupSources, nodeGroup: NodeGroup): Promise<string[]> {
  return [skewWarning(nodeGroup, await readMinorVersion(api, signal)) ?? []].flat();
}

/** Going back must not wait for a group that the bad image has degraded, nor for a label that only the newer group has. */
export async function checkMove(
  sources: NodeGroupSources,
  { from, into, isUndo }: { from: string; into: string; isUndo: boolean },
  nodes: readonly Node[],
): Promise<{ pair?: { old: ManagedGroup; fresh: ManagedGroup }; refusals: Finding[]; warnings: string[] }> {
  const aws = await sources.connectAws();
  const [old, fresh] = await allFinished([readManagedGroup(aws, from), readManagedGroup(aws, into)]);
  if (!('group' in old) || !('group' in fresh))
    return { refusals: [old, fresh].flatMap((read) => ('group' in read ? [] : read)), warnings: [] };

  const refusals = [
    isUndo && old.status !== 'UPDATING' ? undefined : statusRefusal(old),
    statusRefusal(fresh),
    ...(isUndo ? [] : siblingRefusals(old, fresh)),
    selectorRefusal(old, fresh, nodes, await sources.readPods()),
  ];
  return {
    pair: { old, fresh },
    refusals: refusals.filter((finding) => finding !== undefined),
    warnings: await warnOfSkew(sources, fresh),
  };
}
