import assert from 'node:assert/strict';
import { ReadyNodeCount } from '../../sandbox/ready-node-count.js';
import { isManaged } from '../../src/domain/ownership/owner.js';
import { closedWindow, useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { endedNodeByNode, holdBoots } from './waits.js';

slowDescribe('a rollout of an Auto Scaling group', () => {
  const scene = useRolloutScene(['run', NO_MINIMUM]);
  const groupWrites = () =>
    scene
      .awsCalls()
      .filter(({ action }) => /^autoscaling:(?!Describe)/.test(action))
      .map(({ action }) => action.split(':')[1]);

  it('soaks the canary alone, replaces each outdated node new before old, moves each pod once, and leaves the group as it was found', async () => {
    const group = await scene.group(3);
    await scene.app(group);
    await scene.budget('web', 'web', { maxUnavailable: 1 });
    await group.publish();
    await scene.record();
    const count = await ReadyNodeCount.follow(scene.api, scene.ending.signal);

    const rollout = await scene.rollOut(group, { soak: '1h', maxSurge: 2 });
    const canary = await scene.atStep(rollout, 'Soaking');
    const [old, fresh] = [await scene.read(canary), await scene.read({ name: canary.newInstanceId })];
    assert.deepEqual(
      [old.unschedulable, old.isScaleDownDisabled, fresh.isScaleDownDisabled],
      [true, true, true],
    );
    const { phase, underWay } = (await scene.readRollout(rollout)).status;
    assert.deepEqual([phase, underWay.length, await scene.stateOf(canary)], ['Soaking', 1, 'running']);

    await scene.editRollout(rollout, { soak: '1s' });
    const status = await endedNodeByNode(scene, rollout, 'Complete');

    assert.deepEqual([status.replaced, status.total, status.remaining], [3, 3, 0]);
    assert.deepEqual(scene.versionsOf(group), ['2', '2', '2']);
    await scene.assertAsFound(group, { launched: 3 });
    assert.equal(count.fewest, 3);
    const evicted = new Set(
      scene.changes
        .filter(
          ({ spec, metadata }) =>
            spec.nodeName && metadata.deletionTimestamp && !metadata.labels['mortise.sh/probe'],
        )
        .map(({ metadata }) => metadata.uid),
    );
    assert.equal(evicted.size, 3);
    assert.deepEqual(
      new Set(groupWrites()),
      new Set(['SuspendProcesses', 'EnterStandby', 'TerminateInstanceInAutoScalingGroup', 'ResumeProcesses']),
    );
    for (const reason of ['Planned', 'CanaryPassed', 'NodeReplaced', 'Complete'])
      await scene.event(rollout.name, reason);
    await scene.sandbox.shell(
      `kubectl wait --for=condition=Complete noderollout/${rollout.name} --timeout=60s`,
    );
  });

  it('checks the group about once for each launch, however many nodes wait to be launched', async () => {
    const group = await scene.group(8);
    await group.publish();
    await endedNodeByNode(scene, await scene.rollOut(group, { maxSurge: '100%', parallel: 8 }), 'Complete');
    const checks = scene.awsCalls('autoscaling:DescribeLifecycleHooks').length;
    assert.ok(checks <= 16, `${checks} checks for 8 launches`);
  });

  it('takes an up-to-date member if told to take all, and raises the desired capacity where leaving Standby would run a launch hook again', async () => {
    const group = await scene.group(1);
    group.state.hooks.set('boot', {
      LifecycleHookName: 'boot',
      LifecycleTransition: 'autoscaling:EC2_INSTANCE_LAUNCHING',
    });
    assert.equal((await scene.ended(await scene.rollOut(group, { all: true }), 'Complete')).replaced, 1);
    assert.deepEqual(
      [groupWrites().includes('SetDesiredCapacity'), groupWrites().includes('EnterStandby')],
      [true, false],
    );
  });

  it('takes only the outdated members, waits for no bare pod to come back, and leaves suspended what it found so', async () => {
    const group = await scene.group(1, { MaxSize: 5 });
    await scene.pod(group.old[0], 'bare');
    await group.publish();
    group.state.suspended.add('AZRebalance');
    group.state.update({ DesiredCapacity: 2 });
    await until('a new member has joined', async () => (await group.nodes()).filter(isManaged).length === 2);

    assert.equal((await scene.ended(await scene.rollOut(group), 'Complete')).replaced, 1);
    await scene.assertAsFound(group, { launched: 2, DesiredCapacity: 2, suspended: ['AZRebalance'] });
  });

  it('sees that an image given as an SSM parameter has moved, in a group with a mixed instances policy', async () => {
    const { account } = scene.sandbox;
    const parameter = `/aws/service/${scene.namespace}/image_id`;
    await account.setParameter(parameter, await account.addImage(`${scene.namespace}-a`));
    const LaunchTemplateSpecification = { LaunchTemplateName: `${scene.namespace}-group-${scene.count + 1}` };
    const MixedInstancesPolicy = {
      LaunchTemplate: { LaunchTemplateSpecification, Overrides: [{ InstanceType: 'm5.xlarge' }] },
    };
    const group = await scene.group(1, { imageId: `resolve:ssm:${parameter}`, MixedInstancesPolicy });
    assert.equal((await scene.ended(await scene.rollOut(group), 'Complete')).total, 0);

    await account.setParameter(parameter, await account.addImage(`${scene.namespace}-b`));
    assert.equal((await scene.ended(await scene.rollOut(group), 'Complete')).replaced, 1);
  });

  it('pauses after the canary, and starts no node while its window is closed', async () => {
    const group = await scene.group(2);
    await scene.app(group);
    await group.publish();
    const rollout = await scene.rollOut(group, { pauseAfterCanary: true, window: closedWindow() });

    assert.match((await scene.rolloutBlocker(rollout, 'WindowClosed')).message, /closed until/);
    assert.deepEqual([(await scene.readRollout(rollout)).status.phase, groupWrites()], ['Waiting', []]);

    await scene.editRollout(rollout, { window: null });
    const paused = await scene.rolloutWhere(
      rollout,
      ({ phase, underWay }) => phase === 'Paused' && underWay[0]?.blockers.length,
    );
    assert.deepEqual([paused.underWay.length, await scene.stateOf(paused.underWay[0])], [1, 'running']);

    await scene.paste(await scene.explained(rollout.name, 'RolloutPaused'));
    await scene.ended(rollout, 'Complete');
    await scene.assertAsFound(group, { launched: 2 });
  });

  it('goes on without a node that is held while its new one boots, and waits for it at the end', async () => {
    const group = await scene.group(2);
    await group.publish();
    const boot = holdBoots(scene);
    const rollout = await scene.rollOut(group);
    await scene.annotate(await scene.atStep(rollout, 'Joining'), { 'mortise.sh/hold': 'forensics' });
    boot();

    const { blockers } = await scene.rolloutWhere(
      rollout,
      (status) => status.replaced === 1 && status.blockers[0]?.kind === 'Held',
    );
    assert.deepEqual(scene.versionsOf(group), ['1', '2']);
    assert.match(blockers[0].message, /forensics/);

    await scene.paste(await scene.explained(rollout.name, 'Held'));
    await scene.ended(rollout, 'Complete');
  });

  it('keeps its members and its size through short pages, stale reads and a Terraform that writes the sizes back', async () => {
    const group = await scene.group(2, {
      MinSize: 0,
      TargetGroupARNs: ['arn:web'],
      AvailabilityZones: ['us-west-2a'],
    });
    await scene.app(group);
    await group.publish();
    Object.assign(scene.aws.autoScaling, { hasShortPages: true, staleMs: 500 });
    const rollout = await scene.rollOut(group, { soak: '1h' });
    await scene.atStep(rollout, 'Soaking');

    await until('the new member is protected', () => group.members.every((one) => one.ProtectedFromScaleIn));
    group.state.update({ MaxSize: 2, DesiredCapacity: 2 });
    await group.state.reconcile();
    assert.deepEqual(scene.versionsOf(group), ['1', '1', '2']);

    await scene.editRollout(rollout, { soak: '0s' });
    await scene.ended(rollout, 'Complete');
    await scene.assertAsFound(group, { launched: 2 });
  });

  it('ends no old member when an abort comes in mid-launch, and waits for the launch and its hook', async () => {
    const group = await scene.group(1, { TargetGroupARNs: ['arn:web'] });
    Object.assign(group.state, { launchMs: 3_600_000, isHeldAtLaunch: () => true });
    const rollout = await scene.rollOut(group, { all: true });
    await until(
      'the group has decided to launch',
      () => group.state.activities[0].StatusCode === 'InProgress',
    );

    await scene.editRollout(rollout, { aborted: true });
    assert.match((await scene.rolloutBlocker(rollout, 'GroupChanging')).message, /is launching a member/);
    group.state.launches[0].dueAtMs = 0;
    await until('it waits for the hook', async () => {
      const { message, clearsByItself } = await scene.rolloutBlocker(rollout, 'GroupChanging');
      return message.includes('is Pending:Wait') && clearsByItself;
    });
    group.state.isHeldAtLaunch = () => false;
    await scene.ended(rollout, 'Aborted');
    assert.deepEqual(
      group.members.map(({ InstanceId }) => InstanceId),
      [group.old[0].name],
    );
  });

  it('never shares a node with another rollout, even one created at the same moment', async () => {
    const group = await scene.group(2);
    await group.publish();
    const both = await Promise.all(
      [group, { nodeSelector: `group=${group.name}` }].map((target) =>
        scene.rollOut(target, { paused: true }),
      ),
    );

    const [first, second] = await until('one waits for the other', async () => {
      const read = await Promise.all(both.map((one) => scene.readRollout(one)));
      const sorted = [
        read.find(({ status }) => status.plannedAtMs),
        read.find(({ status }) => status.blockers[0]?.kind === 'RolloutsOverlap'),
      ];
      return sorted.every(Boolean) && sorted;
    });
    assert.deepEqual(
      (await group.nodes()).map(({ rollout }) => rollout.uid),
      [first.uid, first.uid],
    );

    await scene.editRollout(first, { paused: false });
    await scene.ended(first, 'Complete');
    await scene.editRollout(second, { paused: false });
    assert.equal((await scene.ended(second, 'Complete')).total, 0);
    await scene.assertAsFound(group, { launched: 2 });
  });

  const REFUSALS = {
    'members that have not opted in': [
      { labels: {} },
      () => undefined,
      /did not opt in.*mortise\.sh\/managed=true/,
    ],
    'an instance refresh': [
      {},
      (state) => state.refreshes.push({ Status: 'InProgress' }),
      /instance refresh/,
    ],
    'a warm pool': [{}, (state) => state.update({ WarmPoolConfiguration: { MinSize: 1 } }), /warm pool/],
    'a suspended Launch': [{}, (state) => state.suspended.add('Launch'), /Launch process suspended/],
    'an EKS managed node group': [
      { Tags: [{ Key: 'eks:nodegroup-name', Value: 'blue' }] },
      () => undefined,
      /start nodegroup\/blue --into/,
    ],
  };
  for (const [what, [options, arrange, expected]] of Object.entries(REFUSALS))
    it(`changes nothing in a group with ${what}, and says why`, async () => {
      const group = await scene.group(1, options);
      arrange(group.state);
      await group.publish();

      assert.match(
        (await scene.rolloutBlocker(await scene.rollOut(group), 'RolloutRefused')).message,
        expected,
      );
      assert.deepEqual([groupWrites(), (await group.nodes())[0].taints], [[], []]);
    });

  it('names a missing permission, and goes on once it is there', async () => {
    const group = await scene.group(1);
    await group.publish();
    const lift = scene.aws.faults.inject({ action: 'autoscaling:EnterStandby', effect: 'deny' });
    const rollout = await scene.rollOut(group);

    assert.match(
      (await scene.rolloutBlocker(rollout, 'AwsDenied')).message,
      /Allow autoscaling:EnterStandby/,
    );
    lift();
    await scene.ended(rollout, 'Complete');
    await scene.assertAsFound(group, { launched: 1 });
  });
});
