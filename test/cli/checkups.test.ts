import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { CreateNetworkInterfaceCommand, DescribeSubnetsCommand } from '@aws-sdk/client-ec2';
import { parse } from 'yaml';
import { tagList } from '../../src/clients/aws/call.js';
import { serviceStatements } from '../../src/domain/iam/policy.js';
import { describeAccess, kubernetesAccess } from '../../src/domain/install/installation.js';
import { OWN_QUIETLY } from '../support/claim-scene.js';
import { usePoolScene } from '../support/pool-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

/** Both commands give a server only a few seconds. This repeats one, and its assertions, until they hold. */
const eventually = (check) =>
  until('every server has answered in time', async () => (await check()) ?? true, { timeoutMs: 120_000 });

slowDescribe('audit and doctor', () => {
  const scene = usePoolScene();
  const AN_HOUR_MS = 3_600_000;

  it('audit lists each kind of leak with its evidence, spares what has an owner, and only reads', async () => {
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    const nodeClass = await scene.readyClass();
    const owned = [await scene.running(await scene.claim(nodeClass)), await scene.node()];
    await scene.mortise.kill();

    const gone = { name: 'gone' };
    const ours = await scene.instanceLike(gone, {
      'mortise.sh/cluster-uid': scene.clusterUid,
      'mortise.sh/nodeclaim-uid': 'a',
    });
    const karpenters = await scene.instanceLike(gone);
    const [plain] = await scene.unclaimedNodes(1);
    await scene.delete(plain);
    await scene.instanceLike(gone);
    for (const { instanceId } of [...owned, ours, karpenters, plain])
      scene.aws.instances.backdate(instanceId, AN_HOUR_MS);
    await scene.addTemplate('leaked', scene.tagsOf(gone));
    await scene.addTemplate('foreign', { ...scene.tagsOf(gone), 'eks:eks-cluster-name': 'other' });
    await scene.addProfile('leaked', { Path: scene.pathOf({ uid: 'gone' }), tags: scene.tagsOf(gone) });
    await scene.addProfile('sandbox_1', { tags: scene.tagsOf(gone) });
    await scene.addProfile('sandbox_2');
    const [{ SubnetId }] = (await scene.account.ec2.send(new DescribeSubnetsCommand())).Subnets;
    const TagSpecifications = [
      { ResourceType: 'network-interface', Tags: tagList({ 'cluster.k8s.amazonaws.com/name': 'sandbox' }) },
    ];
    const { NetworkInterface } = await scene.account.ec2.send(
      new CreateNetworkInterfaceCommand({ SubnetId, TagSpecifications }),
    );

    const before = scene.awsCalls().length;
    const { leaks, quotas, missing } = await eventually(async () => {
      const report = await scene.json(['audit']);
      assert.doesNotMatch(JSON.stringify(report.missing), /no answer/);
      return report;
    });
    const { LaunchTemplateId } = (await scene.templates()).find(
      ({ LaunchTemplateName }) => LaunchTemplateName === 'leaked',
    );
    assert.deepEqual(Object.fromEntries(leaks.map(({ id, sweepable }) => [id, sweepable])), {
      [ours.instanceId]: true,
      [karpenters.instanceId]: false,
      [plain.instanceId]: false,
      [LaunchTemplateId]: true,
      leaked: true,
      sandbox_1: false,
      [NetworkInterface.NetworkInterfaceId]: false,
    });
    assert.ok(leaks.every(({ evidence }) => evidence.some((tag) => tag.includes('sandbox'))));
    assert.deepEqual(
      [quotas.map(({ used, limit }) => [used, limit]), missing],
      [
        [
          [3, 5000],
          [4, 1000],
        ],
        [],
      ],
    );
    assert.deepEqual(
      scene
        .awsCalls()
        .slice(before)
        .filter(({ action }) => !/:(Describe|List|Get)/.test(action)),
      [],
    );

    scene.aws.faults.inject({ effect: 'hang', when: ({ action }) => action.startsWith('iam:') });
    await eventually(async () => {
      const partial = await scene.cli(['audit']);
      assert.equal(partial.code, 1);
      assert.match(
        partial.stdout,
        RegExp(
          `instance/${ours.instanceId} +1h +yes.*Could not read:\n {2}instance profiles: no answer`,
          's',
        ),
      );
    });
  });

  it('doctor names each missing permission, what a takeover would lose, and a worker on a node that it may drain @e2e', async () => {
    await scene.startMortise(['run']);
    await scene.pretendKarpenter();
    const node = await scene.node();
    await scene.pod(node, 'temporal-frontend-0');
    const ofChart = { 'app.kubernetes.io/name': 'mortise', 'app.kubernetes.io/component': 'all-in-one' };
    await scene.pod(node, 'one-pod', { labels: ofChart });
    const nodeClass = await scene.addClass({ capacityReservationSelectorTerms: [{ id: 'cr-1' }] });
    const pool = await scene.addPool(nodeClass, {});
    await scene.madeByKarpenter(nodeClass, 'theirs');
    const examine = async (...args) =>
      Object.fromEntries((await scene.json(['doctor', ...args])).checks.map((check) => [check.name, check]));

    await eventually(async () => {
      const { Cluster, AWS, IAM, Pods, Temporal, RBAC, Termination, Placement, Takeover } = await examine();
      assert.deepEqual(
        [Cluster, AWS, IAM, Pods, Temporal, RBAC].map(({ status }) => status),
        Array(6).fill('ok'),
      );
      assert.match(AWS.message, /Account 123456789012 in us-west-2/);
      assert.match(Termination.items.join(), /1 plain Node: Mortise.*1 Node of NodeClaims: Karpenter/);
      assert.deepEqual(Placement.items, [`${scene.namespace}/temporal-frontend-0 on ${node.name}`]);
      assert.match(
        Takeover.items.join(),
        RegExp(`NodePool ${pool.name} has no replicas.*spec.capacityReservationSelectorTerms`),
      );
    });

    const denied = ['ec2:TerminateInstances', 'ec2:CreateFleet', 'iam:DeleteInstanceProfile'];
    for (const action of denied) scene.aws.faults.inject({ action, effect: 'deny' });
    const subject = { kind: 'ServiceAccount', namespace: 'ops', name: 'mortise' };
    await scene.grantRbacFile({ without: 'pods/eviction', subject });
    const args = ['--karpenter-api=own', '--service-account=ops/mortise'];
    await eventually(async () =>
      assert.deepEqual((await examine(...args)).RBAC.items, ['create pods/eviction', 'create pods']),
    );
    await eventually(async () => assert.deepEqual((await examine(...args)).IAM.items, denied));
    assert.equal((await scene.cli(['doctor', ...args])).code, 1);
    assert.deepEqual([await scene.stateOf(node), await scene.templates()], ['running', []]);

    await scene.mortise.kill();
    await scene.unclaimedNodes(1);
    scene.aws.faults.inject({ effect: 'hang' });
    const blind = await examine();
    assert.match(blind.Termination.items.join(), /1 opted-in Node: nobody, until the operator/);
    assert.deepEqual([blind.AWS.status, blind.IAM.status, blind.RBAC.status], ['failed', 'unknown', 'ok']);
  });
});

