import assert from 'node:assert/strict';
import {
  DescribeAutoScalingInstancesCommand,
  TerminateInstanceInAutoScalingGroupCommand,
} from '@aws-sdk/client-auto-scaling';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { workloadManifest } from '../../sandbox/manifests.js';
import { addGroup } from '../support/interruptions.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('a retirement after one that did harm', () => {
  const scene = useScene(['run', NO_MINIMUM]);
  const retire = (...nodes) => scene.ok('retire', '--yes', ...nodes.map(({ name }) => name));
  const isCordoned = async (node) => (await scene.read(node)).unschedulable;

  it('stops at the first member of a group whose replacements never join, until force', async () => {
    const {
      members: [first, second, third],
    } = await addGroup(scene, 3);
    await scene.workload('Deployment', 'web', 4);
    scene.sandbox.kubelet.bootOutcome = () => 'absent';

    await retire(first, second, third);
    await scene.terminated(first);
    const blocker = await scene.explained(second.name, 'AwaitingRecovery');
    assert.match(
      blocker.message,
      /has 2 Ready Nodes of the 3 .*; instance i-\w+ of Auto Scaling group .* has not joined/,
    );
    assert.deepEqual(
      [await isCordoned(second), await isCordoned(third), (await scene.readyPods('web')).length],
      [false, false, 4],
    );

    assert.match(await scene.ok('force', second.name, '--in=10m', '--yes'), /has not been recovered from/);
    await scene.terminated(second);
    await scene.blockedBy(third, 'AwaitingRecovery');
    await scene.assertSpared(third);
  });

  it('takes every member of a group whose replacements join', async () => {
    const { members } = await addGroup(scene, 2);
    await scene.workload('Deployment', 'web', 2);

    await retire(...members);
    for (const member of members) await scene.terminated(member);
    await until('the workload runs', async () => (await scene.readyPods('web')).length === 2);
  });

  it('waits for the workloads of a node that has long gone, and goes on once they run', async () => {
    const first = await scene.node({ labels: { 'mortise.sh/managed': 'true', disk: 'fast' } });
    await scene.workload('Deployment', 'web', 1, { nodeSelector: { disk: 'fast' } });
    const [second, spare] = await scene.nodes(2);
    await retire(first);
    await scene.terminated(first);

    await retire(second);
    const { subject, message } = await scene.blockedBy(second, 'AwaitingRecovery');
    assert.equal(subject, `deployment/${scene.namespace}/web`);
    assert.match(message, /has 0 Ready of the 1 .* cannot be scheduled/);
    assert.equal(await isCordoned(second), false);

    await scene.patchNode(spare, { metadata: { labels: { disk: 'fast' } } });
    await scene.terminated(second);
  });

  it('waits for a StatefulSet whose pod cannot be created, but not for a node that is down itself', async () => {
    const first = await scene.node();
    await scene.workload('StatefulSet', 'db', 1);
    const [second, down] = await scene.nodes(2);
    await scene.sandbox.create({
      apiVersion: 'v1',
      kind: 'ResourceQuota',
      metadata: { name: 'none', namespace: scene.namespace },
      spec: { hard: { pods: '0' } },
    });
    await scene.sandbox.shell(`kubectl -n ${scene.namespace} wait --for=jsonpath={.status.hard} quota/none`);
    await scene.sandbox.kubelet.die(down.name);

    await retire(first, down, second);
    await scene.terminated(down);
    assert.match(
      (await scene.blockedBy(second, 'AwaitingRecovery')).message,
      /StatefulSet .*db has 0 Ready of the 1/,
    );
    await scene.sandbox.shell(`kubectl -n ${scene.namespace} delete statefulset db`);
    await scene.terminated(second);
  });

  it('does not wait for what was unhealthy before, or for what has been scaled down since', async () => {
    const {
      members: [first, second],
      client,
      name,
    } = await addGroup(scene, 2);
    const pinned = { nodeSelector: { 'kubernetes.io/hostname': first.name } };
    await scene.workload('Deployment', 'shrunk', 1, pinned);
    await scene.sandbox.create(
      workloadManifest('Deployment', 'broken', {
        namespace: scene.namespace,
        replicas: 1,
        labels: { [POD_BEHAVIOUR.unready]: '' },
        pod: pinned,
      }),
    );
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    await retire(first, second);
    await scene.blockedBy(second, 'AwaitingRecovery');

    await scene.sandbox.shell(`kubectl -n ${scene.namespace} scale deployment shrunk --replicas=0`);
    const [replacement] = (
      await client.send(new DescribeAutoScalingInstancesCommand({}))
    ).AutoScalingInstances.filter(
      ({ AutoScalingGroupName, InstanceId }) =>
        AutoScalingGroupName === name && InstanceId !== second.instanceId,
    );
    await client.send(
      new TerminateInstanceInAutoScalingGroupCommand({
        InstanceId: replacement.InstanceId,
        ShouldDecrementDesiredCapacity: true,
      }),
    );
    await scene.terminated(second);
  });

  it("goes on under an earlier release's IAM policy, which cannot read a group's size", async () => {
    scene.aws.faults.inject({ action: 'autoscaling:DescribeAutoScalingGroups', effect: 'deny' });
    const { members } = await addGroup(scene, 2);

    await retire(...members);
    for (const member of members) await scene.terminated(member);
  });
});

slowDescribe('asking for a retirement', () => {
  const scene = useScene(['run', NO_MINIMUM]);

  it('starts nothing for a value that means no, and still retires for the reason "no"', async () => {
    const [spared, retired] = await scene.nodes(2);
    await scene.annotate(spared, { 'mortise.sh/retire': 'false' });
    await scene.ok('retire', retired.name, '--yes', '--reason=no');

    await scene.terminated(retired);
    assert.equal((await scene.read(spared)).unschedulable, false);
    await scene.assertSpared(spared);
  });

  it("goes by the API server's clock when the laptop's is five minutes fast", async () => {
    const [retired, forced] = await scene.nodes(2);
    const fastClock = 'const now=Date.now;Date.now=()=>now()+300000';
    const variables = { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(fastClock)}` };

    await scene.cli(['force', forced.name, '--in=1m', '--yes'], variables);
    assert.ok((await scene.read(forced)).deadline.atMs < Date.now() + 120_000);
    await scene.cli(['retire', retired.name, '--yes'], variables);
    await scene.terminated(retired);
  });

  it("is not held up by a time that an earlier release's command took from such a clock", async () => {
    const node = await scene.node();
    await scene.annotate(node, {
      'mortise.sh/retire': '',
      'mortise.sh/retire-requested-at': new Date(Date.now() + 300_000).toISOString(),
    });
    await scene.terminated(node);
  });
});
