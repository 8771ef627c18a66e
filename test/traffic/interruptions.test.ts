import assert from 'node:assert/strict';
import {
  RunInstancesCommand,
  StartInstancesCommand,
  StopInstancesCommand,
  TerminateInstancesCommand,
} from '@aws-sdk/client-ec2';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { tagList } from '../../src/clients/aws/call.js';
import { OWN_QUIETLY, useClaimScene } from '../support/claim-scene.js';
import {
  healthEvent,
  hookEvent,
  nodeFor,
  rebalance,
  spotWarning,
  stateChange,
  TestQueue,
} from '../support/interruptions.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const DEADLINE = 'mortise.sh/deadline';
const RETIREMENT = 'AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED';

slowDescribe('the interruption queue', () => {
  const scene = useClaimScene();
  let queue;
  beforeEach(async () => (queue = await TestQueue.create(scene.sandbox, scene.namespace)));

  const start = (role, args = [], variables = {}) =>
    scene.startMortise([role, NO_MINIMUM, ...args], { INTERRUPTION_QUEUE: queue.name, ...variables });
  const ec2 = (Command, { instanceId }) => scene.account.ec2.send(new Command({ InstanceIds: [instanceId] }));

  async function assertIdle(...nodes) {
    for (const node of nodes) {
      const { deletedAtMs, retire, unschedulable, notices } = await scene.read(node);
      assert.deepEqual(
        [deletedAtMs, retire, unschedulable, notices],
        [undefined, undefined, false, {}],
        node.name,
      );
    }
  }

  it('gives a pod behind a PDB its grace before the reclaim, in one workflow, across a killed worker @e2e', async () => {
    await start('operator');
    const worker = await start('worker');
    const [node, forced] = await scene.nodes(2);
    await scene.guardedPod(node, 'app', {
      labels: { [POD_BEHAVIOUR.exitAfter]: '1s' },
      terminationGracePeriodSeconds: 90,
    });
    await scene.guardedPod(forced, 'other', { terminationGracePeriodSeconds: 1 });
    await scene.annotate(node, { [DEADLINE]: '2040-01-01T00:00:00Z' });
    await scene.delete(node);
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    const { runId } = await scene.workflow(node).describe();
    await scene.record();

    // The pod is due in 25 s, and its long grace leaves a slow worker 90 s more before the reclaim.
    const noticeAtMs = Math.floor(Date.now() / 1000) * 1000 - 5000;
    await queue.settle(spotWarning(node, noticeAtMs), spotWarning(node, noticeAtMs));
    await queue.settle(spotWarning(node));
    assert.equal((await scene.read(node)).deadline.atMs, noticeAtMs + 120_000);
    const [why] = (await scene.json(['why', node.name])).items;
    assert.deepEqual([why.reclaimAtMs, why.deadlineMs], [noticeAtMs + 120_000, noticeAtMs + 120_000]);

    const sooner = new Date(Date.now() + 100_000).toISOString();
    await scene.annotate(forced, { [DEADLINE]: sooner });
    await queue.settle(spotWarning(forced));
    assert.equal((await scene.read(forced)).deadline.text, sooner);

    await worker.kill();
    await start('worker');
    const { metadata } = await scene.firstChange('app', (pod) => pod.metadata.deletionTimestamp);
    const deletedAtMs = Date.parse(metadata.deletionTimestamp) - metadata.deletionGracePeriodSeconds * 1000;
    assert.ok(deletedAtMs >= noticeAtMs + 30_000, 'the PDB holds for as long as the grace fits');
    assert.ok(
      Math.abs(Date.parse(metadata.deletionTimestamp) - (noticeAtMs + 120_000)) <= 1000,
      'it has until the reclaim',
    );
    await scene.terminated(node);
    assert.equal((await scene.workflow(node).describe()).runId, runId);
  });

  it('takes a spot node past a hold and the queue, and with respect-budgets not past a PDB', async () => {
    await start(
      'run',
      ['--max-draining=1', '--spot-drain=respect-budgets', `--interruption-queue=${queue.url}`],
      {
        INTERRUPTION_QUEUE: undefined,
      },
    );
    const [ahead, spot] = await scene.nodes(2);
    await scene.guardedPod(ahead, 'ahead');
    await scene.delete(ahead);
    await scene.blockedBy(ahead, 'BudgetUnsatisfiable');
    const openBudget = await scene.guardedPod(spot, 'guarded');
    await scene.pod(spot, 'free');
    await scene.annotate(spot, { 'mortise.sh/hold': 'debugging' });

    await queue.settle(spotWarning(spot));
    await scene.blockedBy(spot, 'BudgetUnsatisfiable');
    await until('the free pod has gone', async () => !(await scene.readPod('free')));
    assert.equal((await scene.read(spot)).deadline, undefined);
    assert.equal((await scene.workflow(spot).describe()).priority.priorityKey, 1);
    assert.match(await scene.details(spot), /EC2 reclaims the instance at/);
    assert.match((await scene.cli(['hold', spot.name])).stderr, /No hold can keep/);

    await openBudget();
    await scene.terminated(spot);
    await scene.event(spot.name, 'SpotInterrupted');
    assert.match(
      (await scene.json(['history', spot.name])).items[0].trigger,
      /interruption queue.*EC2 reclaims/,
    );
    await scene.keepHistory(scene.workflow(spot), 'spot');
  });

  it('only reports what needs no drain, and drops what is malformed or not its own', async () => {
    await start('run');
    const [node, stopped] = await scene.nodes(2);
    const [optedOut] = await scene.unclaimedNodes(1, { labels: {} });
    const [karpenters] = await scene.unclaimedNodes(1, {
      labels: { 'karpenter.sh/nodepool': 'a', 'mortise.sh/managed': 'true' },
    });
    const stranger = await launch({ 'kubernetes.io/cluster/other': 'owned' });
    await ec2(StopInstancesCommand, stopped);

    await queue.settle(
      ...['not json', '[]', '{"source":"aws.ec2"}', spotWarning({ instanceId: 'i-"; nonsense' })],
      ...[optedOut, karpenters, stranger].map((machine) => spotWarning(machine)),
      hookEvent({ group: 'g', hook: 'drain', instanceId: node.instanceId }),
      stateChange(node, 'running'),
      rebalance(node),
      healthEvent('AWS_EC2_SYSTEM_REBOOT_MAINTENANCE_SCHEDULED', [node]),
      stateChange(stopped, 'stopped'),
    );
    await assertIdle(node, stopped, optedOut, karpenters);
    await scene.event(node.name, 'SpotRebalanceRecommendation');
    await scene.event(node.name, 'MaintenanceScheduled');
    await scene.event(stopped.name, 'InstanceStopping');
    assert.deepEqual(scene.awsCalls('ec2:TerminateInstances'), []);
    const metrics = await scene.metrics();
    assert.match(metrics, /mortise_interruption_notices_total\{kind="malformed",action="ignore"\} 4/);

    await ec2(TerminateInstancesCommand, node);
    await queue.settle(stateChange(node, 'terminated'), stateChange(node, 'shutting-down'));
    await scene.terminated(node);
  });

  it('retires one at a time for a scheduled retirement, and a reminder does not undo a cancel', async () => {
    await start('run');
    const nodes = await scene.nodes(2);
    for (const node of nodes) await scene.guardedPod(node, node.name);
    await queue.settle(healthEvent(RETIREMENT, nodes));
    const [first, second] = await until('one drains and one waits', async () => {
      const kinds = await Promise.all(
        nodes.map(async (node) => (await scene.read(node)).blocked?.blockers[0].kind),
      );
      const ordered = ['BudgetUnsatisfiable', 'WaitingForTurn'].map((kind) => nodes[kinds.indexOf(kind)]);
      return ordered.every(Boolean) && ordered;
    });

    await scene.ok('cancel', second.name);
    await queue.settle(healthEvent(RETIREMENT, nodes));
    await scene.api.delete(scene.budgetPath(first.name));
    assert.match((await scene.terminated(first)).record.trigger, RegExp(RETIREMENT));
    assert.equal((await scene.read(second)).retire, undefined);
  });

  async function launch(tags) {
    const TagSpecifications = [{ ResourceType: 'instance', Tags: tagList(tags) }];
    const { Instances } = await scene.account.ec2.send(
      new RunInstancesCommand({ ImageId: 'ami-12345678', MinCount: 1, MaxCount: 1, TagSpecifications }),
    );
    return { instanceId: Instances[0].InstanceId };
  }

  it('keeps a notice that beats its Node, and one whose effect it has not recorded', async () => {
    const proxy = await scene.apiProxy();
    await start('run', [], { KUBECONFIG: proxy.kubeconfig });
    const { instanceId } = await launch({ 'kubernetes.io/cluster/sandbox': 'owned' });
    await queue.send(spotWarning({ instanceId }));
    await until(
      'the message has come twice',
      () => scene.awsCalls('ec2:DescribeInstances', { instanceId }).length >= 2,
    );

    const gate = proxy.swallow(({ method }) => method === 'DELETE');
    await scene.sandbox.create(nodeFor(instanceId));
    await until('it is deleting the Node', () => gate.hits.length);
    const node = { ...(await scene.read({ name: instanceId })), instanceId };
    await scene.mortise.kill();
    assert.equal(await queue.length(), 1);

    await start('run');
    await scene.terminated(node);
    await queue.settle();
  });

  it('ends a NodeClaim whose instance is stopped or reclaimed, registered or not, but not one that runs again', async () => {
    await start('run', [...OWN_QUIETLY, '--metrics-port=0']);
    const nodeClass = await scene.readyClass();
    const [stopped, restarted] = await Promise.all(
      [0, 1].map(async () => scene.running(await scene.claim(nodeClass))),
    );
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    const booting = await scene.launched(await scene.claim(nodeClass));
    await ec2(StopInstancesCommand, stopped);
    await ec2(StopInstancesCommand, restarted);
    await ec2(StartInstancesCommand, restarted);

    await queue.send(
      stateChange(restarted, 'stopped'),
      stateChange(stopped, 'stopped'),
      spotWarning(booting),
    );
    for (const claim of [stopped, booting]) {
      await until(`${claim.name} is gone`, async () => !(await scene.readClaim(claim)));
      assert.equal(await scene.stateOf(claim), 'terminated');
    }
    await scene.event(booting.name, 'SpotInterrupted');
    assert.equal((await scene.readClaim(restarted)).metadata.deletionTimestamp, undefined);
    const counted = (await scene.metrics()).matchAll(
      /^karpenter_nodeclaims_disrupted_total\{reason="(\w+)".* 1$/gm,
    );
    assert.deepEqual([...counted].map(([, reason]) => reason).sort(), [
      'instance_stopped',
      'spot_interrupted',
    ]);
  });

  it('starts through a brief denial of the queue, and exits on one that lasts @e2e', async () => {
    const denial = { action: 'sqs:GetQueueUrl', effect: 'deny' };
    scene.aws.faults.inject({ ...denial, times: 1 });
    await start('operator');
    assert.ok(scene.mortise.logged('SQS refused; asking once more'));

    scene.aws.faults.inject(denial);
    await assert.rejects(start('operator'), /Cannot open the queue .*AccessDenied/);
  });

  it('refuses a queue that does not exist, and is unready while it cannot read one that does @e2e', async () => {
    const lost = scene.sandbox.spawnMortise(['run', '--interruption-queue=typo']);
    assert.equal(await lost.exited, 1);
    assert.match(lost.output(), /Cannot open the queue typo.*--interruption-queue/);

    await start('run');
    const lift = scene.aws.faults.inject({ action: 'sqs:ReceiveMessage', effect: 'deny' });
    await queue.send('wakes the poll');
    await until('it says so', async () => /sqs:ReceiveMessage/.test(await scene.readiness()));
    lift();
    await queue.settle('and again');
    await until('it is ready', async () => /^200 ok/.test(await scene.readiness()));
  });
});
