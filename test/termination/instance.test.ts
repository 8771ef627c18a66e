import assert from 'node:assert/strict';
import {
  CreateTagsCommand,
  ModifyInstanceAttributeCommand,
  TerminateInstancesCommand,
} from '@aws-sdk/client-ec2';
import { nodeManifest, podSpec } from '../../sandbox/manifests.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';

const TERMINATE = 'ec2:TerminateInstances';
const minutesAgo = (minutes) => new Date(Date.now() - minutes * 60_000).toISOString();

describe('ending the instance', () => {
  const scene = useScene(['run', NO_MINIMUM, '--resync-interval=1h']);

  const send = (command) => scene.sandbox.account.ec2.send(command);
  const protect = ({ instanceId }, Value) =>
    send(new ModifyInstanceAttributeCommand({ InstanceId: instanceId, DisableApiTermination: { Value } }));
  const terminateByHand = ({ instanceId }) =>
    send(new TerminateInstancesCommand({ InstanceIds: [instanceId] }));
  const deny = (action, ...nodes) =>
    scene.aws.faults.inject({
      action,
      effect: 'deny',
      when: ({ instanceIds }) => nodes.some(({ instanceId }) => instanceIds.includes(instanceId)),
    });

  it('names a denied terminate, polls without history, and finishes once allowed or done by others @e2e', async () => {
    const [allowed, external, clean] = await scene.nodes(3);
    const allow = deny(TERMINATE, allowed);
    deny(TERMINATE, external);
    await scene.delete(allowed, external, clean);
    await scene.terminated(clean);

    await scene.blockedBy(allowed, 'AwsDenied');
    assert.match(
      (await scene.read(allowed)).condition.message,
      RegExp(`${TERMINATE} on instance/${allowed.instanceId} \\(UnauthorizedOperation`),
    );
    const atAttempt = (attempt) =>
      until(`attempt ${attempt}`, async () => {
        const description = await scene.workflow(allowed).describe();
        return description.raw.pendingActivities[0].attempt >= attempt && description;
      });
    const [second, third] = [await atAttempt(2), await atAttempt(3)];
    assert.equal(third.historyLength, second.historyLength);
    assert.match(third.raw.pendingActivities[0].lastFailure.message, /UnauthorizedOperation/);
    await scene.assertSpared(allowed);

    allow();
    await terminateByHand(external);
    await Promise.all([scene.terminated(allowed), scene.terminated(external)]);
    await scene.keepHistory(scene.workflow(allowed), 'denied-then-allowed');
    await scene.keepHistory(scene.workflow(external), 'denied-then-terminated-by-hand');
  });

  it('shows trouble in a brief stage under that stage, and keeps the record of the drain before it', async () => {
    const node = await scene.node();
    await scene.pod(node, 'app');
    deny(TERMINATE, node);
    await scene.delete(node);
    await scene.blockedBy(node, 'AwsDenied');

    const { timeline, record } = await scene.status(node);
    assert.deepEqual(
      timeline.map(({ phase, blockedBy }) => `${phase} ${blockedBy?.total ?? 0}`),
      ['Cordoning 0', 'Draining 0', 'Terminating 0', 'Terminating 1'],
    );
    assert.deepEqual(record.evicted, [`${scene.namespace}/app`]);
  });

  it('names termination protection and never switches it off', async () => {
    const [node, clean] = await scene.nodes(2);
    await protect(node, true);
    await scene.delete(node, clean);
    await scene.terminated(clean);

    const { message, fix } = await scene.blockedBy(node, 'TerminationProtected');
    assert.match(message, RegExp(`${node.instanceId}.*${TERMINATE}.*OperationNotPermitted`));
    assert.equal(
      fix,
      `aws ec2 modify-instance-attribute --instance-id ${node.instanceId} --no-disable-api-termination`,
    );
    await scene.assertSpared(node);
    assert.deepEqual(scene.awsCalls('ec2:ModifyInstanceAttribute'), []);
    await protect(node, false);
    await scene.terminated(node);
  });

  it("is explained as another cluster's although its attributes may not be read", async () => {
    const node = await scene.node({ tags: { 'kubernetes.io/cluster/sandbox-2': 'owned' } });
    deny('ec2:DescribeInstanceAttribute', node);
    await scene.delete(node);
    await scene.blockedBy(node, 'InstanceNotInCluster');
    const reads = () => scene.awsCalls('ec2:DescribeInstanceAttribute', node).map(({ outcome }) => outcome);
    assert.deepEqual(reads(), []);

    const {
      items: [{ blockers }],
      missing,
    } = await scene.json(['why', node.name]);
    assert.deepEqual(
      missing.filter((source) => source.startsWith('AWS')),
      [],
    );
    assert.deepEqual(
      [blockers.map(({ kind }) => kind), reads()],
      [['InstanceNotInCluster'], ['UnauthorizedOperation', 'UnauthorizedOperation']],
    );
  });

  it("evicts nothing from an instance without this cluster's tag, and resumes once it is tagged", async () => {
    const node = await scene.node({ tags: { 'kubernetes.io/cluster/sandbox-2': 'owned' } });
    await scene.pod(node, 'app');
    await scene.delete(node);

    await scene.blockedBy(node, 'InstanceNotInCluster');
    assert.ok(await scene.isUntouched('app'));
    assert.deepEqual(scene.terminateCalls(node), []);
    await send(
      new CreateTagsCommand({
        Resources: [node.instanceId],
        Tags: [{ Key: 'eks:cluster-name', Value: 'sandbox' }],
      }),
    );
    await scene.terminated(node);
  });

  it('evicts nothing while it may not read the instance', async () => {
    const node = await scene.node();
    await scene.pod(node, 'app');
    const allow = deny('ec2:DescribeInstances', node);
    await scene.delete(node);

    assert.match((await scene.blockedBy(node, 'AwsDenied')).message, /ec2:DescribeInstances/);
    assert.ok(await scene.isUntouched('app'));
    allow();
    await scene.terminated(node);
  });

  it('goes back to the drain when a pod lands between two attempts', async () => {
    const node = await scene.node();
    const allow = deny(TERMINATE, node);
    await scene.delete(node);
    await scene.blockedBy(node, 'AwsDenied');

    const metadata = {
      name: 'late',
      namespace: scene.namespace,
      annotations: { 'karpenter.sh/do-not-disrupt': 'true' },
    };
    await scene.sandbox.create({
      apiVersion: 'v1',
      kind: 'Pod',
      metadata,
      spec: podSpec({ nodeName: node.name }),
    });
    const { fix } = await scene.blockedBy(node, 'DoNotDisrupt');
    allow();
    await scene.assertSpared(node);
    await scene.paste({ fix });
    await scene.terminated(node);
    await scene.keepHistory(scene.workflow(node), 'sent-back-to-drain');
  });

  it('asks once, though the reply is lost or reads are stale', async () => {
    const [lost, stale] = await scene.nodes(2);
    scene.aws.faults.inject({ action: TERMINATE, effect: 'lose-reply', times: 1 });
    await scene.delete(lost);
    await scene.terminated(lost);
    assert.deepEqual(
      scene.terminateCalls(lost).map(({ outcome }) => outcome),
      ['lost'],
    );

    const catchUp = scene.aws.instances.misreport(stale.instanceId, 'running');
    await scene.delete(stale);
    await scene.reaches(stale, 'AwaitingTermination');
    const reads = scene.awsCalls('ec2:DescribeInstances', stale).length;
    await until(
      'it has read twice more',
      () => scene.awsCalls('ec2:DescribeInstances', stale).length >= reads + 2,
    );
    assert.ok(await scene.read(stale));
    catchUp();
    await scene.terminated(stale);
    assert.equal(scene.terminateCalls(stale).length, 1);
  });

  it('reports a slow shutdown as waiting on EC2, and keeps the Node until it is over', async () => {
    const node = await scene.node();
    const finishShutdown = scene.aws.instances.holdShutdown(node.instanceId);
    await scene.delete(node);
    await scene.reaches(node, 'AwaitingTermination');
    const since = minutesAgo(10);
    await scene.annotate(node, { 'mortise.sh/shutdown-at': since });

    assert.equal((await scene.blockedBy(node, 'InstanceShuttingDown')).sinceMs, Date.parse(since));
    assert.match((await scene.read(node)).condition.message, /waiting on EC2 since/);
    finishShutdown();
    await scene.terminated(node);
    assert.equal(scene.terminateCalls(node).length, 1);
  });

  it('ends a blocked drain when the instance dies by other means, even if Kubernetes shows no change', async () => {
    const node = await scene.node();
    await scene.guardedPod(node, 'app');
    await scene.sandbox.kubelet.die(node.name);
    await scene.delete(node);
    await scene.blockedBy(node, 'BudgetUnsatisfiable');

    await terminateByHand(node);
    await scene.terminated(node);
    assert.deepEqual(scene.terminateCalls(node), []);
    assert.ok(await scene.isUntouched('app'));
  });

  it('believes not-found only after five minutes, and only of a Node that is not Ready', async () => {
    const [ready, dead] = await scene.nodes(2);
    for (const node of [ready, dead]) scene.aws.instances.misreport(node.instanceId, 'not-found');
    await scene.pod(dead, 'app');
    await scene.sandbox.kubelet.die(dead.name);
    await scene.delete(ready, dead);
    for (const node of [ready, dead]) await scene.blockedBy(node, 'InstanceNotFound');

    for (const node of [ready, dead])
      await scene.annotate(node, { 'mortise.sh/instance-missing-since': minutesAgo(5) });
    await until('the dead Node is released', async () => !(await scene.read(dead)));
    await scene.assertSpared(ready);
  });

  it('never takes an instance in another region for gone', async () => {
    const node = { name: `${scene.namespace}-abroad` };
    await scene.sandbox.create(
      nodeManifest(node.name, 'aws:///eu-west-1a/i-0123456789abcdef0', { 'mortise.sh/managed': 'true' }),
    );
    await until('it is claimed', async () => (await scene.read(node)).finalizers.length);
    await scene.delete(node);
    assert.match(
      (await scene.blockedBy(await scene.read(node), 'AwsRejected')).message,
      /eu-west-1a.*AWS_REGION/,
    );
  });

  // Last, since a throttle slows the worker's later calls.
  it('repeats a briefly throttled call itself, without sending the node back to look', async () => {
    const node = await scene.node();
    scene.aws.faults.inject({ action: TERMINATE, effect: 'throttle', times: 2 });
    await scene.delete(node);
    await scene.terminated(node);

    const actions = scene.awsCalls(undefined, node).map(({ action }) => action);
    const tries = actions.slice(actions.indexOf(TERMINATE), actions.lastIndexOf(TERMINATE) + 1);
    assert.deepEqual(tries, [TERMINATE, TERMINATE, TERMINATE]);
  });
});
