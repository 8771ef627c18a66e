import assert from 'node:assert/strict';
import { unlessGone } from '../../src/clients/kubernetes/errors.js';
import { readOwnConfigMap } from '../../src/clients/kubernetes/installation.js';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { repairRef, repairsIn } from '../../src/clients/kubernetes/repairs.js';
import { replacementWorkflowIdOf } from '../../src/domain/temporal/names.js';
import { holdBoots } from '../rollout/waits.js';
import { OWN_QUIETLY } from '../support/claim-scene.js';
import { FROZEN, nodeOf, usePoolScene } from '../support/pool-scene.js';
import { configFlag, Receiver } from '../support/receiver.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const REPAIR = ['--repair-after=2s', '--repair-drain-timeout=2s', '--status-check-interval=500ms'];
const brief = { terminationGracePeriodSeconds: 1 };

slowDescribe('the repair of an Auto Scaling group', () => {
  const scene = useRolloutScene();
  const run = (flags = REPAIR, variables = {}) =>
    scene.startMortise(['run', NO_MINIMUM, ...flags], variables);
  const report = (node, type, status) =>
    scene.sandbox.kubelet.report(node.name, { type, status, reason: 'Sandbox' });
  const gone = (node) => until(`${node.name} is gone`, async () => !(await scene.read(node)));
  const replacement = (group, node) =>
    scene.handle(replacementWorkflowIdOf('sandbox', repairRef(`asg/${group.name}`), node));

  async function assertRestored(group, expected) {
    await until('no repair is under way', async () =>
      repairsIn(await readOwnConfigMap(scene.api)).every(({ status }) => status.underWay.length === 0),
    );
    await scene.assertAsFound(group, expected);
  }

  it('replaces a dead node, the new one first, past its PDB at the drain timeout, and tells of it', async () => {
    const receiver = await Receiver.start(scene);
    await run([
      ...REPAIR,
      configFlag(scene, { notifications: [{ name: 'a', url: receiver.url, events: ['repair'] }] }),
    ]);
    const group = await scene.group(2);
    const [dead] = group.old;
    await scene.guardedPod(dead, 'guarded', brief);
    await scene.record();

    await scene.sandbox.kubelet.die(dead.name);
    const { record } = await scene.terminated(dead);
    const cordon = scene.changes.findIndex(({ spec }) => spec.unschedulable);
    const joined = scene.changes.findIndex(
      ({ metadata }) =>
        metadata.labels.group === group.name && !group.old.some(({ name }) => name === metadata.name),
    );
    assert.ok(joined >= 0 && joined < cordon);
    assert.deepEqual(record.deleted, [`${scene.namespace}/guarded`]);
    assert.match(
      record.trigger,
      /The repair of asg\/\S+ drained the node. It has been unhealthy since .* Ready condition is Unknown/,
    );
    assert.equal((await replacement(group, dead).result()).outcome, 'Replaced');
    await assertRestored(group, { launched: 1 });
    assert.equal((await receiver.got()).body.node.name, dead.name);
    await scene.keepHistory(replacement(group, dead), 'repair');
  });

  it("replaces a Ready node that fails EC2's status check, and leaves a held one and a plain one", async () => {
    await run([...REPAIR, '--max-unhealthy=100%']);
    const [group, plain] = [await scene.group(2), await scene.node()];
    const [impaired, held] = group.old;
    await scene.app(group);
    await scene.annotate(held, { 'mortise.sh/hold': 'forensics' });
    await Promise.all([held, plain].map((node) => report(node, 'KernelReady', 'False')));
    scene.aws.statuses.set(impaired.instanceId, { impaired: 'system' });

    await gone(impaired);
    await Promise.all([held, plain].map((node) => scene.assertSpared(node)));
    assert.match(
      await scene.ok('why', held.name),
      /its KernelReady condition is False \(Sandbox\).\nRepair leaves it alone. Node \S+ is on hold/,
    );
    await scene.annotate(held, { 'mortise.sh/hold': null });
    await gone(held);
    await assertRestored(group, { launched: 2 });
  });

  it('replaces a node whose bad condition is dated anew at every check', async () => {
    await run();
    const group = await scene.group(1);
    const [node] = group.old;
    await until('it is gone', async () => {
      const condition = {
        type: 'KernelReady',
        status: 'False',
        lastTransitionTime: new Date().toISOString(),
      };
      const patch = { status: { conditions: [condition] } };
      return !(await unlessGone(scene.api.patch(`${nodePath(node.name)}/status`, 'strategic', patch)));
    });
    await assertRestored(group, { launched: 1 });
  });

  it('sees a failed status check of an attached EBS volume', async () => {
    await run([...REPAIR, '--repair-after=1h']);
    const [node] = (await scene.group(1)).old;
    scene.aws.statuses.set(node.instanceId, { impaired: 'attached-ebs' });
    const { reason } = await until('it is unhealthy', async () => (await scene.read(node)).unhealthy);
    assert.equal(reason, 'AttachedEbsStatusCheck=impaired');
  });

  it('stops believing a failed status check once EC2 can no longer be asked', async () => {
    await run([...REPAIR, '--repair-after=1h']);
    const [node] = (await scene.group(1)).old;
    scene.aws.statuses.set(node.instanceId, { impaired: 'system' });
    await until('it is unhealthy', async () => (await scene.read(node)).unhealthy);
    scene.aws.faults.inject({ effect: 'deny', action: 'ec2:DescribeInstanceStatus' });
    await until('it no longer is', async () => !(await scene.read(node)).unhealthy);
  });

  it('takes the new node back if the old one recovers before its drain', async () => {
    await run();
    const group = await scene.group(1);
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    await report(group.old[0], 'NetworkingReady', 'False');
    assert.equal((await scene.explained(group.old[0].name, 'NodeNotJoined')).clearsByItself, true);

    await report(group.old[0], 'NetworkingReady', 'True');
    await assertRestored(group, { launched: 1 });
  });

  it('stops in a storm and says so, and goes on once it has passed', async () => {
    await run();
    const group = await scene.group(3);
    const [first, second] = group.old;
    await Promise.all([first, second].map(({ name }) => scene.sandbox.kubelet.die(name)));

    assert.match(
      (await scene.explained(first.name, 'RepairStopped')).message,
      /2 of its 3 nodes are unhealthy, and --max-unhealthy allows 1/,
    );
    assert.deepEqual(scene.awsCalls('autoscaling:EnterStandby'), []);
    await report(second, 'Ready', 'True');
    await gone(first);
    await assertRestored(group, { launched: 1 });
  });

  it('stops when the replacement fails too, and keeps the old machine', async () => {
    await run([...REPAIR, '--repair-after=5s', '--registration-timeout=2s']);
    const group = await scene.group(1);
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    await scene.sandbox.kubelet.die(group.old[0].name);

    assert.match(
      (await scene.explained(group.old[0].name, 'RepairStopped')).message,
      /A replacement has failed too. No new node .* access entry.* It goes on at/,
    );
    await scene.assertSpared(group.old[0]);
    assert.deepEqual(scene.settingsOf(group), group.found);
  });

  it('starts its clock again after Mortise was cut off from the API server', async () => {
    const proxy = await scene.apiProxy();
    await run(['--repair-after=3s'], { KUBECONFIG: proxy.kubeconfig });
    const group = await scene.group(1);
    const lift = proxy.answer(() => 'reset');
    proxy.dropWatches();
    await scene.sandbox.kubelet.die(group.old[0].name);
    const { unhealthy } = await scene.read(group.old[0]);
    await until(
      'the node has been down for longer than it takes',
      () => Date.now() > unhealthy.sinceMs + 5000,
    );

    const backAtMs = Date.now();
    lift();
    const { atMs } = await until('it is replaced', () => scene.awsCalls('autoscaling:EnterStandby')[0]);
    assert.ok(atMs >= backAtMs + 3000, `${atMs - backAtMs} ms`);
  });

  it("carries on through a killed Mortise and the loss of Temporal's database @e2e", async () => {
    await run();
    const group = await scene.group(2);
    const boot = holdBoots(scene);
    await report(group.old[0], 'StorageReady', 'False');
    await until('a node is asked for', () => scene.awsCalls('autoscaling:EnterStandby').length > 0);

    await scene.mortise.kill();
    await scene.sandbox.killTemporal({ loseDatabase: true });
    await scene.sandbox.startTemporal();
    await run();
    boot();
    await gone(group.old[0]);
    await assertRestored(group, { launched: 1 });
  });

  it('is off by default, when status still lists unhealthy nodes, and scheduled events are found with no queue', async () => {
    await run(['--status-check-interval=200ms']);
    const group = await scene.group(2);
    const [sick, impaired] = group.old;
    const [rebooting, retiring, done] = await scene.nodes(3);
    await scene.guardedPod(retiring, 'guarded');
    await report(sick, 'ContainerRuntimeReady', 'False');
    scene.aws.statuses.set(impaired.instanceId, { impaired: 'instance' });
    scene.aws.statuses.set(rebooting.instanceId, { event: { code: 'system-reboot' } });
    scene.aws.statuses.set(done.instanceId, {
      event: { code: 'instance-stop', description: '[Canceled] Stop' },
    });
    scene.aws.statuses.set(retiring.instanceId, { event: { code: 'instance-retirement' } });

    await scene.blockedBy(retiring, 'BudgetUnsatisfiable');
    const status = await scene.ok('status');
    assert.match(status, new RegExp(`${sick.name} +Mortise +Unhealthy .* ContainerRuntimeReady=False`));
    assert.match(status, new RegExp(`${impaired.name} .* InstanceStatusCheck=impaired`));
    assert.match(status, new RegExp(`${rebooting.name} +Mortise +Running .* system-reboot from 2`));
    assert.doesNotMatch(status, new RegExp(done.name));

    // The same event does not retire it a second time.
    await scene.ok('cancel', retiring.name);
    scene.aws.statuses.set(impaired.instanceId);
    await until('EC2 has been asked again', async () => !(await scene.read(impaired)).unhealthy);
    assert.deepEqual(
      [(await scene.read(retiring)).retire, scene.awsCalls('autoscaling:EnterStandby')],
      [undefined, []],
    );
  });
});

