import {
  AutoScalingClient,
  CreateAutoScalingGroupCommand,
  type CreateAutoScalingGroupCommandInput,
} from '@aws-sdk/client-auto-scaling';
import { CreateLaunchTemplateCommand, CreateLaunchTemplateVersionCommand } from '@aws-sdk/client-ec2';
import { NODES } from '../src/clients/kubernetes/nodes.js';
import { clusterTag } from '../src/domain/aws/instance.js';
import type { Node } from '../src/domain/kubernetes/objects.js';
import type { Labels } from '../src/domain/primitives/label-selectors.js';
import type { SimulatedGroup, SimulatedMember } from './aws/auto-scaling/group.js';
import { NODE_LABEL_TAG } from './aws/auto-scaling/machines.js';
import { CLUSTER_NAME, REGION } from './aws/shared/environment.js';
import type { NodeFault } from './node-faults.js';
import type { Sandbox } from './sandbox.js';

interface NodeGroupOptions extends Partial<CreateAutoScalingGroupCommandInput> {
  size: number;
  labels?: Labels;
  imageId?: string;
}

/** A self-managed node group: a launch template, and an Auto Scaling group that follows its latest version. */
export class NodeGroup {
  readonly client: AutoScalingClient;
  private images = 0;

  private constructor(
    private readonly sandbox: Sandbox,
    readonly name: string,
  ) {
    this.client = new AutoScalingClient(sandbox.account.config);
  }

  /** By default its minimum, maximum and desired sizes are equal, and its nodes opt in. */
  static async create(sandbox: Sandbox, name: string, options: NodeGroupOptions): Promise<NodeGroup> {
    const { size, labels = { 'mortise.sh/managed': 'true' }, imageId, Tags = [], ...settings } = options;
    const group = new NodeGroup(sandbox, name);
    const LaunchTemplateData = {
      ImageId: imageId ?? (await group.addImage()),
      InstanceType: 'm5.large' as const,
    };
    await sandbox.account.ec2.send(
      new CreateLaunchTemplateCommand({ LaunchTemplateName: name, LaunchTemplateData }),
    );

    const ofLabels = Object.entries({ group: name, ...labels }).map(([key, Value]) => ({
      Key: NODE_LABEL_TAG + key,
      Value,
      PropagateAtLaunch: false,
    }));
    await group.client.send(
      new CreateAutoScalingGroupCommand({
        AutoScalingGroupName: name,
        LaunchTemplate: settings.MixedInstancesPolicy
          ? undefined
          : { LaunchTemplateName: name, Version: '$Latest' },
        MinSize: size,
        MaxSize: size,
        DesiredCapacity: size,
        AvailabilityZones: ['a', 'b'].map((zone) => REGION + zone),
        Tags: [
          { Key: clusterTag(CLUSTER_NAME), Value: 'owned', PropagateAtLaunch: true },
          ...ofLabels,
          ...Tags,
        ],
        ...settings,
      }),
    );
    return group;
  }

  /** Adds a version of the template with a new image, and resolves to the image's id. */
  async publish({
    crashesPodsAfter,
    fault,
  }: { crashesPodsAfter?: string; fault?: NodeFault } = {}): Promise<string> {
    const ImageId = await this.addImage();
    if (crashesPodsAfter) this.sandbox.kubelet.crashingImages.set(ImageId, crashesPodsAfter);
    if (fault) this.sandbox.kubelet.faultyImages.set(ImageId, fault);
    const LaunchTemplateData = { ImageId, InstanceType: 'm5.large' as const };
    await this.sandbox.account.ec2.send(
      new CreateLaunchTemplateVersionCommand({ LaunchTemplateName: this.name, LaunchTemplateData }),
    );
    return ImageId;
  }

  /** The emulator's own record of it. */
  get state(): SimulatedGroup {
    const group = this.sandbox.aws.autoScaling.groups.get(this.name);
    if (!group) throw new Error(`Auto Scaling group ${this.name} is gone.`);
    return group;
  }

  /** Leaves out those that are terminating. */
  get members(): SimulatedMember[] {
    return this.state.members.filter(({ LifecycleState }) => LifecycleState !== 'Terminating');
  }

  async nodes(): Promise<Node[]> {
    return (
      await this.sandbox.api.list(NODES.path, NODES.parse, { query: { labelSelector: `group=${this.name}` } })
    ).items;
  }

  private addImage(): Promise<string> {
    return this.sandbox.account.addImage(`${this.name}-v${++this.images}`);
  }
}
