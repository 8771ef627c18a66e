// The cluster's EKS managed node groups.
import {
  DescribeNodegroupCommand,
  type EKSClient,
  type Nodegroup,
  UpdateNodegroupConfigCommand,
  UpdateNodegroupVersionCommand,
} from '@aws-sdk/client-eks';
import type { Group } from '../../domain/replacement/group.js';
import type { NodeGroup } from '../../domain/replacement/node-group.js';
import { callerFor, unless } from './call.js';

export class NodeGroups {
  private readonly call = callerFor('eks', 5);

  constructor(
    private readonly client: EKSClient,
    readonly clusterName: string,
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

  /** Only ever call this for an empty node group. Without a version, EKS would move it to the control plane's. */
  async updateToLatest(nodegroupName: string, version: string | undefined): Promise<void> {
    const command = new UpdateNodegroupVersionCommand({
      clusterName: this.clusterName,
      nodegroupName,
      version,
    });
    await unless(
      this.call('UpdateNodegroupVersion', () => this.client.send(command)),
      'ResourceInUseException',
    );
  }

  async describe(nodegroupName: string): Promise<Nodegroup | undefined> {
    const command = new DescribeNodegroupCommand({ clusterName: this.clusterName, nodegroupName });
    const reply = this.call('DescribeNodegroup', () => this.client.send(command));
    return (await unless(reply, 'ResourceNotFoundException'))?.nodegroup;
  }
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
