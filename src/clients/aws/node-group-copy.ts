// Creates an empty copy of a managed node group. The service never loads this, and its IAM policy does not grant it.
import { CreateNodegroupCommand } from '@aws-sdk/client-eks';
import { EKSCTL_NAME_LABEL } from '../../domain/replacement/node-group.js';
import { callerFor } from './call.js';
import type { AwsClients } from './resources.js';

/** With no version given, EKS takes the newest release for the cluster's. A custom AMI is in a launch template, whose newest version is taken. */
export async function copyNodeGroup(
  { aws, nodeGroups, groupCapacity }: AwsClients,
  of: string,
  name: string,
): Promise<void> {
  const old = (await nodeGroups.describe(of)) ?? {};
  const { subnets, nodeRole, instanceTypes, capacityType, taints, updateConfig, nodeRepairConfig } = old;
  const { id, version } = old.launchTemplate ?? {};
  const isCustom = old.amiType === 'CUSTOM';
  async function newestVersionOf(templateId: string): Promise<string | undefined> {
    const launches = await groupCapacity.launchesOf({
      source: { templateId, version: '$Latest' },
      overrides: {},
    });
    return launches.usual.version;
  }

  const command = new CreateNodegroupCommand({
    clusterName: nodeGroups.clusterName,
    ...{
      subnets,
      nodeRole,
      instanceTypes,
      capacityType,
      taints,
      updateConfig,
      nodeRepairConfig,
    },
    nodegroupName: name,
    scalingConfig: { minSize: 0, desiredSize: 0, maxSize: old.scalingConfig?.maxSize },
    labels: renamed(old.labels, name),
    tags: renamed(old.tags, name),
    amiType: isCustom ? undefined : old.amiType,
    // EKS refuses a disk size or remote access beside a launch template, and a template's name beside its id.
    ...(id
      ? { launchTemplate: { id, version: isCustom ? await newestVersionOf(id) : version } }
      : { diskSize: old.diskSize, remoteAccess: old.remoteAccess }),
  });
  await callerFor('eks', 5)('CreateNodegroup', () => aws.eks.send(command));
}

/** Only AWS may write a key that starts with `aws:`. */
function renamed(pairs: Record<string, string> = {}, name: string): Record<string, string> {
  const copied = Object.entries(pairs).filter(([key]) => !key.startsWith('aws:'));
  return Object.fromEntries(copied.map(([key, value]) => [key, key === EKSCTL_NAME_LABEL ? name : value]));
}
