import { EventEmitter } from 'node:events';
import {
  type _InstanceType,
  DescribeLaunchTemplateVersionsCommand,
  DescribeSubnetsCommand,
  type LaunchTemplateVersion,
  RunInstancesCommand,
  TerminateInstancesCommand,
} from '@aws-sdk/client-ec2';
import { GetParameterCommand } from '@aws-sdk/client-ssm';
import { LABELS } from '../../../src/domain/kubernetes/well-known-labels.js';
import { TAGS } from '../../../src/domain/names/names.js';
import type { Account } from '../shared/account.js';
import type { Boot } from '../shared/fleets.js';
import type { InstanceStates } from '../shared/instance-states.js';
import { type GroupSettings, type LaunchedMember, type Machines, Refused, type Template } from './group.js';

/** cluster-autoscaler's way of saying, in a group's tags, which labels its kubelets register with. */
export const NODE_LABEL_TAG = 'k8s.io/cluster-autoscaler/node-template/label/';

export interface LaunchConfiguration {
  LaunchConfigurationName: string;
  ImageId?: string;
  InstanceType?: string;
}

type Source = Pick<LaunchedMember, 'LaunchTemplate' | 'LaunchConfigurationName'> &
  Omit<LaunchConfiguration, 'LaunchConfigurationName'>;

/** Runs a group's instances on moto's EC2. One boots only if its group's tags give Node labels. */
export class GroupMachines extends EventEmitter<{ boot: [Boot] }> implements Machines {
  readonly configurations = new Map<string, LaunchConfiguration>();
  /** Why a launch in this zone fails, if it does. */
  refusal: (zone: string) => string | undefined = () => undefined;

  constructor(
    private readonly account: Pick<Account, 'ec2' | 'ssm'>,
    private readonly instances: InstanceStates,
  ) {
    super();
  }

  async launch(settings: GroupSettings, zone: string): Promise<LaunchedMember> {
    const refusal = this.refusal(zone);
    if (refusal) throw new Error(refusal);

    const { ImageId = '', InstanceType = 'm5.large', ...source } = await this.sourceOf(settings);
    const tags = settings.Tags.filter(({ PropagateAtLaunch }) => PropagateAtLaunch).map(({ Key, Value }) => ({
      Key,
      Value,
    }));
    const { Instances: [{ InstanceId = '' } = {}] = [] } = await this.account.ec2.send(
      new RunInstancesCommand({
        ImageId,
        InstanceType: InstanceType as _InstanceType,
        MinCount: 1,
        MaxCount: 1,
        Placement: { AvailabilityZone: zone },
        TagSpecifications: [
          {
            ResourceType: 'instance',
            Tags: [...tags, { Key: TAGS.group, Value: settings.AutoScalingGroupName }],
          },
        ],
      }),
    );

    const labels = settings.Tags.flatMap(({ Key, Value }) =>
      Key.startsWith(NODE_LABEL_TAG) ? [[Key.slice(NODE_LABEL_TAG.length), Value] as const] : [],
    );
    if (labels.length > 0)
      this.emit('boot', {
        instanceId: InstanceId,
        zone,
        imageId: ImageId,
        labels: { [LABELS.zone]: zone, ...Object.fromEntries(labels) },
      });
    return { ...source, InstanceId, InstanceType, AvailabilityZone: zone };
  }

  async terminate(instanceId: string): Promise<void> {
    await this.account.ec2.send(new TerminateInstancesCommand({ InstanceIds: [instanceId] }));
  }

  stateOf(instanceId: string): 'up' | 'going' | 'gone' {
    if (this.instances.isTerminated(instanceId)) return 'gone';
    return this.instances.isShuttingDown(instanceId) ? 'going' : 'up';
  }

  /** A group lists its template by both id and name, whichever it was given. */
  async completed(template: Template): Promise<Template> {
    const { LaunchTemplateId, LaunchTemplateName } = await this.versionOf(template);
    return { ...template, LaunchTemplateId, LaunchTemplateName };
  }

  private async versionOf({
    LaunchTemplateId,
    LaunchTemplateName,
    Version = '$Default',
  }: Template): Promise<LaunchTemplateVersion> {
    const which = LaunchTemplateId ? { LaunchTemplateId } : { LaunchTemplateName };
    const command = new DescribeLaunchTemplateVersionsCommand({ ...which, Versions: [Version] });
    const [found] =
      (await this.account.ec2.send(command).catch(() => undefined))?.LaunchTemplateVersions ?? [];
    if (!found)
      throw new Refused(
        'You must use a valid fully-formed launch template. The template or its version does not exist.',
      );
    return found;
  }

  /** Of several instance types it takes the first. */
  private async sourceOf({
    LaunchConfigurationName = '',
    LaunchTemplate,
    MixedInstancesPolicy,
  }: GroupSettings): Promise<Source> {
    const { LaunchTemplateSpecification: mixed, Overrides: [override] = [] } =
      MixedInstancesPolicy?.LaunchTemplate ?? {};
    const template = LaunchTemplate ?? override?.LaunchTemplateSpecification ?? mixed;
    if (!template) return this.configurations.get(LaunchConfigurationName) ?? {};

    const {
      LaunchTemplateId,
      LaunchTemplateName,
      VersionNumber,
      LaunchTemplateData: { ImageId, InstanceType } = {},
    } = await this.versionOf(template);
    const Name = /^resolve:ssm:(.+)/.exec(ImageId ?? '')?.[1];
    return {
      LaunchTemplate: { LaunchTemplateId, LaunchTemplateName, Version: String(VersionNumber) },
      ImageId: Name
        ? (await this.account.ssm.send(new GetParameterCommand({ Name }))).Parameter?.Value
        : ImageId,
      InstanceType: override?.InstanceType ?? InstanceType,
    };
  }

  async zonesOf(subnets: string): Promise<string[]> {
    const { Subnets = [] } = await this.account.ec2.send(
      new DescribeSubnetsCommand({ SubnetIds: subnets.split(',') }),
    );
    return [...new Set(Subnets.map(({ AvailabilityZone = '' }) => AvailabilityZone))];
  }
}
