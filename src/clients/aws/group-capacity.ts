// What a rollout reads of an Auto Scaling group, and the requests by which it adds and removes a member.
import {
  type Activity,
  type AutoScalingClient,
  type AutoScalingGroup,
  DescribeLifecycleHooksCommand,
  EnterStandbyCommand,
  ExitStandbyCommand,
  type LaunchTemplateSpecification,
  paginateDescribeAutoScalingGroups,
  paginateDescribeInstanceRefreshes,
  paginateDescribeScalingActivities,
  ResumeProcessesCommand,
  SetDesiredCapacityCommand,
  SetInstanceProtectionCommand,
  SuspendProcessesCommand,
  TerminateInstanceInAutoScalingGroupCommand,
  UpdateAutoScalingGroupCommand,
  type UpdateAutoScalingGroupCommandInput,
} from '@aws-sdk/client-auto-scaling';
import { DescribeLaunchTemplateVersionsCommand, type EC2Client } from '@aws-sdk/client-ec2';
import { LRUCache } from 'lru-cache';
import type { GroupChange, LaunchSource } from '../../domain/api/node-rollout.js';
import { TAGS } from '../../domain/names/names.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { oneLine, quoted } from '../../domain/primitives/text.js';
import { MINUTE_MS } from '../../domain/primitives/time.js';
import { attributeKey, type Group, type Launch, type Launches } from '../../domain/replacement/group.js';
import { type Caller, callerFor, firstItems } from './call.js';
import type { Groups } from './groups.js';
import type { Images } from './selectors.js';

const REBALANCING = ['AZRebalance'];

/** A refresh in any other state may still replace instances. */
const ENDED_REFRESHES = ['Successful', 'Failed', 'Cancelled', 'RollbackFailed', 'RollbackSuccessful'];

const ENDED_ACTIVITIES = ['Successful', 'Failed', 'Cancelled'];
const RECENT_ACTIVITIES = 20;
const MAX_PROTECTED_IDS = 50;

export class GroupCapacity {
  private readonly client: AutoScalingClient;
  private readonly call: Caller;
  private readonly callEc2 = callerFor('ec2', 10);
  private readonly reads = new LRUCache<string, { beganAtMs: number; group: Promise<Group | undefined> }>({
    max: 1000,
  });

  constructor(
    { client, call }: Groups,
    private readonly ec2: EC2Client,
    private readonly images: Images,
  ) {
    this.client = client;
    this.call = call;
  }

  /** Callers share a read that began at most `maxAgeMs` ago. It is undefined if there is no such group. */
  read(name: string, maxAgeMs = 0): Promise<Group | undefined> {
    const last = this.reads.get(name);
    if (last && Date.now() < last.beganAtMs + maxAgeMs) return last.group;

    const group = this.describe(name).then((raw) => raw && groupOf(raw));
    this.reads.set(name, { beganAtMs: Date.now(), group });
    return group;
  }

  async isRefreshing(AutoScalingGroupName: string): Promise<boolean> {
    // The newest comes first, and a group runs one at a time.
    const pages = paginateDescribeInstanceRefreshes(
      { client: this.client, pageSize: 1 },
      { AutoScalingGroupName },
    );
    const newest = await this.call('DescribeInstanceRefreshes', () =>
      firstItems(pages, 'InstanceRefreshes', 1),
    );
    return newest.some(({ Status = '' }) => !ENDED_REFRESHES.includes(Status));
  }

  async hasLaunchHooks(AutoScalingGroupName: string): Promise<boolean> {
    const command = new DescribeLifecycleHooksCommand({ AutoScalingGroupName });
    const { LifecycleHooks = [] } = await this.call('DescribeLifecycleHooks', () =>
      this.client.send(command),
    );
    return LifecycleHooks.some(
      ({ LifecycleTransition }) => LifecycleTransition === 'autoscaling:EC2_INSTANCE_LAUNCHING',
    );
  }

  /** Why the group's latest launch since then has failed, if it has. */
  async launchFailure(name: string, sinceMs: number): Promise<string | undefined> {
    const [latest] = await this.recentLaunches(name);
    const hasFailed = latest?.StatusCode === 'Failed' || latest?.StatusCode === 'Cancelled';
    return hasFailed && (latest.StartTime?.getTime() ?? 0) >= sinceMs - MINUTE_MS
      ? oneLine(latest.StatusMessage ?? '')
      : undefined;
  }

  /** The scaling activity that launched the instance, if it is a recent one. */
  async launchOf(name: string, instanceId: string): Promise<string | undefined> {
    const launches = await this.recentLaunches(name);
    const found = launches.find(({ Description = '' }) => Description.endsWith(instanceId));
    const { Description = '', StatusCode = '', StatusMessage } = found ?? {};
    return found && `${quoted(Description)}: ${oneLine([StatusCode, StatusMessage ?? []].flat().join(', '))}`;
  }

