import assert from 'node:assert/strict';
import { autoscalerDescribe, AUTOSCALERS_KEY, startAutoscaler } from '../support/cluster-autoscaler.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';

/** It reads its groups again only once a minute. */
const PATIENTLY = { timeoutMs: 180_000 };
const asking = (cpu) => ({
  containers: [{ name: 'main', image: 'pause', resources: { requests: { cpu } } }],
});

autoscalerDescribe('a rollout beside the real cluster-autoscaler', () => {
  const scene = useRolloutScene(['run', NO_MINIMUM]);
  let autoscaler;
  let itsWrites;

  /** Each node runs a pod that fills more than half of it, so the autoscaler finds none of them unneeded. */
  async function busyGroup() {
    const settings = {
      MinSize: 1,
      MaxSize: 6,
      TargetGroupARNs: ['arn:web'],
      AvailabilityZones: ['us-west-2a'],
    };
    const group = await scene.group(2, settings);
    await scene.app(group, 'web', asking('9'));
    await group.publish();
    itsWrites = [];
    scene.aws.witness = (call, next) => {
      if (call.accessKey === AUTOSCALERS_KEY && !call.action.includes(':Describe'))
        itsWrites.push(call.action.split(':')[1]);
      return next(call);
    };
    autoscaler = await startAutoscaler(scene.sandbox, group);
    return group;
  }

  afterEach(async function () {
    if (this.currentTest.isFailed()) console.error(autoscaler?.output().split('\n').slice(-15).join('\n'));
    await autoscaler?.kill();
    scene.aws.witness = (call, next) => next(call);
  });

  it('completes while it scales the group up and down, with every old node drained', async () => {
    const group = await busyGroup();
    await scene.record();
    const rollout = await scene.rollOut(group, { soak: '1h' });
    const canary = await scene.atStep(rollout, 'Soaking');

    // Its cache may predate the raise, in which case its first write adds nothing, and it tries again.
    const burst = scene
      .workload('Deployment', 'burst', 2, asking('9'))
      .catch(() => 'it may take over a minute');
    await until('it has scaled up', async () => (await scene.readyPods('burst')).length === 2, PATIENTLY);
    await burst;
    await scene.api.delete(`/apis/apps/v1/namespaces/${scene.namespace}/deployments/burst`);
    await until(
      'it has scaled down',
      () => group.members.length === 3 && itsWrites.includes('TerminateInstanceInAutoScalingGroup'),
      PATIENTLY,
    );
    assert.deepEqual(
      [await scene.stateOf(canary), await scene.stateOf({ instanceId: canary.newInstanceId })],
      ['running', 'running'],
    );

    await scene.editRollout(rollout, { soak: '0s' });
    await scene.ended(rollout, 'Complete');
    await scene.assertAsFound(group, {});
    assert.deepEqual([scene.versionsOf(group), (await scene.readyPods('web')).length], [['2', '2'], 2]);
    assert.ok(itsWrites.includes('SetDesiredCapacity'));
    for (const { name } of group.old)
      assert.ok(
        scene.changes.some(
          ({ metadata }) => metadata.name === name && metadata.annotations?.['mortise.sh/drained-at'],
        ),
      );
  });

  it('evicts nothing when it withdraws a launch that has failed, and asks again', async () => {
    const group = await busyGroup();
    const { machines } = scene.aws.autoScaling;
    machines.refusal = () => 'We currently do not have sufficient m5.large capacity.';
    const pods = await scene.readyPods('web');
    const rollout = await scene.rollOut(group);

    await until('it has withdrawn the launch', () => itsWrites.includes('SetDesiredCapacity'), PATIENTLY);
    const raises = () => scene.awsCalls('autoscaling:SetDesiredCapacity').length - itsWrites.length;
    await until('Mortise has asked again', () => raises() >= 2 && group.state.settings.DesiredCapacity === 3);
    assert.deepEqual(
      (await scene.readyPods('web')).map(({ uid }) => uid),
      pods.map(({ uid }) => uid),
    );

    await scene.editRollout(rollout, { joinTimeout: '1s' });
    const { halt } = await scene.ended(rollout, 'Halted');
    assert.deepEqual(
      [halt.reason, /sufficient m5.large capacity/.test(halt.message)],
      ['NodeNotJoined', true],
    );
    await scene.assertAsFound(group, { launched: 0 });
  });
});
