// One Auto Scaling group: its sizes, its members, and what it does by itself to keep the two in step.
import { randomUUID } from 'node:crypto';
import { messageOf } from '../../../src/domain/primitives/errors.js';
import { SECOND_MS } from '../../../src/domain/primitives/time.js';
import type { HookSettings, LifecycleHooks } from './hooks.js';

/** How long a member is `Pending` or `EnteringStandby`. */
const TRANSITION_MS = 300;

export interface Template {
  LaunchTemplateId?: string;
  LaunchTemplateName?: string;
  Version?: string;
}

/** These keep the API's names, since they are read from requests and written into replies as they are. */
export interface GroupSettings {
  AutoScalingGroupName: string;
  MinSize: number;
  MaxSize: number;
  DesiredCapacity: number;
  AvailabilityZones: string[];
  Tags: { Key: string; Value: string; PropagateAtLaunch: boolean }[];
  LaunchConfigurationName?: string;
  LaunchTemplate?: Template;
  MixedInstancesPolicy?: {
    LaunchTemplate: {
      LaunchTemplateSpecification: Template;
      Overrides?: {
        InstanceType?: string;
        InstanceRequirements?: object;
        WeightedCapacity?: string;
        LaunchTemplateSpecification?: Template;
      }[];
    };
  };
  TargetGroupARNs?: string[];
  LoadBalancerNames?: string[];
}

export interface LaunchedMember {
  InstanceId: string;
  InstanceType: string;
  AvailabilityZone: string;
  /** With the number of the version that it was launched from. */
  LaunchTemplate?: Template;
  LaunchConfigurationName?: string;
}

export type SimulatedMember = LaunchedMember & { LifecycleState: string; ProtectedFromScaleIn: boolean };

interface Activity {
  ActivityId: string;
  AutoScalingGroupName: string;
  Description: string;
  StatusCode: string;
  StatusMessage?: string;
  StartTime: string;
}

/** What a group needs of EC2. */
export interface Machines {
  /** It rejects with the reason why the launch failed. */
  launch: (settings: GroupSettings, zone: string) => Promise<LaunchedMember>;
  terminate: (instanceId: string) => Promise<void>;
  stateOf: (instanceId: string) => 'up' | 'going' | 'gone';
}

/** An error of the Auto Scaling API. */
export class Refused extends Error {
  constructor(
    message: string,
    readonly code = 'ValidationError',
  ) {
    super(message);
  }
}

export class SimulatedGroup {
  members: SimulatedMember[] = [];
  readonly suspended = new Set<string>();
  readonly hooks = new Map<string, HookSettings>();
  /** Newest first. */
  readonly activities: Activity[] = [];
  readonly refreshes: { InstanceRefreshId: string; Status: string }[] = [];
  /** How long a launch takes before its instance is listed, or it fails. It goes ahead even if it is no longer wanted. */
  launchMs = 0;
  /** While this says so, a launch hook holds a new member in `Pending:Wait`. */
  isHeldAtLaunch: (member: SimulatedMember) => boolean = () => false;
  private launches: { zones: string[]; dueAtMs: number; activity: Activity }[] = [];
  private retryAtMs = 0;

  constructor(
    public settings: GroupSettings,
    private readonly machines: Machines,
    private readonly lifecycleHooks: LifecycleHooks,
  ) {}

  /** As in AWS, a new limit drags the desired capacity along, unless that is given too. */
  update(changes: Partial<GroupSettings>): void {
    const settings = { ...this.settings, ...changes };
    const { MinSize, MaxSize } = settings;
    const DesiredCapacity =
      changes.DesiredCapacity ?? Math.min(Math.max(settings.DesiredCapacity, MinSize), MaxSize);
    if (MinSize > MaxSize)
      throw new Refused(`Max bound, ${MaxSize}, must be greater than or equal to min bound, ${MinSize}`);
    if (DesiredCapacity < MinSize || DesiredCapacity > MaxSize)
      throw new Refused(
        `Desired capacity:${DesiredCapacity} must be between the specified min size:${MinSize} and max size:${MaxSize}`,
      );
    this.settings = { ...settings, DesiredCapacity };
  }

