// EKS managed node groups, each over one of the emulator's Auto Scaling groups. moto's launch nothing.
import { CreateLaunchTemplateCommand, CreateLaunchTemplateVersionCommand } from '@aws-sdk/client-ec2';
import type {
  CreateNodegroupCommandInput,
  Nodegroup,
  UpdateNodegroupConfigCommandInput,
} from '@aws-sdk/client-eks';
import { clusterTag } from '../../src/domain/aws/instance.js';
import { TAGS } from '../../src/domain/names/names.js';
import { NODE_GROUP_LABEL } from '../../src/domain/replacement/node-group.js';
import { Refused, type SimulatedGroup } from './auto-scaling/group.js';
import { NODE_LABEL_TAG } from './auto-scaling/machines.js';
import type { AutoScaling } from './auto-scaling/service.js';
import type { Account } from './shared/account.js';
import { errorReply, type Layer } from './shared/call.js';
import { CLUSTER_NAME } from './shared/environment.js';

/** How long EKS takes over a change of a node group's settings. */
const UPDATE_MS = 300;
const VERSION = '1.34';

export class NodeGroups {
  readonly all = new Map<string, Nodegroup>();
  /** The image of EKS's newest release, which a new node group launches. */
  newestImage: string | undefined;
  private releases = 0;

  constructor(
    private readonly autoScaling: AutoScaling,
    private readonly account: Account,
  ) {}

  reset(): void {
    this.all.clear();
    this.newestImage = undefined;
  }

  readonly layer: Layer = async (call, next) => {
    const name = /\/node-groups\/([^/?]+)/.exec(call.path)?.[1] ?? '';
    const operations: Partial<Record<string, () => object | Promise<object>>> = {
      'eks:DescribeNodegroup': () => ({ nodegroup: this.describe(name) }),
      'eks:CreateNodegroup': () => this.create(JSON.parse(call.body) as CreateNodegroupCommandInput),
      'eks:UpdateNodegroupVersion': () => this.updateEmpty(name),
      'eks:UpdateNodegroupConfig': () =>
        this.resize(name, JSON.parse(call.body) as UpdateNodegroupConfigCommandInput),
    };
    const perform = operations[call.action];
    if (!perform) return next(call);
    try {
      return { status: 200, body: JSON.stringify(await perform()), contentType: 'application/json' };
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      return errorReply(call, 400, error.code, error.message);
    }
  };

  groupOf(name: string): SimulatedGroup {
    const group = this.autoScaling.groups.get(autoScalingNameOf(name));
    if (!group || !this.all.has(name))
      throw new Refused(`No node group found for name: ${name}.`, 'ResourceNotFoundException');
    return group;
  }

  /** Only the first step of EKS's own update is played, which points the group at a new version of its template. */
  async beginVersionUpdate(name: string): Promise<void> {
    await this.addRelease();
    await this.pointAtNewest(name);
  }

  async addRelease(): Promise<string> {
    return (this.newestImage = await this.account.addImage(`eks-node-${VERSION}-${++this.releases}`));
  }

  private get newestRelease(): string {
    return `${VERSION}.3-${this.releases}`;
  }

  private async pointAtNewest(name: string): Promise<void> {
    const LaunchTemplateData = { ImageId: this.newestImage, InstanceType: 'm5.large' as const };
    const command = new CreateLaunchTemplateVersionCommand({
      LaunchTemplateName: autoScalingNameOf(name),
      LaunchTemplateData,
    });
    const { LaunchTemplateVersion } = await this.account.ec2.send(command);
    const group = this.groupOf(name);
    Object.assign(this.all.get(name) ?? {}, { status: 'UPDATING', releaseVersion: this.newestRelease });
    group.update({
      LaunchTemplate: {
        ...group.settings.LaunchTemplate,
        Version: String(LaunchTemplateVersion?.VersionNumber),
      },
    });
  }

