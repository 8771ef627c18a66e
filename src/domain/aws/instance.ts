import { MINUTE_MS } from '../primitives/time.js';

export const INSTANCE_STATES = [
  'pending',
  'running',
  'stopping',
  'stopped',
  'shutting-down',
  'terminated',
] as const;
export type InstanceState = (typeof INSTANCE_STATES)[number];

export interface InstanceRef {
  id: string;
  /** Empty where the providerID has none. */
  zone: string;
}

export const AWS_FAILURE_KINDS = ['denied', 'protected', 'throttled', 'unavailable', 'rejected'] as const;

/** Stop protection forbids termination too. An Auto Scaling group ignores both. */
export const INSTANCE_PROTECTIONS = ['disableApiTermination', 'disableApiStop'] as const;
export type InstanceProtection = (typeof INSTANCE_PROTECTIONS)[number];

export interface AwsFailure {
  kind: (typeof AWS_FAILURE_KINDS)[number];
  /** As IAM spells it: `ec2:TerminateInstances`. */
  action: string;
  code: string;
  message: string;
}

export type Instance =
  | {
      state: InstanceState;
      inCluster: boolean;
      /** EC2's code for why it is going. */
      stateReason?: string;
      /** The instance's Auto Scaling group. */
      group?: string;
    }
  | { state: 'not-found' }
  | { state: 'unreadable'; failure: AwsFailure };

export function parseProviderId(providerId = ''): InstanceRef | undefined {
  const [, zone = '', id] = /^aws:\/\/\/?(?:([a-z0-9-]*)\/)?(i-[0-9a-f]{8,17})$/.exec(providerId) ?? [];
  return id === undefined ? undefined : { id, zone };
}

/** All that EC2 tells of an instance that Mortise has a use for. */
export interface InstanceDetails extends InstanceRef {
  state: InstanceState;
  type: string;
  imageId: string;
  vpcId?: string;
  subnetId?: string;
  groupIds: string[];
  launchedAtMs: number;
  tags: ReadonlyMap<string, string>;
}

/** EC2 is eventually consistent, and AWS advises waiting this long before believing that an id does not exist. */
// https://docs.aws.amazon.com/ec2/latest/devguide/eventual-consistency.html
export const NOT_FOUND_PERSISTS_MS = 5 * MINUTE_MS;

/** After AWS accepts a request to terminate, "running" is taken for a stale read for this long. */
export const STALE_READ_MS = 2 * MINUTE_MS;

export function providerIdOf({ id, zone }: InstanceRef): string {
  return `aws:///${zone}/${id}`;
}

export function clusterTag(clusterName: string): string {
  return `kubernetes.io/cluster/${clusterName}`;
}

export function isStopped({ state }: Instance): boolean {
  return state === 'stopping' || state === 'stopped';
}

/** No instance comes back from these states. */
export function isDying({ state }: Pick<Instance, 'state'>): boolean {
  return state === 'shutting-down' || state === 'terminated';
}

export function wasReclaimed(instance: Instance | undefined): boolean {
  return (
    instance !== undefined &&
    'stateReason' in instance &&
    instance.stateReason?.startsWith('Server.Spot') === true
  );
}

/** An instance as its Auto Scaling group lists it. */
export interface Membership {
  group: string;
  /** Such as `InService` or `Terminating:Wait`. */
  lifecycle: string;
}

/** Which of the account's target groups still have the instance. */
export type Targets =
  | { state: 'left' }
  | { state: 'registered'; groups: { name: string; health: string }[] }
  | { state: 'searching'; read: number; total: number }
  | { state: 'unreadable'; failure: AwsFailure };

/** An instance that has been launched and is not yet a Ready Node. */
export interface JoiningInstance {
  id: string;
  group?: string;
  launchedAtMs: number;
}