  enterStandby(ids: readonly string[], { decrements }: { decrements: boolean }): void {
    const members = ids.map((id) => this.memberIn(id, 'InService'));
    if (decrements) this.resizeBy(-members.length);
    for (const member of members) this.pass(member, 'EnteringStandby', 'Standby');
  }

  exitStandby(ids: readonly string[]): void {
    const members = ids.map((id) => this.memberIn(id, 'Standby'));
    this.resizeBy(members.length);
    for (const member of members) this.pass(member, 'Pending', 'InService');
  }

  protect(ids: readonly string[], isProtected: boolean): void {
    const members = ids.map((id) => this.memberIn(id, 'InService', 'EnteringStandby', 'Standby'));
    for (const member of members) member.ProtectedFromScaleIn = isProtected;
  }

  async terminate(member: SimulatedMember, { decrements }: { decrements: boolean }): Promise<void> {
    const { InstanceId, LifecycleState } = member;
    const isRetained = this.lifecycleHooks.retained.delete(InstanceId);
    if (!isRetained && LifecycleState !== 'InService' && LifecycleState !== 'Standby')
      throw new Refused(
        'A scaling activity is in progress and blocks this action.',
        'ScalingActivityInProgress',
      );
    if (decrements) this.resizeBy(-1);
    await this.end(member, isRetained ? [] : [...this.hooks.values()]);
  }

  /** One round of the health check, scaling and rebalancing. */
  async reconcile(): Promise<void> {
    const { machines, suspended } = this;
    // The health of a member in Standby is not checked, so a dead one stays listed.
    for (const member of this.active)
      if (machines.stateOf(member.InstanceId) !== 'up' && !suspended.has('ReplaceUnhealthy'))
        member.LifecycleState = 'Terminating';
    this.members = this.members.filter(
      ({ LifecycleState, InstanceId }) =>
        LifecycleState !== 'Terminating' || machines.stateOf(InstanceId) !== 'gone',
    );

    for (const member of this.members)
      if (member.LifecycleState === 'Pending:Wait' && !this.isHeldAtLaunch(member))
        member.LifecycleState = 'InService';

    const mayLaunch = !suspended.has('Launch') && Date.now() >= this.retryAtMs;
    while (mayLaunch && this.active.length + this.launches.length < this.settings.DesiredCapacity)
      this.decideOnLaunch(this.zonesBySize());
    for (const launch of this.launches.filter(({ dueAtMs }) => Date.now() >= dueAtMs))
      await this.launch(launch);
    while (this.active.length > this.settings.DesiredCapacity && !suspended.has('Terminate'))
      if (!(await this.scaleIn())) break;

    const sizes = this.zonesBySize().map((zone) => this.sizeOf(zone));
    const isUneven = (sizes.at(-1) ?? 0) - (sizes[0] ?? 0) > 1;
    const isAtRest = this.active.length === this.settings.DesiredCapacity && this.launches.length === 0;
    // It launches first, and a later round then scales in.
    if (isUneven && isAtRest && mayLaunch && !suspended.has('AZRebalance') && !suspended.has('Terminate'))
      this.decideOnLaunch(this.zonesBySize().slice(0, 1));
  }

  private get active(): SimulatedMember[] {
    return this.members.filter(({ LifecycleState }) => /^(InService|Pending)/.test(LifecycleState));
  }

  private sizeOf(zone: string): number {
    const zones = [
      ...this.active.map(({ AvailabilityZone }) => AvailabilityZone),
      ...this.launches.map((one) => one.zones[0]),
    ];
    return zones.filter((other) => other === zone).length;
  }

