import assert from 'node:assert/strict';
import {
  AutoScalingClient,
  CreateAutoScalingGroupCommand,
  CreateLaunchConfigurationCommand,
  DescribeAutoScalingGroupsCommand,
  PutLifecycleHookCommand,
  TerminateInstanceInAutoScalingGroupCommand,
} from '@aws-sdk/client-auto-scaling';
import {
  CreateQueueCommand,
  GetQueueAttributesCommand,
  SendMessageCommand,
  SQSClient,
} from '@aws-sdk/client-sqs';
import { NODE_LABEL_TAG } from '../../sandbox/aws/auto-scaling/machines.js';
import { nodeManifest } from '../../sandbox/manifests.js';
import { FINALIZER } from '../../src/domain/names/names.js';
import { until } from './scene.js';

export const HOOK = 'drain';

export function awsEvent(source, type, detail, atMs = Date.now()) {
  return { version: '0', source, 'detail-type': type, time: new Date(atMs).toISOString(), detail };
}

export const spotWarning = ({ instanceId }, atMs?) =>
  awsEvent(
    'aws.ec2',
    'EC2 Spot Instance Interruption Warning',
    { 'instance-id': instanceId, 'instance-action': 'terminate' },
    atMs,
  );

export const stateChange = ({ instanceId }, state) =>
  awsEvent('aws.ec2', 'EC2 Instance State-change Notification', { 'instance-id': instanceId, state });

export const rebalance = ({ instanceId }) =>
  awsEvent('aws.ec2', 'EC2 Instance Rebalance Recommendation', { 'instance-id': instanceId });

export const healthEvent = (code, machines, fields = {}) =>
  awsEvent('aws.health', 'AWS Health Event', {
    service: 'EC2',
    eventTypeCategory: 'scheduledChange',
    eventTypeCode: code,
    eventArn: `arn:aws:health:us-west-2::event/EC2/${code}/1`,
    startTime: 'Sat, 05 Jun 2030 15:10:09 GMT',
    affectedEntities: machines.map(({ instanceId }) => ({ entityValue: instanceId })),
    ...fields,
  });

export const hookDetail = ({ group, hook, instanceId }) => ({
  LifecycleActionToken: 'token',
  AutoScalingGroupName: group,
  LifecycleHookName: hook,
  EC2InstanceId: instanceId,
  LifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING',
});

export const hookEvent = (action) =>
  awsEvent('aws.autoscaling', 'EC2 Instance-terminate Lifecycle Action', hookDetail(action));

/** An interruption queue. */
export class TestQueue {
  private constructor(
    private readonly sqs,
    readonly name,
    readonly url,
  ) {}

  static async create(sandbox, QueueName) {
    const sqs = new SQSClient({ ...sandbox.account.config, useQueueUrlAsEndpoint: false });
    return new TestQueue(sqs, QueueName, (await sqs.send(new CreateQueueCommand({ QueueName }))).QueueUrl);
  }

  async send(...bodies) {
    for (const body of bodies) {
      const MessageBody = typeof body === 'string' ? body : JSON.stringify(body);
      await this.sqs.send(new SendMessageCommand({ QueueUrl: this.url, MessageBody }));
    }
  }

  async length() {
    const { Attributes } = await this.sqs.send(
      new GetQueueAttributesCommand({ QueueUrl: this.url, AttributeNames: ['All'] }),
    );
    return (
      Number(Attributes.ApproximateNumberOfMessages) +
      Number(Attributes.ApproximateNumberOfMessagesNotVisible)
    );
  }

  /** Sends them, and resolves once the queue is empty. */
  async settle(...bodies) {
    await this.send(...bodies);
    await until('the queue is empty', async () => (await this.length()) === 0, { everyMs: 200 });
  }
}

/** An Auto Scaling group. Its members and their replacements join as Nodes that opt in, unless `joins` is false. */
export async function addGroup(scene, size, { hooks = [], timeoutSeconds = 30, joins = true } = {}) {
  const client = new AutoScalingClient(scene.sandbox.account.config);
  const name = scene.namespace;
  const group = { AutoScalingGroupName: name };
  await client.send(
    new CreateLaunchConfigurationCommand({
      LaunchConfigurationName: name,
      ImageId: 'ami-12345678',
      InstanceType: 'm5.large',
    }),
  );
  await client.send(
    new CreateAutoScalingGroupCommand({
      ...group,
      LaunchConfigurationName: name,
      MinSize: 0,
      MaxSize: size,
      DesiredCapacity: size,
      AvailabilityZones: ['us-west-2a'],
      Tags: [
        { Key: 'kubernetes.io/cluster/sandbox', Value: 'owned', PropagateAtLaunch: true },
        ...(joins
          ? [{ Key: `${NODE_LABEL_TAG}mortise.sh/managed`, Value: 'true', PropagateAtLaunch: false }]
          : []),
      ],
    }),
  );
  for (const LifecycleHookName of hooks) {
    const LifecycleTransition = 'autoscaling:EC2_INSTANCE_TERMINATING';
    await client.send(
      new PutLifecycleHookCommand({
        ...group,
        LifecycleHookName,
        LifecycleTransition,
        HeartbeatTimeout: timeoutSeconds,
      }),
    );
  }
  const describe = async () =>
    (await client.send(new DescribeAutoScalingGroupsCommand({ AutoScalingGroupNames: [name] })))
      .AutoScalingGroups[0];
  const { Instances } = await describe();
  assert.equal(Instances.length, size);
  return {
    name,
    client,
    describe,
    members: await Promise.all(
      Instances.map(({ InstanceId }) => (joins ? joined(scene, InstanceId) : { instanceId: InstanceId })),
    ),
    scaleIn: ({ instanceId }) =>
      client.send(
        new TerminateInstanceInAutoScalingGroupCommand({
          InstanceId: instanceId,
          ShouldDecrementDesiredCapacity: true,
        }),
      ),
  };
}

export function nodeFor(instanceId) {
  return nodeManifest(instanceId, `aws:///us-west-2a/${instanceId}`, { 'mortise.sh/managed': 'true' });
}

function joined(scene, instanceId) {
  return scene.waitUntil(`${instanceId} is claimed`, async () => {
    const { name, uid, finalizers } = await scene.read({ name: instanceId });
    return finalizers.includes(FINALIZER) && { name, uid, instanceId };
  });
}
