import assert from 'node:assert/strict';
import {
  CreateSecurityGroupCommand,
  DeregisterImageCommand,
  ModifyInstanceAttributeCommand,
} from '@aws-sdk/client-ec2';
import { CRASH_PODS_AFTER } from '../../sandbox/kubelet.js';
import { NODE_CLASSES, NODE_POOLS } from '../../src/clients/kubernetes/karpenter.js';
import { ofType, OWN_QUIETLY, requiring } from '../support/claim-scene.js';
import { budgets, FROZEN, namesOf, nodeOf, usePoolScene } from '../support/pool-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { boundVolume, mounting } from '../support/volumes.js';

const ZONE = 'topology.kubernetes.io/zone';
/** For a wait that spans whole replacements. */
const PATIENTLY = { timeoutMs: 180_000 };

slowDescribe('a pool that heals', () => {
  const scene = usePoolScene([
    'run',
    ...OWN_QUIETLY,
    '--refresh-interval=3s',
    '--initialization-timeout=30s',
  ]);
  const drift = (pool, template = {}) =>
    scene.editPool(pool, { template: { metadata: { labels: { version: '2' } }, ...template } });
  const isNew = ({ labels }) => labels.version === '2';
  const isOn =
    (imageId) =>
    ({ status }) =>
      status.imageID === imageId;
  const annotate = ({ path }, { name }, annotations) =>
    scene.api.patch(`${path}/${name}`, 'merge', { metadata: { annotations } });
  const halted = (pool, reason) => scene.poolCondition(pool, 'RolloutHalted', reason);
  const spread = {
    topologySpreadConstraints: [
      {
        maxSkew: 1,
        topologyKey: 'kubernetes.io/hostname',
        whenUnsatisfiable: 'ScheduleAnyway',
        labelSelector: { matchLabels: { app: 'web' } },
      },
    ],
  };

  async function poolWithApp(replicas, spec = {}) {
    const nodeClass = await scene.classOnImages();
    const pool = await scene.steadyPool(nodeClass, { replicas, ...spec });
    await scene.workload('Deployment', 'web', replicas, spread);
    return { nodeClass, pool };
  }

  async function assertUnmarked(claims) {
    await until('no mark is left', async () => {
      for (const node of await Promise.all(claims.map((claim) => scene.read(nodeOf(claim)))))
        assert.deepEqual(
          [node.rollout, node.taints, node.unschedulable, node.deadline],
          [undefined, [], false, undefined],
        );
      return true;
    });
  }

  it('halts at an image that crashes its pods, scales up on the proven one until that is deregistered, and tries a newer one with a canary', async () => {
    const { nodeClass, pool } = await poolWithApp(1);
    await scene.account.deprecate(nodeClass.imageId);
    const bad = await nodeClass.publish('v2');
    scene.sandbox.kubelet.crashingImages.set(bad, '0s');

    assert.match((await halted(pool, 'PodsCrashing')).message, /CrashLoopBackOff/);
    assert.deepEqual(namesOf(await scene.steady(pool, 1)), namesOf(pool.claims));
    await assertUnmarked(pool.claims);
    await scene.editPool(pool, { replicas: 2 });
    const proven = await scene.steady(pool, 2, isOn(nodeClass.imageId));
    await halted(pool, 'PodsCrashing');
    assert.match(
      await scene.ok('why', `nodepool/${pool.name}`),
      new RegExp(
        `2 nodes on ${nodeClass.imageId} \\(proven\\); 0 nodes on ${bad} \\(the class's, suspected of the halt\\)[^]*CrashLoopBackOff.*launches from the proven`,
      ),
    );
    assert.match(await scene.metrics(), new RegExp(`mortise_nodepool_halted{nodepool="${pool.name}"} 1`));

    await scene.account.ec2.send(new DeregisterImageCommand({ ImageId: nodeClass.imageId }));
    await scene.editPool(pool, { replicas: 3 });
    assert.match(
      (await scene.poolCondition(pool, 'ScalingBlocked', 'RolloutHalted')).message,
      new RegExp(`${nodeClass.imageId} has been deregistered`),
    );
    assert.deepEqual(namesOf(await scene.steady(pool, 2)), namesOf(proven));
    await scene.editPool(pool, { replicas: 2 });

    const fixed = await nodeClass.publish('v3');
    await halted(pool, 'NoHarmSeen');
    await scene.sandbox.shell(
      `kubectl wait nodepool/${pool.name} --for=condition=RolloutComplete --timeout=300s`,
    );
    assert.deepEqual(
      (await scene.claimsOf(pool)).map(({ status }) => status.imageID),
      [fixed, fixed],
    );
    await assertUnmarked(await scene.claimsOf(pool));
    const { annotations } = (await scene.readPool(pool)).metadata;
    assert.deepEqual(
      [
        JSON.parse(annotations['mortise.sh/proven-images']).amis.map(({ id }) => id),
        annotations['mortise.sh/halted'],
        annotations['mortise.sh/replacements'],
      ],
      [[fixed], undefined, undefined],
    );
  });

  it('catches in its soak an image that crashes later, and replaces a node that is on it already', async () => {
    const { nodeClass, pool } = await poolWithApp(1, FROZEN);
    await annotate(NODE_POOLS, pool, { 'mortise.sh/soak': '1h' });
    const bad = await nodeClass.publish('v2');
    await scene.drifted(pool, 'AMIDrift');
    await scene.editPool(pool, { replicas: 2 });
    assert.equal((await scene.steady(pool, 2)).filter(isOn(bad)).length, 1);
    const early = (await scene.claimsOf(pool)).find(isOn(bad));
    await scene.patchNode(nodeOf(early), { spec: { unschedulable: true } });

    await scene.editPool(pool, budgets({ nodes: '1' }));
    await until('why tells of the soak', async () =>
      /canary for \S+ is at the step Soaking until/.test(await scene.ok('why', `nodepool/${pool.name}`)),
    );
    for (const claim of (await scene.claimsOf(pool)).filter(isOn(bad)))
      await scene.patchNode(nodeOf(claim), { metadata: { labels: { [CRASH_PODS_AFTER]: '0s' } } });
    await halted(pool, 'PodsCrashing');
    const claims = await scene.steady(pool, 2, isOn(nodeClass.imageId), PATIENTLY);
    assert.deepEqual(
      namesOf(pool.claims).filter((name) => !namesOf(claims).includes(name)),
      [],
    );
    assert.match(
      (await scene.event(early.name, 'RolledBack')).message,
      new RegExp(`${bad}, has halted the pool`),
    );
    await scene.keepHistory(scene.poolWorkflow(pool), 'pool-rolled-back');
  });

  it('keeps a class off an image that is too young, says until when, and takes it then', async () => {
    const nodeClass = await scene.classOnImages();
    await annotate(NODE_CLASSES, nodeClass, { 'mortise.sh/ami-min-age': '72h' });
    const pool = await scene.steadyPool(nodeClass, { replicas: 1, ...FROZEN });
    scene.aws.images.set(nodeClass.imageId, {
      creationDate: new Date(Date.now() - 100 * 3_600_000).toISOString(),
    });
    const young = await nodeClass.publish('v2');

    await until('status says so', async () =>
      new RegExp(`ImageTooYoung.*keeps the class off ${young} .* until 2`).test(await scene.ok('status')),
    );
    await scene.lookedAt(pool);
    await scene.drifted(pool, undefined);
    scene.aws.images.set(young, { creationDate: new Date(Date.now() - 72 * 3_600_000).toISOString() });
    await scene.statusWhere(nodeClass, ({ amis }) => amis[0].id === young);
    await scene.drifted(pool, 'AMIDrift');
  });

  it("launches a replacement in its old node's zone, and large enough for its pods", async () => {
    const nodeClass = await scene.readyClass();
    const types = ofType('m5.large', 'm5.4xlarge');
    const pool = await scene.steadyPool(
      nodeClass,
      { replicas: 1 },
      { requirements: [ofType('m5.4xlarge'), requiring(ZONE, 'us-west-2c')] },
    );
    await scene.workload('Deployment', 'web', 1, {
      containers: [{ name: 'main', image: 'pause', resources: { requests: { cpu: '6' } } }],
    });

    await drift(pool, { spec: { requirements: [types] } });
    const [{ labels }] = await scene.steady(pool, 1, isNew, PATIENTLY);
    assert.deepEqual(
      [labels[ZONE], labels['node.kubernetes.io/instance-type']],
      ['us-west-2c', 'm5.4xlarge'],
    );
  });

  it("launches one in the zone of its pod's volume, or not at all", async () => {
    const pool = await scene.steadyPool(
      await scene.readyClass(),
      { replicas: 1 },
      { requirements: [ofType('m5.large'), requiring(ZONE, 'us-west-2b')] },
    );
    const nodeAffinity = {
      required: { nodeSelectorTerms: [{ matchExpressions: [requiring(ZONE, 'us-west-2b')] }] },
    };
    await boundVolume(scene, 'data', {
      csi: { driver: 'ebs.csi.aws.com', volumeHandle: 'data' },
      nodeAffinity,
    });
    await scene.api.patch(`/api/v1/namespaces/${scene.namespace}/persistentvolumeclaims/data`, 'merge', {
      metadata: { annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } },
    });
    await scene.workload('Deployment', 'db', 1, mounting('data'));
    const [{ SubnetId }] = await scene.instancesOf(pool.claims[0]);
    scene.aws.fleets.refusal = ({ subnetId }) =>
      subnetId === SubnetId ? 'InsufficientInstanceCapacity' : undefined;

    await drift(pool, { spec: { requirements: [ofType('r6i.large')] } });
    await halted(pool, 'InsufficientCapacityError');
    assert.deepEqual(
      [namesOf(await scene.steady(pool, 1)), (await scene.readyPods('db')).length],
      [namesOf(pool.claims), 1],
    );
  });

  it('takes off the taint that a Karpenter left in mid-disruption, and tries a node whose PDB opens only on the cordon', async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1 });
    const old = nodeOf(pool.claims[0]);
    await scene.patchNode(old, {
      spec: { taints: [{ key: 'karpenter.sh/disrupted', effect: 'NoSchedule' }] },
    });
    await assertUnmarked(pool.claims);
    const open = await scene.guardedPod(old, 'primary');

    await drift(pool);
    await until('it is cordoned', async () => (await scene.read(old)).unschedulable);
    await open();
    await scene.steady(pool, 1, isNew, PATIENTLY);
  });

  it('drains past a protected pod only at the end of its terminationGracePeriod', async () => {
    const pool = await scene.steadyPool(
      await scene.readyClass(),
      { replicas: 1 },
      { terminationGracePeriod: '3s' },
    );
    await scene.pod(nodeOf(pool.claims[0]), 'precious', {
      annotations: { 'karpenter.sh/do-not-disrupt': 'true' },
      terminationGracePeriodSeconds: 1,
    });
    const old = await scene.read(nodeOf(pool.claims[0]));

    await drift(pool);
    await scene.steady(pool, 1, isNew, PATIENTLY);
    assert.deepEqual((await scene.workflow(old).result()).record.deleted, [`${scene.namespace}/precious`]);
  });

  it('halts at drift that replacement does not cure', async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1 });
    const [{ VpcId }] = await scene.instancesOf(pool.claims[0]);
    const { GroupId } = await scene.account.ec2.send(
      new CreateSecurityGroupCommand({ VpcId, GroupName: scene.namespace, Description: 'Added later' }),
    );
    const tamper = async (claim) => {
      await scene.account.ec2.send(
        new ModifyInstanceAttributeCommand({ InstanceId: nodeOf(claim).instanceId, Groups: [GroupId] }),
      );
      // Mortise would otherwise read the instance again only after five minutes.
      scene.mortise.services.aws.finder.recent.clear();
      await scene.lookedAt(pool);
    };

    await tamper(pool.claims[0]);
    const [second] = await scene.steady(pool, 1, ({ uid }) => uid !== pool.claims[0].uid, PATIENTLY);
    await scene.poolCondition(pool, 'RolloutComplete', 'RolloutComplete');
    await tamper(second);
    assert.match((await halted(pool, 'DriftNotCured')).message, /replaced a node for SecurityGroupDrift/);
    assert.equal(scene.awsCalls('ec2:CreateFleet').length, 2);

    await scene.paste(await scene.poolBlocker(pool, 'RolloutHalted'));
    await scene.steady(pool, 1, ({ uid }) => uid !== second.uid, PATIENTLY);
  });
});