  /** AWS documents no tie-break, so a tie goes against a zone that has a member in Standby, and then to the first zone. */
  private zonesBySize(): string[] {
    const hasStandby = (zone: string): number =>
      Number(
        this.members.some(
          (member) => member.AvailabilityZone === zone && member.LifecycleState.endsWith('Standby'),
        ),
      );
    return this.settings.AvailabilityZones.toSorted(
      (a, b) => this.sizeOf(a) - this.sizeOf(b) || hasStandby(a) - hasStandby(b),
    );
  }

  private decideOnLaunch(zones: string[]): void {
    const activity = this.note('Launching a new EC2 instance', 'InProgress');
    this.launches.push({ zones, dueAtMs: Date.now() + this.launchMs, activity });
  }

  /** It launches where it has the fewest members, or elsewhere if that fails. */
  private async launch(launch: (typeof this.launches)[number]): Promise<void> {
    this.launches = this.launches.filter((other) => other !== launch);
    for (const [index, zone] of launch.zones.entries()) {
      const activity =
        index === 0 ? launch.activity : this.note('Launching a new EC2 instance', 'InProgress');
      try {
        const launched = await this.machines.launch(this.settings, zone);
        const member = { ...launched, LifecycleState: '', ProtectedFromScaleIn: false };
        this.members.push(member);
        this.pass(member, 'Pending', this.isHeldAtLaunch(member) ? 'Pending:Wait' : 'InService');
        Object.assign(activity, {
          Description: `${activity.Description}: ${member.InstanceId}`,
          StatusCode: 'Successful',
        });
        return;
      } catch (error) {
        Object.assign(activity, { StatusCode: 'Failed', StatusMessage: messageOf(error) });
      }
    }
    this.retryAtMs = Date.now() + SECOND_MS;
  }

  /** The default termination policy takes the fullest zone, and there the oldest member that is not protected. */
  private async scaleIn(): Promise<boolean> {
    const [victim] = this.active
      .filter(
        ({ LifecycleState, ProtectedFromScaleIn }) => LifecycleState === 'InService' && !ProtectedFromScaleIn,
      )
      .sort((a, b) => this.sizeOf(b.AvailabilityZone) - this.sizeOf(a.AvailabilityZone));
    if (victim) await this.end(victim, [...this.hooks.values()]);
    return victim !== undefined;
  }

  private async end(member: SimulatedMember, hooks: HookSettings[]): Promise<void> {
    const { InstanceId } = member;
    member.LifecycleState = 'Terminating';
    this.note(`Terminating EC2 instance: ${InstanceId}`, 'Successful');
    const ending = this.lifecycleHooks
      .run(this.settings.AutoScalingGroupName, hooks, InstanceId)
      .then(() => this.machines.terminate(InstanceId));
    if (hooks.length === 0) await ending;
    else ending.catch(() => 'the sandbox has stopped');
  }

  private pass(member: SimulatedMember, through: string, to: string): void {
    member.LifecycleState = through;
    setTimeout(() => {
      if (member.LifecycleState === through) member.LifecycleState = to;
    }, TRANSITION_MS).unref();
  }

  private memberIn(id: string, ...states: string[]): SimulatedMember {
    const member = this.members.find(({ InstanceId }) => InstanceId === id);
    if (!member)
      throw new Refused(
        `The instance ${id} is not part of Auto Scaling group ${this.settings.AutoScalingGroupName}.`,
      );
    if (!states.includes(member.LifecycleState))
      throw new Refused(`The instance ${id} is not in ${states.join(' or ')}.`);
    return member;
  }

  private resizeBy(count: number): void {
    this.update({ DesiredCapacity: this.settings.DesiredCapacity + count });
  }

  private note(Description: string, StatusCode: string): Activity {
    const { AutoScalingGroupName } = this.settings;
    const StartTime = new Date().toISOString();
    const activity = { ActivityId: randomUUID(), AutoScalingGroupName, Description, StatusCode, StartTime };
    this.activities.unshift(activity);
    this.activities.splice(100);
    return activity;
  }
}
