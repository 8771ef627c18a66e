// The cluster's EKS managed node groups.
import {
  CreateNodegroupCommand,
  DescribeNodegroupCommand,
  type EKSClient,
  type Nodegroup,
  UpdateNodegroupConfigCommand,
} from '@aws-sdk/client-eks';
import type { Group } from '../../domain/replacement/group.js';
import { EKSCTL_NAME_LABEL, type NodeGroup } from '../../domain/replacement/node-group.js';
import { callerFor, unless } from './call.js';

export class NodeGroups {
  private readonly call = callerFor('eks', 5);

  constructor(
    private readonly client: EKSClient,
    private readonly clusterName: string,
  ) {}

  /** Resolves to undefined if there is no such node group. */
  async read(name: string): Promise<NodeGroup | undefined> {
    const raw = await this.describe(name);
    return raw && nodeGroupOf(raw);
  }

  /**
   * EKS applies this a while later, and takes no request while another update runs. No desired size is sent, because
   * EKS would lower that with no regard for PodDisruptionBudgets.
   */
  async setLimits(nodegroupName: string, { min, max }: Partial<Pick<Group, 'min' | 'max'>>): Promise<void> {
    const { clusterName } = this;
    const command = new UpdateNodegroupConfigCommand({
      clusterName,
      nodegroupName,
      scalingConfig: { minSize: min, maxSize: max },
    });
    await unless(
      this.call('UpdateNodegroupConfig', () => this.client.send(command)),
      'ResourceInUseException',
    );
  }

  /**
   * Creates an empty copy. Only `mortise rollout start` calls this, with its user's credentials. With no version given,
   * EKS takes the newest release for the cluster's. A custom AMI is in a launch template, whose newest version is taken.
   */
  async createCopy(
    of: string,
    name: string,
    newestVersionOf: (templateId: string) => Promise<string | undefined>,
  ): Promise<void> {
    const old = (await this.describe(of)) ?? {};
    const { subnets, nodeRole, instanceTypes, capacityType, taints, updateConfig, nodeRepairConfig } = old;
    const { id, version } = old.launchTemplate ?? {};
    const isCustom = old.amiType === 'CUSTOM';
    const command = new CreateNodegroupCommand({
      ...{ subnets, nodeRole, instanceTypes, capacityType, taints, updateConfig, nodeRepairConfig },
      clusterName: this.clusterName,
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
    await this.call('CreateNodegroup', () => this.client.send(command));
  }

  private async describe(nodegroupName: string): Promise<Nodegroup | undefined> {
    const command = new DescribeNodegroupCommand({ clusterName: this.clusterName, nodegroupName });
    const reply = this.call('DescribeNodegroup', () => this.client.send(command));
    return (await unless(reply, 'ResourceNotFoundException'))?.nodegroup;
  }
}

/** Only AWS may write a key that starts with `aws:`. */
function renamed(pairs: Record<string, string> = {}, name: string): Record<string, string> {
  const copied = Object.entries(pairs).filter(([key]) => !key.startsWith('aws:'));
  return Object.fromEntries(copied.map(([key, value]) => [key, key === EKSCTL_NAME_LABEL ? name : value]));
}

function nodeGroupOf(raw: Nodegroup): NodeGroup {
  const isCustom = raw.amiType === 'CUSTOM';
  return {
    name: raw.nodegroupName ?? '',
    status: raw.status ?? '',
    issues: (raw.health?.issues ?? []).map(({ code = '', message = '' }) => `${code}: ${message}`),
    autoScalingGroup: raw.resources?.autoScalingGroups?.[0]?.name,
    kubernetesVersion: isCustom ? undefined : raw.version,
    release: isCustom ? undefined : raw.releaseVersion,
    labels: raw.labels ?? {},
    taints: (raw.taints ?? []).map(({ key = '', value = '', effect = '' }) => `${key}=${value}:${effect}`),
    hasRepair: raw.nodeRepairConfig?.enabled ?? false,
  };
}