slowDescribe('the repair of a pool', () => {
  const scene = usePoolScene(['run', ...OWN_QUIETLY, ...REPAIR]);

  it('replaces a dead node, whatever its budgets say', async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 2, ...FROZEN });
    const [dead] = pool.claims;
    await scene.workload('Deployment', 'web', 2, brief);

    await scene.sandbox.kubelet.die(nodeOf(dead).name);
    const claims = await scene.steady(pool, 2, ({ uid }) => uid !== dead.uid);
    assert.match(
      (await scene.event(dead.name, 'Unhealthy')).message,
      /Ready condition is Unknown.*has replaced it/,
    );
    assert.equal(scene.awsCalls('ec2:CreateFleet').length, 3);
    await until('no mark is left', async () =>
      (await Promise.all(claims.map((claim) => scene.read(nodeOf(claim))))).every(({ rollout }) => !rollout),
    );
  });

  it('takes over a node that dies while its pool drains it, and keeps the new node', async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1 });
    const [old] = pool.claims;
    await scene.guardedPod(nodeOf(old), 'guarded', brief);
    await scene.editPool(pool, { template: { metadata: { labels: { team: 'b' } } } });
    await until('it is cordoned', async () => (await scene.read(nodeOf(old))).progress.cordonedAtMs);

    await scene.sandbox.kubelet.die(nodeOf(old).name);
    await scene.steady(pool, 1, ({ uid }) => uid !== old.uid);
    assert.equal(scene.awsCalls('ec2:CreateFleet').length, 2);
  });
});
