import assert from 'node:assert/strict';
import { classManifest } from '../../sandbox/manifests.js';
import { instanceTypeCatalog } from '../../src/clients/aws/instance-types.js';
import { nodeClassSpec } from '../../src/domain/api/ec2-node-class.js';
import { chooseMachines } from '../../src/domain/launch/offers.js';
import { chooseAmis } from '../../src/domain/node-class/amis.js';
import { ofType, ON_DEMAND, OWN_QUIETLY, requiring } from '../support/claim-scene.js';
import { spotWarning, stateChange, TestQueue } from '../support/interruptions.js';
import { nodeOf, usePoolScene } from '../support/pool-scene.js';
import { slowDescribe } from '../support/size.js';

const SPOT = requiring('karpenter.sh/capacity-type', 'spot');
const TYPE = 'node.kubernetes.io/instance-type';
const trait = (name, operator, ...values) => ({
  key: `karpenter.k8s.aws/instance-${name}`,
  operator,
  values,
});

slowDescribe('a launch in a real account', () => {
  const scene = usePoolScene();
  const run = (...flags) => scene.startMortise(['run', ...OWN_QUIETLY, ...flags]);

  for (const hasQueue of [false, true])
    it(`has failed if EC2 ends the instance for its KMS key, ${hasQueue ? 'with' : 'without'} a queue`, async () => {
      const queue = hasQueue && (await TestQueue.create(scene.sandbox, scene.namespace));
      await run(...(queue ? [`--interruption-queue=${scene.namespace}`] : []));
      scene.aws.fleets.failsAfterLaunch = 'Client.InvalidKMSKey.InvalidState';
      const tell = ([instanceId]) => void queue.send(stateChange({ instanceId }, 'shutting-down'));
      if (queue) scene.aws.instances.once('down', tell);

      const pool = await scene.addPool(await scene.readyClass(), { replicas: 1 });
      assert.match(
        (await scene.poolCondition(pool, 'ScalingBlocked', 'LaunchFailed')).message,
        /before it joined \(Client.InvalidKMSKey.InvalidState\). Check that the KMS key/,
      );
      assert.equal(scene.awsCalls('ec2:CreateFleet').length, 1);
    });

  for (const [code, requirement, reason, advice] of [
    ['VcpuLimitExceeded', ON_DEMAND, 'VCPULimitExceeded', /Running On-Demand instances/],
    [
      'AuthFailure.ServiceLinkedRoleCreationNotPermitted',
      SPOT,
      'SpotSLRCreationFailed',
      /AWSServiceRoleForEC2Spot/,
    ],
  ])
    it(`stops at ${code}, and names what is lacking`, async () => {
      await run();
      const tried = new Set();
      scene.aws.fleets.refusal = ({ instanceType }) => tried.add(instanceType) && code;
      const claim = await scene.claim(await scene.readyClass(), { requirements: [requirement] });

      assert.match((await scene.claimCondition(claim, 'Launched', reason)).message, advice);
      assert.deepEqual(
        [...tried].filter((type) => !type.endsWith('.medium')),
        [],
      );
    });

  it('goes straight to on-demand, where the claim allows it, if the account cannot have spot', async () => {
    await run();
    scene.aws.fleets.refusal = ({ capacityType }) =>
      capacityType === 'spot' ? 'MaxSpotInstanceCountExceeded' : undefined;
    const { labels } = await scene.launched(
      await scene.claim(await scene.readyClass(), { requirements: [] }),
    );
    assert.deepEqual(
      [labels['karpenter.sh/capacity-type'], scene.awsCalls('ec2:CreateFleet').length],
      ['on-demand', 2],
    );
  });

  it('names a requirement that is no label value', async () => {
    await run();
    const claim = await scene.claim(await scene.readyClass(), {
      requirements: [requiring('team', 'data science')],
    });
    assert.match(
      (await scene.event(claim.name, 'InvalidRequirements')).message,
      /"data science", which is no label value/,
    );
  });

  it('counts no pods for the ENIs that custom networking takes', async () => {
    await run('--reserved-enis=1');
    assert.equal((await scene.launched(await scene.claim(await scene.readyClass()))).capacity.pods, '20');
  });

  it('passes over the type and zone in which a spot instance was interrupted', async () => {
    const queue = await TestQueue.create(scene.sandbox, scene.namespace);
    await run(`--interruption-queue=${scene.namespace}`);
    const requirements = [
      SPOT,
      ofType('m5.large', 'm6i.large'),
      requiring('topology.kubernetes.io/zone', 'us-west-2a'),
    ];
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1 }, { requirements });

    await queue.send(spotWarning(nodeOf(pool.claims[0])));
    const [{ labels }] = await scene.steady(pool, 1, ({ uid }) => uid !== pool.claims[0].uid);
    assert.deepEqual([pool.claims[0].labels[TYPE], labels[TYPE]], ['m5.large', 'm6i.large']);
  });

  it('chooses machines that can serve from the whole catalogue', async () => {
    scene.aws.catalog.isWhole = true;
    const types = await instanceTypeCatalog(scene.account.ec2)(0).finally(
      () => (scene.aws.catalog.isWhole = false),
    );
    const amis = chooseAmis(
      ['x86_64', 'arm64'].flatMap((architecture) =>
        ['standard', 'nvidia'].map((variant) => ({
          image: { id: architecture + variant, name: '', architecture },
          variant,
        })),
      ),
      0,
    ).amis;
    const market = {
      region: 'us-west-2',
      types,
      amis,
      spec: nodeClassSpec.parse(classManifest('a', {}).spec),
      subnets: [{ id: 'a', zone: 'us-west-2a' }],
      isSoldOut: () => false,
    };
    const chosen = (...requirements) => {
      const { typesBySubnet, lack } = chooseMachines({ labels: {}, requests: {}, requirements }, market);
      return lack ?? typesBySubnet.a.map((name) => types.find((type) => type.name === name));
    };
    const assertAll = (found, predicate) =>
      assert.deepEqual(
        found.filter((type) => !predicate(type)).map(({ name }) => name),
        [],
      );

    assert.ok(types.length > 1000, `${types.length} types`);
    assertAll(
      chosen(trait('cpu', 'Gte', '2')),
      ({ name, memoryMib }) => memoryMib >= 3072 && !name.startsWith('t'),
    );
    assertAll(chosen(trait('category', 'In', 't')), ({ memoryMib }) => memoryMib >= 2048);
    assertAll(
      chosen(trait('gpu-manufacturer', 'In', 'nvidia')),
      ({ devices }) => devices['nvidia.com/gpu'] >= 1,
    );
    assert.match(chosen(trait('family', 'In', 'a1')), /meets karpenter.k8s.aws\/instance-family In a1/);
  });
});