  /** How many launches the group has decided on and not finished. It may not list their instances yet. */
  async launchesUnderWay(name: string): Promise<number> {
    const launches = await this.recentLaunches(name);
    return launches.filter(({ StatusCode = '' }) => !ENDED_ACTIVITIES.includes(StatusCode)).length;
  }

  async launchesOf({ source, overrides }: Pick<Group, 'source' | 'overrides'>): Promise<Launches> {
    const resolving = Object.entries(overrides).map(
      async ([type, own]) => [type, await this.resolve(own)] as const,
    );
    const [usual, resolved] = await allFinished([this.resolve(source), allFinished(resolving)]);
    return { usual, overrides: Object.fromEntries(resolved) };
  }

  /** Each of these can be sent twice with the effect of once. Returns false if `isStillWanted` said no. */
  async send(
    AutoScalingGroupName: string,
    { action, instanceId, desired }: GroupChange,
    { lowersDesired, isStillWanted }: { lowersDesired: boolean; isStillWanted: () => boolean },
  ): Promise<boolean> {
    const { client } = this;
    const member = { AutoScalingGroupName, InstanceIds: [instanceId] };
    const resize = (DesiredCapacity: number) => () =>
      client.send(new SetDesiredCapacityCommand({ AutoScalingGroupName, DesiredCapacity }));
    const requests: Record<GroupChange['action'], [operation: string, send: () => Promise<unknown>]> = {
      EnterStandby: [
        'EnterStandby',
        () => client.send(new EnterStandbyCommand({ ...member, ShouldDecrementDesiredCapacity: false })),
      ],
      ExitStandby: ['ExitStandby', () => client.send(new ExitStandbyCommand(member))],
      Raise: ['SetDesiredCapacity', resize(desired + 1)],
      Lower: ['SetDesiredCapacity', resize(desired - 1)],
      Shrink: [
        'TerminateInstanceInAutoScalingGroup',
        () =>
          client.send(
            new TerminateInstanceInAutoScalingGroupCommand({
              InstanceId: instanceId,
              ShouldDecrementDesiredCapacity: lowersDesired,
            }),
          ),
      ],
    };

    const [operation, send] = requests[action];
    return this.change(AutoScalingGroupName, operation, async () => isStillWanted() && Boolean(await send()));
  }

  async setMaxSize(AutoScalingGroupName: string, MaxSize: number): Promise<void> {
    await this.update({ AutoScalingGroupName, MaxSize });
  }

  /** Protection stops a scale-in from choosing a member. It does not stop a request to terminate that member. */
  async setProtection(
    AutoScalingGroupName: string,
    ids: readonly string[],
    ProtectedFromScaleIn: boolean,
  ): Promise<void> {
    for (let first = 0; first < ids.length; first += MAX_PROTECTED_IDS) {
      const InstanceIds = ids.slice(first, first + MAX_PROTECTED_IDS);
      const command = new SetInstanceProtectionCommand({
        AutoScalingGroupName,
        InstanceIds,
        ProtectedFromScaleIn,
      });
      await this.change(AutoScalingGroupName, 'SetInstanceProtection', () => this.client.send(command));
    }
  }

  async suspendRebalancing(AutoScalingGroupName: string): Promise<void> {
    const command = new SuspendProcessesCommand({ AutoScalingGroupName, ScalingProcesses: REBALANCING });
    await this.change(AutoScalingGroupName, 'SuspendProcesses', () => this.client.send(command));
  }

  async resumeRebalancing(AutoScalingGroupName: string): Promise<void> {
    const command = new ResumeProcessesCommand({ AutoScalingGroupName, ScalingProcesses: REBALANCING });
    await this.change(AutoScalingGroupName, 'ResumeProcesses', () => this.client.send(command));
  }

  /** Only `mortise rollout undo` calls this, with its user's credentials. The launch template itself is not edited. */
  async pointAt(
    AutoScalingGroupName: string,
    { templateId, version, configuration }: LaunchSource,
  ): Promise<void> {
    if (configuration) return this.update({ AutoScalingGroupName, LaunchConfigurationName: configuration });

    const specification = { LaunchTemplateId: templateId, Version: version };
    const mixed = (await this.describe(AutoScalingGroupName))?.MixedInstancesPolicy;
    const LaunchTemplate = { ...mixed?.LaunchTemplate, LaunchTemplateSpecification: specification };
    await this.update({
      AutoScalingGroupName,
      ...(mixed ? { MixedInstancesPolicy: { LaunchTemplate } } : { LaunchTemplate: specification }),
    });
  }

