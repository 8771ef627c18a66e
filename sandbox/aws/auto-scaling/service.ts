// The Auto Scaling API, in place of moto's, which checks no state or size and forgets what a member was launched from.
import { randomUUID } from 'node:crypto';
import pLimit from 'p-limit';
import { every } from '../../../src/clients/retry.js';
import { errorReply, type Layer } from '../shared/call.js';
import { type GroupSettings, Refused, SimulatedGroup, type SimulatedMember } from './group.js';
import type { HookSettings, LifecycleHooks } from './hooks.js';
import type { GroupMachines, LaunchConfiguration } from './machines.js';
import { inputOf, replyOf } from './protocol.js';

const RECONCILE_MS = 200;

/** The fields of all the requests that are served. */
type Input = GroupSettings &
  HookSettings &
  LaunchConfiguration &
  Partial<
    Record<'AutoScalingGroupNames' | 'InstanceIds' | 'LifecycleHookNames' | 'ScalingProcesses', string[]>
  > & {
    InstanceId: string;
    ShouldDecrementDesiredCapacity: boolean;
    VPCZoneIdentifier?: string;
    ProtectedFromScaleIn: boolean;
    MaxRecords?: number;
    NextToken?: string;
  };

const PROCESSES = [
  'Launch',
  'Terminate',
  'HealthCheck',
  'ReplaceUnhealthy',
  'AZRebalance',
  'InstanceRefresh',
];

export class AutoScaling {
  readonly groups = new Map<string, SimulatedGroup>();
  /** The first page of every list is then empty, and each later one has a single item. */
  hasShortPages = false;
  /** For this long after a write, its group is described as it was before. */
  staleMs = 0;
  private stale: { groups: GroupSettings[]; untilMs: number } | undefined;
  private readonly oneAtATime = pLimit(1);

  constructor(
    readonly machines: GroupMachines,
    private readonly hooks: LifecycleHooks,
  ) {}

  run(signal: AbortSignal): Promise<void> {
    const reconcile = async (): Promise<void> => {
      await Promise.allSettled([...this.groups.values()].map((group) => group.reconcile()));
    };
    return every(RECONCILE_MS, () => this.oneAtATime(reconcile), signal);
  }

  reset(): Promise<void> {
    return this.oneAtATime(() => {
      this.groups.clear();
      Object.assign(this, { hasShortPages: false, staleMs: 0, stale: undefined });
      this.machines.refusal = () => undefined;
    });
  }

  readonly layer: Layer = async (call, next) => {
    const [service, operation = ''] = call.action.split(':');
    if (service !== 'autoscaling') return next(call);
    try {
      return replyOf(
        operation,
        await this.oneAtATime(
          () => this.read(operation, inputOf(call) as Input) ?? this.write(operation, inputOf(call) as Input),
        ),
      );
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      return errorReply(call, 400, error.code, error.message);
    }
  };

  private read(operation: string, input: Input): object | undefined {
    const { AutoScalingGroupName, AutoScalingGroupNames, InstanceIds, LifecycleHookNames } = input;
    const all = [...this.groups.values()];
    switch (operation) {
      case 'DescribeAutoScalingGroups': {
        const groups =
          this.stale && Date.now() < this.stale.untilMs ? this.stale.groups : this.describeGroups();
        const isAsked = (group: GroupSettings): boolean =>
          AutoScalingGroupNames?.includes(group.AutoScalingGroupName) ?? true;
        return this.pageOf('AutoScalingGroups', groups.filter(isAsked), input);
      }
      case 'DescribeAutoScalingInstances': {
        const members = all.flatMap((group) => this.membersOf(group));
        return this.pageOf(
          'AutoScalingInstances',
          members.filter(({ InstanceId }) => InstanceIds?.includes(InstanceId) ?? true),
          input,
        );
      }
      case 'DescribeLaunchConfigurations':
        return { LaunchConfigurations: [...this.machines.configurations.values()] };
      case 'DescribeLifecycleHooks':
        return {
          LifecycleHooks: [...this.groupOf(input).hooks.values()].filter(
            (hook) => LifecycleHookNames?.includes(hook.LifecycleHookName) ?? true,
          ),
        };
      case 'DescribeScalingActivities': {
        const groups = AutoScalingGroupName ? [this.groupOf(input)] : all;
        return this.pageOf(
          'Activities',
          groups.flatMap(({ activities }) => activities),
          input,
        );
      }
      case 'DescribeInstanceRefreshes':
        return this.pageOf('InstanceRefreshes', this.groupOf(input).refreshes, input);
      default:
        return undefined;
    }
  }

  private describeGroups(): GroupSettings[] {
    return [...this.groups.values()].map((group) => ({
      ...group.settings,
      Instances: this.membersOf(group),
      SuspendedProcesses: [...group.suspended].map((ProcessName) => ({ ProcessName })),
    }));
  }

  private pageOf(list: string, items: readonly object[], { NextToken, MaxRecords = 50 }: Input): object {
    const first = Number(NextToken ?? 0);
    const end = first + (this.hasShortPages ? Number(NextToken !== undefined) : MaxRecords);
    return { [list]: items.slice(first, end), NextToken: end < items.length ? String(end) : undefined };
  }

