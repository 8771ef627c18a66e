import assert from 'node:assert/strict';
import { CompleteLifecycleActionCommand } from '@aws-sdk/client-auto-scaling';
import { ModifyInstanceAttributeCommand } from '@aws-sdk/client-ec2';
import { errorReply } from '../../sandbox/aws/shared/call.js';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { podPath } from '../../src/clients/kubernetes/pods.js';
import { addGroup, HOOK, hookDetail, hookEvent, TestQueue } from '../support/interruptions.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { scaled, slowDescribe } from '../support/size.js';

const HEARTBEAT = 'autoscaling:RecordLifecycleActionHeartbeat';
const COMPLETE = 'autoscaling:CompleteLifecycleAction';
const TERMINATE = 'autoscaling:TerminateInstanceInAutoScalingGroup';

const DRAIN_SECONDS = scaled(35, 100);

slowDescribe('Auto Scaling groups', () => {
  const scene = useScene();
  let queue;
  beforeEach(async () => (queue = await TestQueue.create(scene.sandbox, scene.namespace)));
  afterEach(() => scene.aws.hooks.removeAllListeners());

  const start = (role) =>
    scene.startMortise([role, NO_MINIMUM, `--interruption-queue=${queue.name}`, `--lifecycle-hook=${HOOK}`]);
  const timedOut = ({ instanceId }) =>
    scene.aws.hooks.timedOut.filter((action) => action.instanceId === instanceId);
  const outcomes = (action, node) => scene.awsCalls(action, node).map(({ outcome }) => outcome);

  it(`keeps a 30 s hook alive through a ${DRAIN_SECONDS} s drain and a killed worker, and completes it once the pod has gone @e2e`, async () => {
    await start('operator');
    const worker = await start('worker');
    const group = await addGroup(scene, 1, { hooks: [HOOK] });
    const [node] = group.members;
    const pod = await scene.pod(node, 'slow', {
      labels: { [POD_BEHAVIOUR.exitAfter]: '1h' },
      terminationGracePeriodSeconds: 3600,
    });
    // Once through EventBridge, once from the hook itself, and once through SNS.
    const formats = (action) => [
      hookEvent(action),
      hookDetail(action),
      { Message: JSON.stringify(hookDetail(action)) },
    ];
    scene.aws.hooks.on('action', (action) => void queue.send(...formats(action)));
    const sentAtMs = Date.now();
    await group.scaleIn(node);

    await until('it has sent two heartbeats', () => scene.awsCalls(HEARTBEAT).length >= 2, {
      timeoutMs: 180_000,
    });
    await worker.kill();
    await start('worker');
    // The kill can come between a heartbeat and the write that records the hook's timeout.
    await until('why knows the timeout', async () =>
      /its ceiling, 20.*100 heartbeat timeouts of 30s, and at most 48h/.test(
        await scene.ok('why', node.name),
      ),
    );
    const [why] = (await scene.json(['why', node.name])).items;
    const beganAtMs = why.hookCeilingMs - 100 * 30_000;
    const firstBeatAtMs = scene.awsCalls(HEARTBEAT)[0].atMs;
    assert.ok(
      sentAtMs <= beganAtMs && beganAtMs <= firstBeatAtMs,
      `the ceiling counts from ${beganAtMs}, which is not between ${sentAtMs} and ${firstBeatAtMs}`,
    );
    assert.match(await scene.details(node), /its ceiling/);

    await until(
      'the drain has outlasted the hook',
      () => Date.now() >= firstBeatAtMs + DRAIN_SECONDS * 1000,
      {
        timeoutMs: 150_000,
      },
    );
    assert.deepEqual(outcomes(COMPLETE), [], 'CONTINUE follows the exit');
    await scene.api.delete(podPath(pod), { gracePeriodSeconds: 0 });
    await scene.terminated(node);
    const [completion, ...others] = scene.awsCalls(COMPLETE);
    assert.deepEqual([completion.outcome, others, timedOut(node)], ['ok', [], []]);
    assert.ok(
      scene.awsCalls(HEARTBEAT).filter(({ atMs }) => atMs > completion.atMs).length <= 1,
      'heartbeats stop',
    );
    assert.deepEqual([outcomes(TERMINATE), scene.terminateCalls(node)], [[], []]);
    await queue.settle();
    await scene.keepHistory(scene.workflow(node), 'lifecycle-hook');
  });

  it("acts on no other hook, nor for another cluster's instance, and waits for a hook that is not its own", async () => {
    await start('run');
    const group = await addGroup(scene, 1, { hooks: [HOOK, 'backup'], timeoutSeconds: 300 });
    const [node] = group.members;
    const [stranger] = await scene.unclaimedNodes(1, {
      labels: {},
      tags: { 'kubernetes.io/cluster/other': 'owned' },
    });
    await group.scaleIn(node);
    const action = { group: group.name, hook: 'backup', instanceId: node.instanceId };
    await queue.settle(
      hookEvent(action),
      hookEvent({ ...action, hook: HOOK, instanceId: stranger.instanceId }),
    );
    assert.equal((await scene.read(node)).deletedAtMs, undefined);

    // Our own hook's message is lost, and the group is terminating the instance already.
    await scene.delete(node);
    assert.match(
      (await scene.explained(node.name, 'GroupTerminating')).message,
      /Terminating:Wait.*--lifecycle-hook/,
    );
    await scene.mortise.kill();
    await start('run');
    await group.client.send(
      new CompleteLifecycleActionCommand({
        AutoScalingGroupName: group.name,
        LifecycleHookName: 'backup',
        InstanceId: node.instanceId,
        LifecycleActionResult: 'CONTINUE',
      }),
    );
    await scene.terminated(node);
    assert.deepEqual([...new Set(scene.awsCalls(COMPLETE).map(({ hook }) => hook))], [HOOK]);
    assert.deepEqual(
      [outcomes(TERMINATE), scene.terminateCalls(node), scene.awsCalls(COMPLETE, stranger)],
      [[], [], []],
    );
  });

  it('terminates a deleted member through its group, at full capacity, past its own hook but not past protection', async () => {
    await start('run');
    const group = await addGroup(scene, 2, { hooks: [HOOK], timeoutSeconds: 3600 });
    const [node, guarded] = group.members;
    await scene.sandbox.account.ec2.send(
      new ModifyInstanceAttributeCommand({
        InstanceId: guarded.instanceId,
        DisableApiTermination: { Value: true },
      }),
    );
    scene.aws.faults.inject({ action: TERMINATE, effect: 'lose-reply', times: 1 });
    await scene.delete(node, guarded);
    await scene.terminated(node);
    assert.deepEqual([outcomes(TERMINATE, node), outcomes(COMPLETE, node)], [['lost'], ['ok']]);

    const blocker = await scene.blockedBy(guarded, 'TerminationProtected');
    assert.deepEqual(outcomes(TERMINATE, guarded), []);
    scene.aws.hooks.on('action', (action) => void queue.send(hookEvent(action)));
    await scene.paste(blocker);
    await scene.terminated(guarded);
    const { DesiredCapacity, Instances } = await group.describe();
    assert.deepEqual(
      [DesiredCapacity, Instances.length, scene.awsCalls('ec2:TerminateInstances')],
      [2, 2, []],
    );
    await scene.keepHistory(scene.workflow(node), 'group-member');
  });

  it('sends more heartbeats after one that came before the group was ready for it', async () => {
    await start('run');
    const group = await addGroup(scene, 1, { hooks: [HOOK] });
    const [node] = group.members;
    const open = await scene.guardedPod(node, 'app');
    const early = errorReply(
      { action: HEARTBEAT, headers: {} },
      400,
      'ValidationError',
      'No active Lifecycle Action found',
    );
    scene.aws.faults.inject({ action: HEARTBEAT, effect: early, times: 1 });
    scene.aws.hooks.on('action', (action) => void queue.send(hookEvent(action)));
    await group.scaleIn(node);

    await until('a heartbeat gets through', () => outcomes(HEARTBEAT).includes('ok'));
    await open();
    await scene.terminated(node);
    assert.deepEqual([outcomes(HEARTBEAT)[0], timedOut(node)], ['ValidationError', []]);
  });

  it('respects a hold, and says when its heartbeats are denied', async () => {
    await start('run');
    const group = await addGroup(scene, 1, { hooks: [HOOK], timeoutSeconds: 3600 });
    const [node] = group.members;
    await scene.annotate(node, { 'mortise.sh/hold': 'forensics' });
    await scene.delete(node);
    await scene.blockedBy(node, 'Held');
    const lift = scene.aws.faults.inject({ action: HEARTBEAT, effect: 'deny' });
    scene.aws.hooks.on('action', (action) => void queue.send(hookEvent(action)));
    await group.scaleIn(node);

    await scene.event(node.name, 'HookHeartbeatFailed');
    await until('why says so', async () =>
      RegExp(`heartbeats fail.*${HEARTBEAT}`).test(await scene.ok('why', node.name)),
    );
    lift();
    await until('a heartbeat gets through', () => outcomes(HEARTBEAT).includes('ok'));
    assert.deepEqual(outcomes(COMPLETE), []);
    await scene.annotate(node, { 'mortise.sh/hold': null });
    await scene.terminated(node);
  });
});