  private async update(
    input: UpdateAutoScalingGroupCommandInput & { AutoScalingGroupName: string },
  ): Promise<void> {
    await this.change(input.AutoScalingGroupName, 'UpdateAutoScalingGroup', () =>
      this.client.send(new UpdateAutoScalingGroupCommand(input)),
    );
  }

  /** No read from before a change is shared after it. */
  private change<T>(name: string, operation: string, send: () => Promise<T>): Promise<T> {
    return this.call(operation, send).finally(() => this.reads.delete(name));
  }

  private async describe(name: string): Promise<AutoScalingGroup | undefined> {
    const pages = paginateDescribeAutoScalingGroups(
      { client: this.client },
      { AutoScalingGroupNames: [name] },
    );
    return (await this.call('DescribeAutoScalingGroups', () => firstItems(pages, 'AutoScalingGroups', 1)))[0];
  }

  /** The newest comes first. An activity has no type, so its description is all that tells a launch. */
  private async recentLaunches(AutoScalingGroupName: string): Promise<Activity[]> {
    const config = { client: this.client, pageSize: RECENT_ACTIVITIES };
    const pages = paginateDescribeScalingActivities(config, { AutoScalingGroupName });
    const recent = await this.call('DescribeScalingActivities', () =>
      firstItems(pages, 'Activities', RECENT_ACTIVITIES),
    );
    return recent.filter(({ Description = '' }) => Description.startsWith('Launching'));
  }

  /** An image that is given as an SSM parameter changes while the template's version does not. */
  private async resolve(source: LaunchSource): Promise<Launch> {
    const { templateId, version = '$Default' } = source;
    if (!templateId) return source;

    const command = new DescribeLaunchTemplateVersionsCommand({
      LaunchTemplateId: templateId,
      Versions: [version],
    });
    const { LaunchTemplateVersions: [found] = [] } = await this.callEc2(
      'DescribeLaunchTemplateVersions',
      () => this.ec2.send(command),
    );
    const { ImageId: given } = found?.LaunchTemplateData ?? {};
    const parameter = /^resolve:ssm:(.+)/.exec(given ?? '')?.[1];
    const imageId = parameter && (await this.images.parameter(parameter));
    return {
      templateId,
      version: String(found?.VersionNumber ?? version),
      imageId,
      amiId: parameter ? imageId : given,
    };
  }
}

function sourceOf(template: LaunchTemplateSpecification | undefined, configuration?: string): LaunchSource {
  return template ? { templateId: template.LaunchTemplateId, version: template.Version } : { configuration };
}

function groupOf(raw: AutoScalingGroup): Group {
  const { LaunchTemplateSpecification: mixed, Overrides = [] } =
    raw.MixedInstancesPolicy?.LaunchTemplate ?? {};
  const { TargetGroupARNs = [], LoadBalancerNames = [], TrafficSources = [] } = raw;
  const sources = TrafficSources.flatMap(({ Identifier }) => Identifier ?? []);
  return {
    name: raw.AutoScalingGroupName ?? '',
    min: raw.MinSize ?? 0,
    max: raw.MaxSize ?? 0,
    desired: raw.DesiredCapacity ?? 0,
    zones: raw.AvailabilityZones ?? [],
    members: (raw.Instances ?? []).map((member) => ({
      id: member.InstanceId ?? '',
      zone: member.AvailabilityZone ?? '',
      type: member.InstanceType ?? '',
      lifecycle: member.LifecycleState ?? '',
      isProtected: member.ProtectedFromScaleIn ?? false,
      source: sourceOf(member.LaunchTemplate, member.LaunchConfigurationName),
    })),
    suspended: (raw.SuspendedProcesses ?? []).map(({ ProcessName = '' }) => ProcessName),
    loadBalancers: [...new Set([...TargetGroupARNs, ...LoadBalancerNames, ...sources])],
    isWeighted:
      (raw.DesiredCapacityType ?? 'units') !== 'units' ||
      Overrides.some(({ WeightedCapacity = '1' }) => WeightedCapacity !== '1'),
    hasWarmPool: raw.WarmPoolConfiguration !== undefined,
    nodeGroup: raw.Tags?.find(({ Key }) => Key === TAGS.nodeGroup)?.Value,
    source: sourceOf(raw.LaunchTemplate ?? mixed, raw.LaunchConfigurationName),
    overrides: Object.fromEntries(
      Overrides.flatMap(({ InstanceType, LaunchTemplateSpecification: own }, index) =>
        own ? [[InstanceType ?? attributeKey(index), sourceOf(own)]] : [],
      ),
    ),
  };
}
