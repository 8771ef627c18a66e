import {
  AutoScalingClient,
  CompleteLifecycleActionCommand,
  DescribeLifecycleHooksCommand,
  paginateDescribeAutoScalingInstances,
  RecordLifecycleActionHeartbeatCommand,
  TerminateInstanceInAutoScalingGroupCommand,
} from '@aws-sdk/client-auto-scaling';
import DataLoader from 'dataloader';
import type { Membership } from '../../domain/aws/instance.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { AwsError, callerFor, configOf, counted, type Ec2 } from './call.js';
import { Pacer } from './pacer.js';

const MAX_IDS = 50;

interface HookRef {
  name: string;
  group: string;
}

/** Auto Scaling groups and their lifecycle hooks. A hook is addressed by instance, so no token is kept. */
export class Groups {
  readonly client: AutoScalingClient;
  /** AWS counts all Auto Scaling calls of an account and region against one limit, so every client shares this. */
  readonly call = callerFor('autoscaling', 15);
  private readonly memberships = new DataLoader((ids: readonly string[]) => this.describe(ids), {
    cache: false,
    maxBatchSize: MAX_IDS,
    batchScheduleFn: new Pacer(5, 2).schedule,
  });

  constructor(ec2: Ec2) {
    this.client = counted('autoscaling', new AutoScalingClient(configOf(ec2)));
  }

  membershipOf(instanceId: string): Promise<Membership | undefined> {
    return this.memberships.load(instanceId);
  }

  /** The group launches a replacement. Returns false if `isStillWanted` said no when the call's turn came. */
  terminate(InstanceId: string, isStillWanted: () => boolean): Promise<boolean> {
    const command = new TerminateInstanceInAutoScalingGroupCommand({
      InstanceId,
      ShouldDecrementDesiredCapacity: false,
    });
    return this.call('TerminateInstanceInAutoScalingGroup', async () => {
      if (!isStillWanted()) return false;
      await this.client.send(command);
      return true;
    });
  }

  async heartbeatTimeoutMs({ name, group }: HookRef): Promise<number | undefined> {
    const command = new DescribeLifecycleHooksCommand({
      AutoScalingGroupName: group,
      LifecycleHookNames: [name],
    });
    const { LifecycleHooks } = await this.call.urgently('DescribeLifecycleHooks', () =>
      this.client.send(command),
    );
    const seconds = LifecycleHooks?.[0]?.HeartbeatTimeout;
    return seconds ? seconds * SECOND_MS : undefined;
  }

  /** A hook's calls go first, so that a mass termination cannot make it time out. Returns false if it no longer waits. */
  heartbeat(hook: HookRef, instanceId: string): Promise<boolean> {
    const command = new RecordLifecycleActionHeartbeatCommand(actionOf(hook, instanceId));
    return wasActive(this.call.urgently('RecordLifecycleActionHeartbeat', () => this.client.send(command)));
  }

  /** Returns false if the hook was not waiting for this instance. */
  complete(hook: HookRef, instanceId: string): Promise<boolean> {
    const command = new CompleteLifecycleActionCommand({
      ...actionOf(hook, instanceId),
      LifecycleActionResult: 'CONTINUE',
    });
    return wasActive(this.call.urgently('CompleteLifecycleAction', () => this.client.send(command)));
  }

  private async describe(ids: readonly string[]): Promise<(Membership | undefined)[]> {
    const pages = paginateDescribeAutoScalingInstances(
      { client: this.client, pageSize: MAX_IDS },
      { InstanceIds: [...new Set(ids)] },
    );
    const members = await this.call.list('DescribeAutoScalingInstances', pages, 'AutoScalingInstances');
    return ids.map((id) => {
      const found = members.find(({ InstanceId }) => InstanceId === id);
      return found && { group: found.AutoScalingGroupName ?? '', lifecycle: found.LifecycleState ?? '' };
    });
  }
}

function actionOf(
  { name, group }: HookRef,
  InstanceId: string,
): Record<'AutoScalingGroupName' | 'LifecycleHookName' | 'InstanceId', string> {
  return { AutoScalingGroupName: group, LifecycleHookName: name, InstanceId };
}

async function wasActive(call: Promise<unknown>): Promise<boolean> {
  try {
    await call;
    return true;
  } catch (error) {
    // Only the message tells this ValidationError from others.
    if (
      error instanceof AwsError &&
      /No (active )?Lifecycle (Action|Hook) found/i.test(error.failure.message)
    )
      return false;
    throw error;
  }
}