slowDescribe('doctor in a real account', () => {
  const scene = usePoolScene(['run', ...OWN_QUIETLY]);
  const examine = async () =>
    Object.fromEntries(
      (await scene.json(['doctor'], { TEMPORAL_ADDRESS: '' })).checks.map((check) => [check.name, check]),
    );

  it("settles every action of Mortise's own policy under a policy that limits regions, and launches nothing", async () => {
    await scene.readyClass();
    const { simulator } = scene.aws.faults;
    simulator.policy = serviceStatements(
      { clusterName: 'sandbox', karpenterApi: 'own', awaitLoadBalancers: true },
      { partition: 'aws', dnsSuffix: 'amazonaws.com', region: 'us-west-2', account: '*' },
    );
    simulator.organizationNeeds = 'aws:RequestedRegion';
    let earlierCalls;
    const { IAM } = await eventually(async () => {
      earlierCalls = scene.awsCalls('ec2:RunInstances').length;
      const checks = await examine();
      assert.equal(checks.IAM.status, 'ok', JSON.stringify(checks.IAM));
      return checks;
    });
    assert.deepEqual(
      [
        IAM.items,
        scene
          .awsCalls('ec2:RunInstances')
          .slice(earlierCalls)
          .map(({ outcome }) => outcome),
        await scene.instances(),
      ],
      [[], ['DryRunOperation'], []],
    );

    simulator.organizationNeeds = 'aws:SourceVpce';
    await eventually(async () => {
      const doubtful = (await examine()).IAM;
      assert.deepEqual(
        [doubtful.status, /service control policy may deny/.test(doubtful.items[0])],
        ['unknown', true],
      );
    });
  });

  it('names a node role that has no access entry, until aws-auth has it', async () => {
    await scene.readyClass();
    await scene.account.addRole('Stranger');
    await scene.addClass({ role: 'Stranger' });
    await eventually(async () => {
      assert.match(
        (await examine())['Node roles'].items.join(),
        /^Stranger: aws eks create-access-entry [^,]*$/,
      );
    });

    const configMap = {
      apiVersion: 'v1',
      kind: 'ConfigMap',
      metadata: { name: 'aws-auth', namespace: 'kube-system' },
      data: { mapRoles: '- rolearn: arn:aws:iam::123456789012:role/Stranger' },
    };
    await scene.sandbox.create(configMap);
    await eventually(async () => assert.equal((await examine())['Node roles'].status, 'ok'));
  });
});

describe('doctor', () => {
  it('checks exactly what deploy/rbac.yaml grants', () => {
    const granted = ['rbac', 'probe-rbac']
      .flatMap((name) => parse(readFileSync(`deploy/${name}.yaml`, 'utf8')).rules)
      .flatMap(({ apiGroups: [group], resources, verbs, resourceNames: [name] = [] }) =>
        resources.flatMap((resource) => verbs.map((verb) => describeAccess({ verb, group, resource, name }))),
      );
    assert.deepEqual(kubernetesAccess('own').map(describeAccess).sort(), [...new Set(granted)].sort());
  });
});
