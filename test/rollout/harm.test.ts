import assert from 'node:assert/strict';
import { TerminateInstancesCommand } from '@aws-sdk/client-ec2';
import { removeRollouts, useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { holdBoots } from './waits.js';

const RAISED = { TargetGroupARNs: ['arn:web'] };
const SURGES = { 'through Standby': {}, 'by raising its desired capacity': RAISED };

/** With two, an uneven group would launch by itself once the rollout has resumed AZRebalance. */
const ONE_ZONE = { AvailabilityZones: ['us-west-2a'] };

slowDescribe('a rollout that meets harm', () => {
  const scene = useRolloutScene(['run', NO_MINIMUM]);

  async function assertNoMachineLost(group) {
    assert.deepEqual(
      group.members.map(({ InstanceId }) => InstanceId).sort(),
      group.old.map(({ name }) => name).sort(),
    );
    await until('the pods are Ready', async () => (await scene.readyPods('web')).length === group.old.length);
  }

  for (const [how, options] of Object.entries(SURGES))
    describe(`in a group that surges ${how}`, () => {
      it('evicts no pod for an image whose Node never joins', async () => {
        const group = await scene.group(2, options);
        const pods = await scene.app(group);
        await group.publish();
        scene.sandbox.kubelet.bootOutcome = () => 'absent';

        const { halt } = await scene.ended(
          await scene.rollOut(group, { joinTimeout: '5s', maxSurge: 2 }),
          'Halted',
        );
        assert.equal(halt.reason, 'NodeNotJoined');
        assert.match(
          halt.message,
          /within 5s.*has not joined.*Launching a new EC2 instance.*would still launch lt-\w+ version 2.*rollout undo/,
        );
        await scene.assertAsFound(group, { launched: 1 });
        await assertNoMachineLost(group);
        for (const { name } of pods) assert.ok(await scene.isUntouched(name));
      });

      it('quotes why the group cannot launch, and calls the launch off', async () => {
        const group = await scene.group(1, options);
        await group.publish();
        scene.aws.autoScaling.machines.refusal = () =>
          'We currently do not have sufficient m5.large capacity.';

        const { halt } = await scene.ended(await scene.rollOut(group, { joinTimeout: '5s' }), 'Halted');
        assert.match(
          halt.message,
          /The last launch failed: We currently do not have sufficient m5.large capacity/,
        );
        await scene.assertAsFound(group, { launched: 0 });
      });

      const LOSSES = {
        reclaimed: ({ instanceId }) =>
          scene.sandbox.account.ec2.send(new TerminateInstancesCommand({ InstanceIds: [instanceId] })),
        deleted: (node) => scene.delete(node),
      };
      for (const [loss, lose] of Object.entries(LOSSES))
        it(`takes it for no harm that the old node is ${loss} while the new one boots`, async () => {
          const group = await scene.group(1, { ...options, ...ONE_ZONE });
          await group.publish();
          const boot = holdBoots(scene);
          const rollout = await scene.rollOut(group);
          const old = await scene.atStep(rollout, 'Joining');
          await lose(old);
          await until('the old Node is gone', async () => !(await scene.read(old)));
          boot();

          await scene.ended(rollout, 'Complete');
          assert.deepEqual(scene.versionsOf(group), ['2']);
          await scene.assertAsFound(group, {});
        });
    });

  it('loses no old machine to an image on which pods crash', async () => {
    const group = await scene.group(2);
    await scene.app(group);
    await scene.budget('web', 'web', { maxUnavailable: 1 });
    await group.publish({ crashesPodsAfter: '0s' });

    const rollout = await scene.rollOut(group, { soak: '1h', maxSurge: 2 });
    const { halt, replaced } = await scene.ended(rollout, 'Halted');
    assert.deepEqual([halt.reason, replaced], ['PodsCrashing', 0]);
    assert.match(
      halt.message,
      /Pod t\d+\/web-\S+ on i-\w+ has restarted .*CrashLoopBackOff; last state: Error, exit code 139/,
    );
    await scene.assertAsFound(group, { launched: 1 });
    await assertNoMachineLost(group);
    await scene.event(rollout.name, 'Halted');
  });

  it('puts everything back when its object is deleted in mid-drain', async () => {
    const group = await scene.group(3, RAISED);
    await scene.app(group);
    await group.publish();
    const rollout = await scene.rollOut(group, { maxSurge: 2, pauseAfterCanary: true });
    await scene.rolloutWhere(rollout, ({ phase }) => phase === 'Paused');
    await scene.budget('web', 'web', { maxUnavailable: 0 });
    await scene.editRollout(rollout, { resumedAt: 'now' });
    await scene.rolloutWhere(
      rollout,
      ({ underWay }) =>
        underWay
          .map(({ step }) => step)
          .sort()
          .join() === 'Draining,Ready',
    );
    await scene.rolloutBlocker(rollout, 'BudgetUnsatisfiable');

    await scene.sandbox.shell(`kubectl delete noderollout ${rollout.name} --timeout=180s`);
    assert.deepEqual(scene.versionsOf(group), ['1', '1', '2']);
    await scene.assertAsFound(group, { launched: 3 });
  });

  it('takes the loss of the new node during the soak for no harm, and soaks its successor', async () => {
    const group = await scene.group(1, RAISED);
    await scene.app(group);
    await group.publish();
    const rollout = await scene.rollOut(group, { soak: '1h' });
    const first = await scene.atStep(rollout, 'Soaking');

    await scene.sandbox.account.ec2.send(
      new TerminateInstancesCommand({ InstanceIds: [first.newInstanceId] }),
    );
    await scene.collectPodsOf({ name: first.newInstanceId });
    await scene.rolloutWhere(
      rollout,
      ({ underWay: [one] }) =>
        one.newInstanceId !== first.newInstanceId && one.soakEndsAtMs > first.soakEndsAtMs,
    );
    assert.equal(await scene.stateOf(first), 'running');
    await scene.editRollout(rollout, { soak: '0s' });
    await scene.ended(rollout, 'Complete');
    await scene.assertAsFound(group, { launched: 2 });
  });

  it('uncordons and unmarks the nodes of a rollout whose finalizer was taken off by hand', async () => {
    const group = await scene.group(1);
    await scene.app(group);
    await group.publish();
    await scene.atStep(await scene.rollOut(group, { soak: '1h' }), 'Soaking');

    await removeRollouts(scene);
    await until('no Node is marked', async () =>
      (await group.nodes()).every((node) => !node.rollout && !node.unschedulable && node.taints.length === 0),
    );
  });
});
