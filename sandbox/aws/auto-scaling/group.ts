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

export type SimulatedMember = LaunchedMember & { LifecycleState: string };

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
  readonly activities: object[] = [];
  readonly refreshes: { InstanceRefreshId: string; Status: string }[] = [];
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

    while (
      this.active.length < this.settings.DesiredCapacity &&
      !suspended.has('Launch') &&
      Date.now() >= this.retryAtMs
    )
      await this.launch();
    while (this.active.length > this.settings.DesiredCapacity && !suspended.has('Terminate'))
      await this.scaleIn();

    const sizes = this.zonesBySize().map((zone) => this.activeIn(zone).length);
    const isUneven = (sizes.at(-1) ?? 0) - (sizes[0] ?? 0) > 1;
    // It launches first, and the next round then scales in.
    if (
      isUneven &&
      !['AZRebalance', 'Launch', 'Terminate'].some((name) => suspended.has(name)) &&
      Date.now() >= this.retryAtMs
    )
      await this.launch(this.zonesBySize().slice(0, 1));
  }

  private get active(): SimulatedMember[] {
    return this.members.filter(
      ({ LifecycleState }) => LifecycleState === 'InService' || LifecycleState === 'Pending',
    );
  }

  private activeIn(zone: string | undefined): SimulatedMember[] {
    return this.active.filter(({ AvailabilityZone }) => AvailabilityZone === zone);
  }

  private zonesBySize(): string[] {
    return this.settings.AvailabilityZones.toSorted(
      (a, b) => this.activeIn(a).length - this.activeIn(b).length,
    );
  }

  /** It launches where it has the fewest members, or elsewhere if that fails. */
  private async launch(zones = this.zonesBySize()): Promise<void> {
    for (const zone of zones) {
      try {
        const member = { ...(await this.machines.launch(this.settings, zone)), LifecycleState: '' };
        this.members.push(member);
        this.pass(member, 'Pending', 'InService');
        this.note(`Launching a new EC2 instance: ${member.InstanceId}`);
        return;
      } catch (error) {
        this.note(`Launching a new EC2 instance.  Status Reason: ${messageOf(error)}`, messageOf(error));
      }
    }
    this.retryAtMs = Date.now() + SECOND_MS;
  }

  /** It ends the oldest member of the fullest zone, whatever runs on it. */
  private async scaleIn(): Promise<void> {
    const [oldest] = this.activeIn(this.zonesBySize().at(-1));
    if (oldest) await this.end(oldest, [...this.hooks.values()]);
  }

  private async end(member: SimulatedMember, hooks: HookSettings[]): Promise<void> {
    const { InstanceId } = member;
    member.LifecycleState = 'Terminating';
    this.note(`Terminating EC2 instance: ${InstanceId}`);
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

  private memberIn(id: string, state: string): SimulatedMember {
    const member = this.members.find(({ InstanceId }) => InstanceId === id);
    if (!member)
      throw new Refused(
        `The instance ${id} is not part of Auto Scaling group ${this.settings.AutoScalingGroupName}.`,
      );
    if (member.LifecycleState !== state) throw new Refused(`The instance ${id} is not in ${state}.`);
    return member;
  }

  private resizeBy(count: number): void {
    this.update({ DesiredCapacity: this.settings.DesiredCapacity + count });
  }

  private note(Description: string, StatusMessage?: string): void {
    const { AutoScalingGroupName } = this.settings;
    const StatusCode = StatusMessage === undefined ? 'Successful' : 'Failed';
    this.activities.unshift({
      ActivityId: randomUUID(),
      AutoScalingGroupName,
      Description,
      StatusCode,
      StatusMessage,
      StartTime: new Date().toISOString(),
    });
    this.activities.splice(100);
  }
}