  private async write(operation: string, input: Input): Promise<object | undefined> {
    const { InstanceId, InstanceIds = [], LifecycleHookName, ScalingProcesses = PROCESSES } = input;
    const decrements = input.ShouldDecrementDesiredCapacity;
    const group = (): SimulatedGroup => this.groupOf(input);
    const answerHook = (isHeartbeat: boolean): void => {
      if (!this.hooks.answer(InstanceId, LifecycleHookName, { isHeartbeat }))
        throw new Refused(`No active Lifecycle Action found with instance ID ${InstanceId}`);
    };

    const writes: Partial<Record<string, () => unknown>> = {
      CreateLaunchConfiguration: () => this.machines.configurations.set(input.LaunchConfigurationName, input),
      CreateAutoScalingGroup: () => this.create(input),
      UpdateAutoScalingGroup: async () => group().update(await this.settingsIn(input, group().settings)),
      DeleteAutoScalingGroup: () => this.delete(group()),
      SetDesiredCapacity: () => group().update({ DesiredCapacity: input.DesiredCapacity }),
      AttachLoadBalancerTargetGroups: () =>
        group().update({
          TargetGroupARNs: [...(group().settings.TargetGroupARNs ?? []), ...(input.TargetGroupARNs ?? [])],
        }),
      EnterStandby: () => group().enterStandby(InstanceIds, { decrements }),
      ExitStandby: () => group().exitStandby(InstanceIds),
      TerminateInstanceInAutoScalingGroup: () => this.terminate(InstanceId, decrements),
      SetInstanceProtection: () => group().protect(InstanceIds, input.ProtectedFromScaleIn),
      SuspendProcesses: () => ScalingProcesses.forEach((name) => group().suspended.add(name)),
      ResumeProcesses: () => ScalingProcesses.forEach((name) => group().suspended.delete(name)),
      PutLifecycleHook: () =>
        group().hooks.set(LifecycleHookName, { ...{ HeartbeatTimeout: 3600 }, ...input }),
      RecordLifecycleActionHeartbeat: () => answerHook(true),
      CompleteLifecycleAction: () => answerHook(false),
      // A refresh replaces nothing here. It only shows as being in progress, until it is cancelled.
      StartInstanceRefresh: () =>
        group().refreshes.unshift({ InstanceRefreshId: randomUUID(), Status: 'InProgress' }),
      CancelInstanceRefresh: () => group().refreshes.forEach((refresh) => (refresh.Status = 'Cancelled')),
    };
    const perform = writes[operation];
    if (!perform) throw new Refused(`The sandbox does not serve ${operation}.`, 'InvalidAction');
    if (this.staleMs > 0 && Date.now() >= (this.stale?.untilMs ?? 0))
      this.stale = { groups: this.describeGroups(), untilMs: Date.now() + this.staleMs };
    await perform();
    if (operation === 'TerminateInstanceInAutoScalingGroup')
      return { Activity: { Description: `Terminating EC2 instance: ${InstanceId}` } };
    return operation.endsWith('InstanceRefresh') ? group().refreshes[0] : undefined;
  }

  private groupOf({ AutoScalingGroupName }: Input): SimulatedGroup {
    const group = this.groups.get(AutoScalingGroupName);
    if (!group) throw new Refused('AutoScalingGroup name not found');
    return group;
  }

  private membersOf({ members, settings: { AutoScalingGroupName } }: SimulatedGroup): SimulatedMember[] {
    return members.map((member) => ({
      ...member,
      AutoScalingGroupName,
      HealthStatus: 'Healthy',
      LifecycleState: this.hooks.stateOf(member.InstanceId) ?? member.LifecycleState,
    }));
  }

  /** Its first members are in service when the request returns, which spares each test a wait. */
  async create(input: Omit<GroupSettings, 'AvailabilityZones'> & Partial<Input>): Promise<void> {
    if (this.groups.has(input.AutoScalingGroupName))
      throw new Refused('AutoScalingGroup by this name already exists', 'AlreadyExists');
    const defaults = { DesiredCapacity: input.MinSize, Tags: [], AvailabilityZones: [] };
    const group = new SimulatedGroup({ ...defaults, ...input }, this.machines, this.hooks);
    group.update(await this.settingsIn(input));
    await group.reconcile();
    for (const member of group.members) member.LifecycleState = 'InService';
    this.groups.set(input.AutoScalingGroupName, group);
  }

  private async delete({ members, settings }: SimulatedGroup): Promise<void> {
    this.groups.delete(settings.AutoScalingGroupName);
    for (const { InstanceId } of members) await this.machines.terminate(InstanceId);
  }

  /** A group launches from one of three sources, so a request that names one erases the other two. */
  private async settingsIn(input: Partial<Input>, before?: GroupSettings): Promise<Partial<GroupSettings>> {
    const { LaunchTemplate, MixedInstancesPolicy, LaunchConfigurationName, VPCZoneIdentifier } = input;
    const settings = {
      ...input,
      ...(VPCZoneIdentifier && { AvailabilityZones: await this.machines.zonesOf(VPCZoneIdentifier) }),
    };
    if (!(LaunchTemplate ?? MixedInstancesPolicy ?? LaunchConfigurationName)) return settings;

    const mixed =
      MixedInstancesPolicy &&
      structuredClone({
        ...before?.MixedInstancesPolicy?.LaunchTemplate,
        ...MixedInstancesPolicy.LaunchTemplate,
      });
    for (const holder of mixed ? [mixed, ...(mixed.Overrides ?? [])] : [])
      holder.LaunchTemplateSpecification &&= await this.machines.completed(
        holder.LaunchTemplateSpecification,
      );
    return {
      ...settings,
      LaunchConfigurationName,
      LaunchTemplate: LaunchTemplate && (await this.machines.completed(LaunchTemplate)),
      MixedInstancesPolicy: mixed && { LaunchTemplate: mixed },
    };
  }

  private async terminate(instanceId: string, decrements: boolean): Promise<void> {
    for (const group of this.groups.values()) {
      const member = group.members.find(({ InstanceId }) => InstanceId === instanceId);
      if (member) return group.terminate(member, { decrements });
    }
    throw new Refused(`Instance Id not found - No managed instance found for instance ID: ${instanceId}`);
  }
}
