import assert from 'node:assert/strict';
import { AttachLoadBalancerTargetGroupsCommand, AutoScalingClient } from '@aws-sdk/client-auto-scaling';
import { CreateVpcCommand } from '@aws-sdk/client-ec2';
import {
  CreateTargetGroupCommand,
  DeleteTargetGroupCommand,
  DeregisterTargetsCommand,
  ElasticLoadBalancingV2Client,
  RegisterTargetsCommand,
} from '@aws-sdk/client-elastic-load-balancing-v2';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { serviceManifest, workloadManifest } from '../../sandbox/manifests.js';
import { LOAD_BALANCER_EXCLUSION } from '../../src/domain/names/names.js';
import { addGroup } from '../support/interruptions.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { scaled, slowDescribe } from '../support/size.js';

const HEALTH = 'elasticloadbalancing:DescribeTargetHealth';
const AWAIT = '--await-load-balancers';
const GROUPS = scaled(40, 400);
const NODES = scaled(6, 20);

slowDescribe('load balancers', () => {
  const scene = useScene();
  let elb, VpcId, groups;
  before(async () => {
    elb = new ElasticLoadBalancingV2Client(scene.sandbox.account.config);
    VpcId = (await scene.sandbox.account.ec2.send(new CreateVpcCommand({ CidrBlock: '10.1.0.0/16' }))).Vpc
      .VpcId;
  });
  beforeEach(() => (groups = []));
  afterEach(async () => {
    for (const TargetGroupArn of groups) await elb.send(new DeleteTargetGroupCommand({ TargetGroupArn }));
  });

  const start = (...args) => scene.startMortise(['run', NO_MINIMUM, ...args]);
  const targets = (TargetGroupArn, nodes) => ({
    TargetGroupArn,
    Targets: nodes.map(({ instanceId }) => ({ Id: instanceId })),
  });
  const deregister = (arn, ...nodes) => elb.send(new DeregisterTargetsCommand(targets(arn, nodes)));
  const isLabelled = async (node) => LOAD_BALANCER_EXCLUSION.key in (await scene.read(node)).labels;
  const phasesOf = ({ timeline }) => [...new Set(timeline.map(({ phase }) => phase))];

  async function addTargetGroup(...nodes) {
    const Name = `${scene.namespace}-${groups.length}`;
    const { TargetGroups } = await elb.send(
      new CreateTargetGroupCommand({ Name, VpcId, Protocol: 'TCP', Port: 80 }),
    );
    const [{ TargetGroupArn }] = TargetGroups;
    groups.push(TargetGroupArn);
    if (nodes.length > 0) await elb.send(new RegisterTargetsCommand(targets(TargetGroupArn, nodes)));
    return TargetGroupArn;
  }

  it('labels first, drains meanwhile, and terminates only once the target has drained, across a killed worker', async () => {
    await start(AWAIT);
    const [node, outside] = await scene.nodes(2);
    const group = await addTargetGroup(node);
    await scene.pod(node, 'app');
    await scene.pod(outside, 'slow', { labels: { [POD_BEHAVIOUR.exitAfter]: '5s' } });
    await scene.delete(node, outside);
    await until('it has the label', () => isLabelled(node));
    scene.aws.targets.begin(node.instanceId);

    await until('why names the group', async () =>
      /-0 \(draining\)/.test((await scene.explained(node.name, 'LoadBalancerTarget')).message),
    );
    assert.equal(await scene.readPod('app'), undefined);
    assert.ok(
      !phasesOf(await scene.terminated(outside)).includes('Deregistering'),
      'a node in no group pays no step',
    );

    await scene.mortise.kill();
    const polls = scene.awsCalls(HEALTH).length;
    await start(AWAIT);
    await until('the new worker has looked twice', () => scene.awsCalls(HEALTH).length >= polls + 2);
    await scene.assertSpared(node);
    await deregister(group, node);
    assert.ok(phasesOf(await scene.terminated(node)).includes('Deregistering'));
    await scene.keepHistory(scene.workflow(node), 'load-balancer');
  });

  it('goes on at the deadline or the timeout, also when it is denied', async () => {
    await start(AWAIT, '--load-balancer-timeout=1h');
    const [forced, timed] = await scene.nodes(2);
    await addTargetGroup(forced, timed);
    await scene.delete(forced);
    await scene.blockedBy(forced, 'LoadBalancerTarget');
    await scene.ok('force', forced.name, '--yes');
    await scene.terminated(forced);
    await scene.event(forced.name, 'LoadBalancersNotLeft');

    scene.aws.faults.inject({ action: HEALTH, effect: 'deny' });
    const deletedAtMs = Date.now();
    await scene.delete(timed);
    assert.match(
      (await scene.blockedBy(timed, 'AwsDenied')).message,
      RegExp(`Allow ${HEALTH}.*goes on regardless`),
    );
    // The timeout is shortened only now, or it could pass before the test has seen the blocker.
    await scene.mortise.kill();
    await start(AWAIT, '--load-balancer-timeout=8s');
    await scene.terminated(timed);
    assert.ok(scene.terminateCalls(timed)[0].atMs >= deletedAtMs + 8000);
  });

  describe('by default', () => {
    const expose = () => scene.sandbox.create(serviceManifest('web', scene.namespace, { type: 'NodePort' }));
    afterEach(() => scene.sandbox.api.delete(`/api/v1/namespaces/${scene.namespace}/services/web`));

    it('are awaited once a Service has a node port, and are not even read before', async () => {
      await start();
      const [first, second] = await scene.nodes(2);
      const group = await addTargetGroup(first, second);
      await scene.delete(first);
      await scene.terminated(first);
      assert.deepEqual(scene.awsCalls('elasticloadbalancing:DescribeTargetGroups'), []);

      await expose();
      await scene.delete(second);
      await until('why names the group', async () =>
        /-0 \(healthy\)/.test((await scene.explained(second.name, 'LoadBalancerTarget')).message),
      );
      await scene.assertSpared(second);
      await deregister(group, second);
      await scene.terminated(second);
    });

    it('hold up no node if the policy does not let Mortise read them, and an Event says so', async () => {
      await expose();
      scene.aws.faults.inject({ action: HEALTH, effect: 'deny' });
      await start();
      const [node] = await scene.nodes(1);
      await addTargetGroup(node);
      await scene.delete(node);
      await scene.terminated(node);
      assert.match((await scene.event(node.name, 'LoadBalancersNotLeft')).message, RegExp(`Allow ${HEALTH}`));
    });

    it("are left to the instance's Auto Scaling group where they are attached to it", async () => {
      await expose();
      await start();
      const { name, members } = await addGroup(scene, 1);
      const [attached, other] = [await addTargetGroup(...members), await addTargetGroup(...members)];
      await new AutoScalingClient(scene.sandbox.account.config).send(
        new AttachLoadBalancerTargetGroupsCommand({
          AutoScalingGroupName: name,
          TargetGroupARNs: [attached],
        }),
      );
      const [node] = members;
      await scene.delete(node);
      await until('why names only the other group', async () =>
        /target group \S+-1 \(healthy\)\./.test(
          (await scene.explained(node.name, 'LoadBalancerTarget')).message,
        ),
      );
      await deregister(other, node);
      await scene.terminated(node);
    });
  });

  it(`searches ${GROUPS} groups once for ${NODES} nodes, under a limit of 10 a second, and then polls only theirs`, async () => {
    await start(AWAIT);
    const nodes = await scene.nodes(NODES);
    for (let count = 0; count < GROUPS - 2; count++) await addTargetGroup();
    const held = [await addTargetGroup(...nodes), await addTargetGroup(...nodes.slice(0, 5))];
    scene.aws.faults.limit(HEALTH, 10, 10);
    // A slow machine would otherwise read most groups before the last node has its label.
    const search = scene.aws.faults.inject({
      action: 'elasticloadbalancing:DescribeTargetGroups',
      effect: 'delay',
    });
    await scene.delete(...nodes);
    for (const node of nodes) await until(`${node.name} has the label`, () => isLabelled(node));
    search();
    const reads = (arn) => scene.awsCalls(HEALTH).filter(({ targetGroup }) => targetGroup === arn).length;
    await until('it polls the last group', () => reads(held[1]) >= 3, {
      timeoutMs: 400_000,
      everyMs: 1000,
    });
    assert.deepEqual(scene.awsCalls('ec2:TerminateInstances'), []);

    for (const arn of held) await deregister(arn, ...nodes.slice(0, arn === held[0] ? NODES : 5));
    for (const node of nodes) await scene.terminated(node);
    const calls = scene.awsCalls(HEALTH);
    assert.deepEqual(
      calls.filter(({ outcome }) => !['ok', 'pending'].includes(outcome)),
      [],
    );
    const others = groups.filter((arn) => !held.includes(arn)).map(reads);
    // A group that was read before the last node had its label is read once more.
    assert.ok(
      Math.min(...others) === 1 &&
        Math.max(...others) <= 2 &&
        others.filter((count) => count > 1).length < GROUPS / 2,
      others.join(),
    );
    assert.ok(
      calls.length <= ((calls.at(-1).atMs - calls[0].atMs) / 1000) * 5,
      'half of the limit is left to others',
    );
  });

  it('only cordons while a protected pod backs a Local Service, and leaves DaemonSets until the taint is on', async () => {
    await start(`${AWAIT}=false`);
    const [node, ordinary] = await scene.nodes(2);
    const { namespace } = scene;
    await scene.sandbox.create(
      serviceManifest('ingress', namespace, { type: 'NodePort', externalTrafficPolicy: 'Local' }),
      serviceManifest('web', namespace, { type: 'NodePort' }),
      workloadManifest('DaemonSet', 'agent', { namespace }),
    );
    const openBudget = await scene.guardedPod(node, 'ingress', {
      priorityClassName: 'system-cluster-critical',
    });
    await scene.guardedPod(ordinary, 'web');
    await scene.pod(node, 'other');
    await scene.record();
    await scene.delete(node, ordinary);

    assert.equal(
      (await scene.explained(node.name, 'TrafficStillNeeded')).subject,
      `service/${namespace}/ingress`,
    );
    await scene.blockedBy(ordinary, 'BudgetUnsatisfiable');
    await scene.blockedBy(node, 'TrafficStillNeeded');
    await scene.mortise.kill();
    await start(`${AWAIT}=false`);
    const { unschedulable, taints } = await scene.read(node);
    assert.deepEqual(
      [unschedulable, taints, await isLabelled(node), await isLabelled(ordinary)],
      [true, [], false, true],
    );
    assert.equal(await scene.readPod('other'), undefined);

    await openBudget();
    const result = await scene.terminated(node);
    const excluded = await scene.firstChange(node.name, ({ spec }) => spec.taints);
    const evicted = await scene.firstChange('ingress', ({ metadata }) => metadata.deletionTimestamp);
    assert.ok(LOAD_BALANCER_EXCLUSION.key in excluded.metadata.labels);
    assert.ok(Number(excluded.metadata.resourceVersion) > Number(evicted.metadata.resourceVersion));
    assert.equal(result.record.evicted.filter((pod) => pod.includes('/agent-')).length, 1);
    assert.deepEqual(
      scene.awsCalls().filter(({ action }) => action.startsWith('elastic')),
      [],
    );
    await scene.keepHistory(scene.workflow(node), 'local-traffic');
  });
});
