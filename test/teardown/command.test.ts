import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import {
  CreateSubnetCommand,
  CreateVpcCommand,
  DescribeSecurityGroupsCommand,
  ModifyInstanceAttributeCommand,
} from '@aws-sdk/client-ec2';
import { parse } from 'yaml';
import { errorReply } from '../../sandbox/aws/shared/call.js';
import { NODE_CLASSES, NODE_POOLS } from '../../src/clients/kubernetes/karpenter.js';
import { OWN_QUIETLY } from '../support/claim-scene.js';
import { startCli } from '../support/cli.js';
import { nodeOf } from '../support/pool-scene.js';
import { until } from '../support/scene.js';
import { scaled, slowDescribe } from '../support/size.js';
import { exactTags, useTeardownScene } from '../support/teardown-scene.js';

const TEARDOWN = ['teardown', '--pass-interval=100ms'];
const GONE = [...TEARDOWN, '--cluster-gone', '--cluster-name=old'];
/** With the two that a Karpenter has left, these are more than one of EC2's filters can name. */
const INSTANCES = scaled(200, 1000);
/** A command takes seconds to start, and a drain more to be blocked. */
const SLOW = { timeoutMs: 180_000 };

slowDescribe('mortise teardown --cluster-gone', () => {
  const scene = useTeardownScene();

  async function assertRefused(message, args = [...GONE, '--yes'], variables = {}) {
    const { code, stderr } = await scene.refusedCli(args, variables);
    assert.match(stderr, message);
    assert.deepEqual([code, scene.writes], [1, []]);
  }

  async function assertEmpty() {
    const left = await Promise.all([
      scene.instances(),
      scene.templates(),
      scene.allProfiles(),
      scene.detachedInterfaces(),
    ]);
    assert.deepEqual(left.flat(), []);
  }

  /** The sandbox's kubeconfig, edited. */
  function kubeconfigWith(edit) {
    const config = parse(readFileSync(scene.sandbox.controlPlane.kubeconfig(), 'utf8'));
    edit(config);
    const path = join(scene.sandbox.folder, 'edited-kubeconfig');
    writeFileSync(path, JSON.stringify(config));
    return { KUBECONFIG: path };
  }

  it('deletes what a Karpenter and EKS left with no more than its printed policy, once the name is typed, and spares and lists the rest @e2e', async () => {
    const { instances } = await scene.leftByKarpenter('old');
    const volume = await scene.addVolume({ 'kubernetes.io/cluster/old': 'owned' });
    await scene.balancersFor('old', 'shop/web');
    const tagsOf = (cluster) => ({ 'aws:eks:cluster-name': cluster, 'kubernetes.io/cluster/old': 'owned' });
    const ownGroup = await scene.addSecurityGroup('eks-cluster-sg-old-1', tagsOf('old'));
    const otherGroup = await scene.addSecurityGroup('eks-cluster-sg-other-1', tagsOf('other'));
    const { Statement } = JSON.parse(await scene.ok('iam-policy', '--teardown', '--cluster-name=old'));
    const AWS_ACCESS_KEY_ID = scene.aws.faults.keyAllowing([
      'sts:GetCallerIdentity',
      ...Statement.flatMap(({ Action }) => Action),
    ]);

    assert.match(
      await scene.ok(...GONE, '--dry-run'),
      RegExp(`Account: 123456789012\nRegion: +us-west-2.*instance/${instances[0]}.*Dry run`, 's'),
    );
    await assertRefused(/Nothing was changed/, GONE, { input: 'y\n' });
    await assertRefused(/Pass --yes/, GONE);

    const letGo = scene.aws.instances.holdShutdown(instances[1]);
    const { child, output, result } = startCli(GONE, { ...scene.sandbox.variables, AWS_ACCESS_KEY_ID });
    child.stdin.end('old\n');
    await until('it waits', () => output.stdout.includes('Waiting for 1 instance to shut down'), SLOW);
    assert.equal((await scene.allProfiles()).length, 1);
    letGo();
    const { code, stdout, stderr } = await result;
    assert.equal(code, 0, stdout + stderr);
    assert.match(
      stdout,
      RegExp(
        `Found nothing to delete\nFound nothing to delete\n\nLeft for you:.*delete-volume --region us-west-2 --volume-id ${volume}\n\nTwo passes`,
        's',
      ),
    );
    await assertEmpty();
    const { SecurityGroups } = await scene.account.ec2.send(new DescribeSecurityGroupsCommand({}));
    assert.deepEqual(
      [ownGroup, otherGroup].map((id) => SecurityGroups.some(({ GroupId }) => GroupId === id)),
      [false, true],
    );
    await scene.keepHistory(
      scene.handle('old/teardown/123456789012/us-west-2/gone'),
      'teardown-cluster-gone',
    );
  });

  it('exits with 1 if anything could not be read', async () => {
    scene.aws.faults.inject({ effect: 'deny', action: 'ec2:DescribeVolumes' });
    for (const args of [[...GONE, '--yes'], [...GONE, '--dry-run'], ['audit'], ['audit', ...GONE.slice(2)]]) {
      const { code, stdout } = await scene.cli(args);
      assert.deepEqual([code, stdout.includes('ec2:DescribeVolumes')], [1, true], args.join(' '));
    }
  });

  it('refuses while an instance runs that is tagged as the control plane', async () => {
    await scene.launch({ 'kubernetes.io/cluster/old': 'owned', 'k8s.io/role/control-plane': '1' });
    await assertRefused(/is tagged as the control plane of old/);
  });

  it("takes EKS's ClientException for a missing cluster only if it says so", async () => {
    const answer = (message) => ({
      action: 'eks:DescribeCluster',
      effect: errorReply({ action: 'eks:DescribeCluster', headers: {} }, 400, 'ClientException', message),
    });
    const lift = scene.aws.faults.inject(answer('The request is not valid.'));
    await assertRefused(/Nothing was changed.*ClientException/);
    lift();
    scene.aws.faults.inject(answer('No cluster found for name: old.'));
    await scene.ok(...GONE, '--dry-run');
  });

  it('lists the other load balancers if one is deleted in mid-list', async () => {
    await scene.balancersFor('old', 'shop/web');
    await scene.balancersFor('old', 'shop/cart');
    const action = 'elasticloadbalancing:DescribeTags';
    const balancers = async () =>
      (await scene.json([...GONE, '--dry-run'])).left.flatMap(({ kind, id }) =>
        kind === 'load-balancer' ? id : [],
      );
    const [deleted, ...others] = await balancers();
    scene.aws.faults.inject({
      action,
      when: ({ params }) => [...params.values()].includes(deleted),
      effect: errorReply({ action, headers: {} }, 400, 'LoadBalancerNotFound', 'It is gone.'),
    });
    assert.deepEqual(await balancers(), others);
  });

  it('refuses while EKS knows the cluster, or cannot be asked', async () => {
    await scene.leftByKarpenter('old');
    await assertRefused(/EKS still has the cluster sandbox/, [...TEARDOWN, '--cluster-gone', '--yes']);
    for (const effect of ['deny', 'outage']) {
      const lift = scene.aws.faults.inject({ effect, action: 'eks:DescribeCluster' });
      await assertRefused(/Nothing was changed.*eks:DescribeCluster/);
      lift();
    }
  });

  it("refuses if the cluster's API server answers, or one that it cannot tell from that", async () => {
    const { instances } = await scene.leftByKarpenter('old');
    const ANSWERS = /The API server of old answers at https:/;
    const unselected = kubeconfigWith((config) => {
      config.contexts[0].name = 'arn:aws:eks:us-west-2:123456789012:cluster/old';
      config['current-context'] = '';
      config.users[0].user = { exec: { apiVersion: 'client.authentication.k8s.io/v1', command: 'false' } };
    });
    await assertRefused(ANSWERS, undefined, unselected);
    await assertRefused(
      /cannot tell whether it is that of old/,
      undefined,
      kubeconfigWith((config) => (config.users[0].user = { token: 'expired' })),
    );

    await scene.join({ providerID: `aws:///us-west-2a/${instances[0]}`, instanceId: instances[0] });
    await assertRefused(ANSWERS);
    const silent = createServer().listen(0, '127.0.0.1').unref();
    await once(silent, 'listening');
    const unreachable = kubeconfigWith((config) => {
      config.contexts[0].name = config['current-context'] = 'old';
      config.clusters[0].cluster.server = `https://127.0.0.1:${silent.address().port}`;
    });
    await assertRefused(
      /cannot tell whether the API server of old .* is gone \(.*no answer/,
      undefined,
      unreachable,
    );
    silent.close();

    const dead = kubeconfigWith((config) => (config.clusters[0].cluster.server = 'https://127.0.0.1:1'));
    assert.equal((await scene.cli([...GONE, '--dry-run'], dead)).code, 0);
  });

  it('stops if the marks show two clusters of the name', async () => {
    await scene.leftByKarpenter('old');
    const { Vpc } = await scene.account.ec2.send(new CreateVpcCommand({ CidrBlock: '10.1.0.0/16' }));
    const { Subnet } = await scene.account.ec2.send(
      new CreateSubnetCommand({ VpcId: Vpc.VpcId, CidrBlock: '10.1.0.0/24' }),
    );
    const [elsewhere] = await scene.launch(
      { 'kubernetes.io/cluster/old': 'owned' },
      { SubnetId: Subnet.SubnetId },
    );
    await assertRefused(/two clusters named old: its resources are in the VPCs/);

    await scene.endInstances(elsewhere);
    for (const uid of ['a', 'b'])
      await scene.templateWith({ ...exactTags('old'), 'mortise.sh/cluster-uid': uid });
    await assertRefused(/two clusters named old: the tag mortise.sh\/cluster-uid has the values a, b/);
  });

  it('terminates nothing if EKS has a cluster of the name again @e2e', async () => {
    await scene.leftByKarpenter('old');
    let asked = 0;
    const body = JSON.stringify({ cluster: { name: 'old', status: 'CREATING' } });
    // The command asks once, and the first pass once more.
    scene.aws.faults.inject({
      action: 'eks:DescribeCluster',
      when: () => ++asked > 2,
      effect: { status: 200, body },
    });
    const { code, stdout } = await scene.cli([...GONE, '--yes']);
    assert.match(stdout, /Found 5 resources to delete.*EKS still has the cluster old/s);
    assert.deepEqual([code, scene.writes], [1, []]);
  });

  it('deletes the rest, says why and exits 1 if AWS refuses one deletion @e2e', async () => {
    const { instances, profile } = await scene.leftByKarpenter('old');
    await scene.account.ec2.send(
      new ModifyInstanceAttributeCommand({
        InstanceId: instances[1],
        DisableApiTermination: { Value: true },
      }),
    );
    const { code, stdout, stderr } = await scene.cli([...GONE, '--yes', '-o', 'json']);
    const { ok, deletions, refusals } = JSON.parse(stdout);
    assert.deepEqual([code, ok, deletions.map(({ id }) => id)], [1, false, [instances[1], profile]]);
    assert.match(refusals.join(), /disableApiTermination/);
    assert.match(
      stderr,
      RegExp(
        `Not deleted, though it should have been.*instance/${instances[1]}.*Why.*disableApiTermination`,
        's',
      ),
    );
  });

  it('carries on after a kill, on its embedded Temporal, even once EC2 has forgotten the instances', async () => {
    const { instances } = await scene.leftByKarpenter('old');
    const variables = {
      ...scene.sandbox.variables,
      TEMPORAL_ADDRESS: '',
      XDG_STATE_HOME: join(scene.sandbox.folder, 'state'),
    };
    const letGo = scene.aws.instances.holdShutdown(instances[0]);
    const first = startCli([...GONE, '--yes'], variables);
    await until('it waits', () => first.output.stdout.includes('to shut down'), SLOW);
    first.child.kill('SIGKILL');
    await first.result;

    letGo();
    const remember = instances.map((id) => scene.aws.instances.misreport(id, 'not-found'));
    const { code, stdout, stderr } = await scene.cli([...GONE, '--yes'], variables);
    remember.forEach((lift) => lift());
    assert.equal(code, 0, stdout + stderr);
    await assertEmpty();
    assert.equal(scene.awsCalls('ec2:TerminateInstances').length, 1);
  });

  it(`ends ${INSTANCES} instances in at most 100 AWS calls @e2e`, async () => {
    await scene.leftByKarpenter('old');
    for (let batch = 0; batch < INSTANCES / 100; batch++)
      await scene.launch(exactTags('old'), { count: 100 });
    await scene.ok(...GONE, '--yes');
    await assertEmpty();
    assert.ok(scene.awsCalls().length <= 100, `${scene.awsCalls().length} calls`);
  });
});

slowDescribe('mortise teardown of a live cluster', () => {
  const scene = useTeardownScene();

  async function interruptOnceItPrints(blocker) {
    const { child, output, result } = startCli([...TEARDOWN, '--yes'], scene.sandbox.variables);
    try {
      await until(
        'it is blocked',
        () => blocker.test(output.stdout) || assert.fail(output.stdout + output.stderr),
        SLOW,
      );
    } finally {
      child.kill('SIGINT');
    }
    const { code, stderr } = await result;
    assert.match(stderr, /Interrupted.*run it again to carry on/);
    assert.equal(code, 1);
  }

  it('drains and deletes in order, names what blocks it, and spares what was released @e2e', async () => {
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    const [nodeClass, sparedClass] = [await scene.readyClass(), await scene.readyClass()];
    const pool = await scene.steadyPool(nodeClass, { replicas: 2 });
    const [lone, spared] = await Promise.all(
      [nodeClass, sparedClass].map(async (one) => scene.running(await scene.claim(one))),
    );
    const plain = await scene.node();
    await scene.launch({ ...exactTags('sandbox'), 'mortise.sh/cluster-uid': scene.clusterUid });
    const [unproven] = await scene.launch(exactTags('sandbox'));
    await scene.guardedPod(nodeOf(pool.claims[0]), 'guarded');
    await scene.ok('release', spared.node.name, '--yes');

    await interruptOnceItPrints(/Blocked by BudgetUnsatisfiable: .* Fix: kubectl/s);
    assert.equal((await scene.readClaim(lone)).metadata.deletionTimestamp, undefined);

    await scene.api.delete(scene.budgetPath('guarded'));
    assert.match(
      await scene.ok(...TEARDOWN, '--yes'),
      RegExp(`Left for you:.*instance/${spared.instanceId} +it was released`, 's'),
    );
    const names = async ({ path }) => (await scene.api.get(path)).items.map(({ metadata }) => metadata.name);
    assert.deepEqual([await names(NODE_POOLS), await names(NODE_CLASSES)], [[], [sparedClass.name]]);
    assert.deepEqual(
      (await scene.instances()).map(({ InstanceId }) => InstanceId).sort(),
      [spared.instanceId, unproven].sort(),
    );
    assert.deepEqual(
      (await scene.allProfiles()).map(({ Path }) => Path),
      [scene.pathOf(sparedClass)],
    );
    await scene.assertSpared(plain);
    await scene.keepHistory(
      scene.handle(`sandbox/teardown/123456789012/us-west-2/${scene.clusterUid}`),
      'teardown-live',
    );
  });

  it('deletes nothing in an account that may be that of another cluster of its name', async () => {
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    await scene.mortise.kill();
    const { instances } = await scene.leftByKarpenter('sandbox');
    await scene.endInstances(...instances);
    const { deletions, left } = await scene.json([...TEARDOWN, '--dry-run']);
    assert.deepEqual([deletions, left.length], [[], 3]);

    await scene.join({
      providerID: 'aws:///us-west-2a/i-0123456789abcdef0',
      instanceId: 'i-0123456789abcdef0',
    });
    assert.match(
      (await scene.refusedCli([...TEARDOWN, '--yes'])).stderr,
      /has none of the cluster's instances/,
    );
  });

  it('deletes no pool that has yet to get the finalizer, and waits until it is interrupted or --timeout has passed', async () => {
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    await scene.mortise.kill();
    const pool = await scene.addPool({ name: 'any' }, { replicas: 0 });
    await interruptOnceItPrints(/Blocked by NotStarted: .*lacks the finalizer/);

    // No Mortise is there to add the finalizer, so only the timeout can end this one.
    const { code, stderr } = await scene.cli([...TEARDOWN, '--yes', '--timeout=1s']);
    assert.match(stderr, /1s have passed.*run it again to carry on/);
    assert.equal(code, 1);
    assert.equal((await scene.readPool(pool)).metadata.deletionTimestamp, undefined);
  });

  it("refuses unless Karpenter's objects are Mortise's, and in another region or under another name", async () => {
    const refusal = async (variables = {}) =>
      (await scene.refusedCli([...TEARDOWN, '--yes'], variables)).stderr;
    assert.match(await refusal({ MORTISE_KARPENTER_API: 'own' }), /does not run in own mode/);
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    await scene.node();
    assert.match(
      await refusal({ AWS_REGION: 'eu-west-1' }),
      /has a Node in us-west-2., but the AWS region is eu-west-1/,
    );
    assert.match(await refusal({ CLUSTER_NAME: 'old' }), /differs from the worker's/);
    await scene.pretendKarpenter();
    assert.match(await refusal(), /standing by/);
  });
});
