import assert from 'node:assert/strict';
import * as sdk from '@aws-sdk/client-auto-scaling';
import { TerminateInstancesCommand } from '@aws-sdk/client-ec2';
import { NodeGroup } from '../../sandbox/node-group.js';
import { until, useScene } from '../support/scene.js';

describe("the sandbox's Auto Scaling", () => {
  const scene = useScene();

  async function aGroup(size, options = {}) {
    const group = await NodeGroup.create(scene.sandbox, scene.namespace, { size, ...options });
    const call = (operation, input = {}) =>
      group.client.send(new sdk[`${operation}Command`]({ AutoScalingGroupName: group.name, ...input }));
    const read = async () =>
      (await call('DescribeAutoScalingGroups', { AutoScalingGroupNames: [group.name] })).AutoScalingGroups[0];
    const becomes = (expected) =>
      until(`its members are ${expected}`, async () => {
        const members = (await read()).Instances.map(
          (one) => `${one.AvailabilityZone.at(-1)}${one.LaunchTemplate.Version} ${one.LifecycleState}`,
        );
        assert.equal(members.sort().join(', '), expected);
        return true;
      });
    return { group, call, read, becomes, ids: group.members.map(({ InstanceId }) => InstanceId) };
  }

  it('replaces a member in Standby in its zone, from the latest version, and checks states and sizes', async () => {
    const { group, call, read, becomes, ids } = await aGroup(2);
    const standby = { InstanceIds: [ids[1]], ShouldDecrementDesiredCapacity: false };
    await group.publish();
    await assert.rejects(call('EnterStandby', { ...standby, ShouldDecrementDesiredCapacity: true }), {
      name: 'ValidationError',
    });
    await assert.rejects(
      call('EnterStandby', { ...standby, InstanceIds: [ids[1], 'i-00000000'] }),
      /not part of/,
    );
    await call('EnterStandby', standby);
    await assert.rejects(call('EnterStandby', standby), /not in InService/);
    await becomes('a1 InService, b1 Standby, b2 InService');

    await assert.rejects(call('ExitStandby', standby), /max size:2/);
    await assert.rejects(call('SetDesiredCapacity', { DesiredCapacity: 3 }), /max size:2/);
    await call('UpdateAutoScalingGroup', { MaxSize: 3 });
    await call('ExitStandby', standby);
    assert.equal((await read()).DesiredCapacity, 3);

    const shrink = (InstanceId) =>
      call('TerminateInstanceInAutoScalingGroup', { InstanceId, ShouldDecrementDesiredCapacity: true });
    await becomes('a1 InService, b1 InService, b2 InService');
    await shrink(ids[1]);
    await assert.rejects(shrink(ids[0]), /min size:2/);
    await becomes('a1 InService, b2 InService');
  });

  it('replaces a member that has died, unless it is in Standby', async () => {
    const { group, call, becomes, ids } = await aGroup(2);
    await group.publish();
    await call('EnterStandby', { InstanceIds: [ids[1]], ShouldDecrementDesiredCapacity: false });
    await scene.sandbox.account.ec2.send(new TerminateInstancesCommand({ InstanceIds: ids }));
    await becomes('a2 InService, b1 Standby, b2 InService');
  });

  it('launches elsewhere when a zone is sold out, says why, and rebalances once that is resumed', async () => {
    const { machines } = scene.aws.autoScaling;
    machines.refusal = (zone) => (zone.endsWith('b') ? 'Sold out.' : undefined);
    const { call, becomes } = await aGroup(2);
    await call('SuspendProcesses', { ScalingProcesses: ['AZRebalance'] });
    assert.ok(
      (await call('DescribeScalingActivities')).Activities.some(
        ({ StatusCode, StatusMessage }) => StatusCode === 'Failed' && StatusMessage === 'Sold out.',
      ),
    );
    await becomes('a1 InService, a1 InService');

    machines.refusal = () => undefined;
    await call('ResumeProcesses', { ScalingProcesses: ['AZRebalance'] });
    await becomes('a1 InService, b1 InService');
  });
});