  private async updateEmpty(name: string): Promise<object> {
    if (this.groupOf(name).members.length > 0)
      throw new Error('The emulator updates only an empty node group.');
    const nodeGroup = this.all.get(name) ?? {};
    if (nodeGroup.releaseVersion !== this.newestRelease) {
      await this.pointAtNewest(name);
      setTimeout(() => (nodeGroup.status = 'ACTIVE'), UPDATE_MS).unref();
    }
    return { update: { status: 'InProgress', type: 'VersionUpdate' } };
  }

  private describe(name: string): Nodegroup {
    const { MinSize: minSize, MaxSize: maxSize, DesiredCapacity: desiredSize } = this.groupOf(name).settings;
    return { ...this.all.get(name), scalingConfig: { minSize, maxSize, desiredSize } };
  }

  private async create(input: CreateNodegroupCommandInput): Promise<object> {
    const {
      nodegroupName: name = '',
      scalingConfig: { minSize = 1, maxSize = 2, desiredSize = 2 } = {},
      subnets = [],
    } = input;
    if (this.all.has(name))
      throw new Refused(`NodeGroup already exists with name ${name}`, 'ResourceInUseException');
    const groupName = autoScalingNameOf(name);
    const LaunchTemplateData = {
      ImageId: this.newestImage ?? (await this.addRelease()),
      InstanceType: 'm5.large' as const,
    };
    await this.account.ec2.send(
      new CreateLaunchTemplateCommand({ LaunchTemplateName: groupName, LaunchTemplateData }),
    );

    const tags = {
      [clusterTag(CLUSTER_NAME)]: 'owned',
      [TAGS.nodeGroupCluster]: CLUSTER_NAME,
      [TAGS.nodeGroup]: name,
    };
    const labels = { ...input.labels, [NODE_GROUP_LABEL]: name };
    await this.autoScaling.create({
      AutoScalingGroupName: groupName,
      LaunchTemplate: { LaunchTemplateName: groupName, Version: '1' },
      MinSize: minSize,
      MaxSize: maxSize,
      DesiredCapacity: desiredSize,
      VPCZoneIdentifier: subnets.join(),
      Tags: [
        ...Object.entries(tags).map(([Key, Value]) => ({ Key, Value, PropagateAtLaunch: true })),
        ...Object.entries(labels).map(([key, Value]) => ({
          Key: NODE_LABEL_TAG + key,
          Value,
          PropagateAtLaunch: false,
        })),
      ],
    });
    const resources = { autoScalingGroups: [{ name: groupName }] };
    this.all.set(name, {
      version: VERSION,
      releaseVersion: this.newestRelease,
      ...input,
      resources,
      status: 'ACTIVE',
    });
    return { nodegroup: this.describe(name) };
  }

  private resize(name: string, { scalingConfig }: UpdateNodegroupConfigCommandInput): object {
    const group = this.groupOf(name);
    const nodeGroup = this.all.get(name) ?? {};
    const { status } = nodeGroup;
    if (status === 'UPDATING')
      throw new Refused(
        'Nodegroup cannot be updated as it is currently not in Active State',
        'ResourceInUseException',
      );
    const {
      minSize: MinSize = group.settings.MinSize,
      maxSize: MaxSize = group.settings.MaxSize,
      desiredSize,
    } = scalingConfig ?? {};
    const desired = desiredSize ?? group.settings.DesiredCapacity;
    if (desired < MinSize || desired > MaxSize)
      throw new Refused(`desired capacity ${desired} is outside the limits`, 'InvalidParameterException');

    nodeGroup.status = 'UPDATING';
    setTimeout(() => {
      group.update({ MinSize, MaxSize, ...(desiredSize !== undefined && { DesiredCapacity: desiredSize }) });
      nodeGroup.status = status;
    }, UPDATE_MS).unref();
    return { update: { status: 'InProgress', type: 'ConfigUpdate' } };
  }
}

function autoScalingNameOf(nodeGroup: string): string {
  return `eks-${nodeGroup}`;
}
