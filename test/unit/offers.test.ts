import assert from 'node:assert/strict';
import fc from 'fast-check';
import { nodeClassSpec } from '../../src/domain/api/ec2-node-class.js';
import { formatAmounts } from '../../src/domain/kubernetes/quantity.js';
import { selectorOf, withRequiredLabels } from '../../src/domain/kubernetes/well-known-labels.js';
import { resourcesOf } from '../../src/domain/launch/instance-type.js';
import { chooseMachines, offerKey } from '../../src/domain/launch/offers.js';
import { recipeOf, templateOf } from '../../src/domain/launch/template.js';
import { classManifest } from '../support/class-scene.js';
import { SEEDED } from '../support/facts.js';

const CPU = 'karpenter.k8s.aws/instance-cpu';
const FAMILY = 'karpenter.k8s.aws/instance-family';
const specWith = (fields = {}) => nodeClassSpec.parse(classManifest('a', fields).spec);

const aType = (name, vcpus, memoryGib, addressablePods, fields = {}) => ({
  name,
  vcpus,
  addressablePods,
  memoryMib: memoryGib * 1024,
  labels: { 'kubernetes.io/arch': 'amd64', [CPU]: String(vcpus), [FAMILY]: name.split('.')[0] },
  zones: ['a', 'b'],
  capacityTypes: ['spot', 'on-demand'],
  devices: {},
  tier: 'ordinary',
  ...fields,
});
const TYPES = [
  aType('m5.large', 2, 8, 29),
  aType('c5.large', 2, 4, 29, { zones: ['a'] }),
  aType('m5.xlarge', 4, 16, 58),
  aType('c5.xlarge', 4, 8, 58),
  aType('r5.xlarge', 4, 32, 58),
  aType('m5.4xlarge', 16, 64, 234),
  aType('m3.medium', 1, 4, 29, { tier: 'special' }),
];
const SUBNETS = [
  { id: 'roomy-a', zone: 'a' },
  { id: 'tight-a', zone: 'a' },
  { id: 'only-b', zone: 'b' },
];

function choose(requirements = [], { requests = {}, labels = {}, needs = undefined, ...market } = {}) {
  const amis = [
    { id: 'ami-1', requirements: [{ key: 'kubernetes.io/arch', operator: 'In', values: ['amd64'] }] },
  ];
  return chooseMachines(
    {
      requirements: selectorOf(
        requirements.map(([key, operator, ...values]) => ({
          key,
          operator,
          values,
          minValues: market.minValues,
        })),
      ),
      requests,
      labels,
      needs,
    },
    {
      region: 'r',
      types: TYPES,
      spec: specWith(),
      amis,
      subnets: SUBNETS,
      isSoldOut: () => false,
      ...market,
    },
  );
}
const typesOf = (choice) => choice.lack ?? [...new Set(Object.values(choice.typesBySubnet).flat())].join();

describe('the choice of machines', () => {
  it('is the smallest ordinary size, spot first, in the roomiest subnet of each zone that has it', () => {
    assert.deepEqual(choose(), {
      capacityType: 'spot',
      imageId: 'ami-1',
      maxPods: 29,
      tenancy: 'default',
      typesBySubnet: { 'roomy-a': ['c5.large', 'm5.large'], 'only-b': ['m5.large'] },
    });
  });

  for (const [requirement, expected] of [
    [[FAMILY, 'In', 'r5'], 'r5.xlarge'],
    [[FAMILY, 'NotIn', 'c5'], 'm5.large'],
    [[FAMILY, 'In', 'm3'], 'm3.medium'],
    [[FAMILY, 'Exists'], 'c5.large,m5.large'],
    [[FAMILY, 'DoesNotExist'], /meets karpenter.k8s.aws\/instance-family DoesNotExist/],
    [[CPU, 'Gt', '4'], 'm5.4xlarge'],
    [[CPU, 'Gte', '4'], 'c5.xlarge,m5.xlarge,r5.xlarge'],
    [[CPU, 'Lt', '2'], 'm3.medium'],
    [[CPU, 'Lte', '2'], 'c5.large,m5.large'],
    [['failure-domain.beta.kubernetes.io/zone', 'In', 'b'], 'm5.large'],
    [['kubernetes.io/os', 'In', 'windows'], /meets kubernetes.io\/os In windows/],
    [['karpenter.sh/capacity-type', 'In', 'reserved'], /capacity-type In reserved/],
    [['team', 'In', 'a'], 'c5.large,m5.large'],
  ]) {
    it(`follows ${requirement.join(' ')}`, () =>
      (typeof expected === 'string' ? assert.equal : assert.match)(typesOf(choose([requirement])), expected));
  }

  it("fits requests into what is allocatable, and takes the claim's own labels as requirements", () => {
    assert.equal(typesOf(choose([], { requests: { cpu: '2' } })), 'c5.xlarge,m5.xlarge,r5.xlarge');
    assert.equal(typesOf(choose([], { requests: { memory: '6Gi', pods: 29 } })), 'm5.large');
    assert.match(typesOf(choose([], { requests: { 'example.com/widget': 1 } })), /room for the requests/);
    assert.equal(typesOf(choose([], { labels: { [FAMILY]: 'r5' } })), 'r5.xlarge');
    assert.match(typesOf(choose([['team', 'In', 'a']], { labels: { team: 'b' } })), /meets team In a/);
  });

  it('prefers a size that meets minValues, and refuses where no choice could', () => {
    assert.equal(typesOf(choose([[FAMILY, 'Exists']], { minValues: 3 })), 'c5.xlarge,m5.xlarge,r5.xlarge');
    assert.match(typesOf(choose([[FAMILY, 'Exists']], { minValues: 5 })), /Fewer than 5 values/);
  });

  it('takes small on-demand before huge spot, and comes to an end when all is sold out', () => {
    const soldOut = new Set();
    const order = [];
    for (
      let choice;
      !(choice = choose([[FAMILY, 'In', 'm5']], { isSoldOut: (key) => soldOut.has(key) })).lack;
    ) {
      order.push(`${choice.capacityType} ${typesOf(choice)}`);
      for (const [subnet, [type]] of Object.entries(choice.typesBySubnet))
        soldOut.add(offerKey(choice.capacityType, type, subnet));
    }
    assert.deepEqual(
      [...new Set(order)],
      [
        'spot m5.large',
        'spot m5.xlarge',
        'on-demand m5.large',
        'on-demand m5.xlarge',
        'spot m5.4xlarge',
        'on-demand m5.4xlarge',
      ],
    );
  });

  it("keeps a replacement in its old node's zone unless that is sold out, and always where its pods' volumes are", () => {
    const needs = { zone: 'b', requirements: [], requests: {} };
    const pinned = {
      ...needs,
      requirements: [{ key: 'topology.kubernetes.io/zone', operator: 'In', values: ['b'] }],
    };
    const isSoldOut = (key) => key.endsWith('only-b');
    assert.deepEqual(choose([], { needs }).typesBySubnet, { 'only-b': ['m5.large'] });
    assert.deepEqual(Object.keys(choose([], { needs, isSoldOut }).typesBySubnet), ['roomy-a']);
    assert.match(choose([], { needs: pinned, isSoldOut }).lack, /no capacity/);
  });

  it("has room for the old node's pods, unless the pool allows no such machine", () => {
    const needs = { requirements: [], requests: { cpu: 3, memory: 20e9 } };
    assert.equal(typesOf(choose([], { needs })), 'r5.xlarge');
    assert.equal(typesOf(choose([[CPU, 'Lte', '2']], { needs })), 'c5.large,m5.large');
  });

  it('passes over the type and zone of a spot interruption, while there is any other', () => {
    const wasInterrupted = (type, zone) => type === 'm5.large' && zone === 'a';
    assert.deepEqual(choose([], { wasInterrupted }).typesBySubnet, {
      'roomy-a': ['c5.large'],
      'only-b': ['m5.large'],
    });
    assert.equal(
      typesOf(choose([], { wasInterrupted: () => true, barred: ['on-demand'] })),
      'c5.large,m5.large',
    );
  });

  it('gives a label to any requirement on a custom key that some value could meet', () => {
    const bounds = fc.record({ low: fc.nat(20), width: fc.integer({ min: 2, max: 9 }) });
    fc.assert(
      fc.property(bounds, ({ low, width }) => {
        const requirements = selectorOf([
          { key: 'n', operator: 'Gt', values: [`${low}`] },
          { key: 'n', operator: 'Lt', values: [`${low + width}`] },
          { key: 'x', operator: 'Exists' },
          { key: 'y', operator: 'NotIn', values: ['a'] },
        ]);
        assert.deepEqual(withRequiredLabels({}, requirements), { n: `${low + 1}`, x: 'true' });
      }),
      SEEDED,
    );
  });

  it("works out what is allocatable from the class's reservations and disks", () => {
    const allocatable = (fields) => formatAmounts(resourcesOf(TYPES[0], specWith(fields)).allocatable);
    assert.deepEqual(allocatable(), {
      cpu: '1930m',
      memory: '6903Mi',
      pods: '29',
      'ephemeral-storage': '17Gi',
    });
    const kubelet = {
      podsPerCore: 5,
      kubeReserved: { cpu: '500m', memory: '1Gi' },
      systemReserved: { cpu: '100m' },
      evictionHard: { 'memory.available': '1Gi', 'nodefs.available': '100%' },
    };
    const blockDeviceMappings = [{ deviceName: '/dev/xvda', ebs: { volumeSize: '100Gi' } }];
    assert.deepEqual(allocatable({ kubelet, blockDeviceMappings }), {
      cpu: '1400m',
      memory: '5529Mi',
      pods: '10',
      'ephemeral-storage': '99Gi',
    });
  });
});

describe('a launch template', () => {
  const claim = {
    labels: { team: 'a', 'node-role.kubernetes.io/worker': '' },
    requirements: [],
    taints: [],
    startupTaints: [],
  };
  const cluster = { name: 'prod', endpoint: 'https://api', caBundle: 'Q0E=', serviceCidr: '10.0.0.0/16' };
  const template = (fields = {}, { uid = 'uid-1', details = cluster } = {}) =>
    templateOf(recipeOf(claim, { name: 'a', uid, status: {} }, choose()), specWith(fields), details, {
      cluster: 'prod',
      clusterUid: 'c',
    });

  it("is named by its content and its class's UID, not by the order of keys or by selectors", () => {
    const { name } = template({ tags: { a: '1', b: '2' } });
    assert.equal(
      template({ tags: { b: '2', a: '1' }, subnetSelectorTerms: [{ id: 'subnet-1' }] }).name,
      name,
    );
    assert.notEqual(template({ tags: { a: '1', b: '2' } }, { uid: 'uid-2' }).name, name);
    assert.notEqual(template({ tags: { a: '1', b: '2' }, userData: 'echo' }).name, name);
  });

  it("has each family's disks, rounds sizes up, and leaves out labels that a kubelet may not set", () => {
    const disks = (fields) =>
      template(fields).data.BlockDeviceMappings?.map(
        ({ DeviceName, Ebs }) => `${DeviceName} ${Ebs.VolumeSize}`,
      );
    const alias = (name) => ({ amiSelectorTerms: [{ alias: `${name}@latest` }] });
    assert.deepEqual(
      [
        alias('al2'),
        alias('bottlerocket'),
        alias('windows2022'),
        { amiFamily: 'Custom' },
        { blockDeviceMappings: [{ deviceName: 'x', ebs: { volumeSize: '100G' } }] },
      ].map(disks),
      [['/dev/xvda 20'], ['/dev/xvda 4', '/dev/xvdb 20'], ['/dev/sda1 50'], undefined, ['x 94']],
    );
    assert.match(
      atob(template().data.UserData),
      /--node-labels=karpenter.k8s.aws\/ec2nodeclass=a,karpenter.sh\/capacity-type=spot,karpenter.sh\/do-not-sync-taints=true,team=a"/,
    );
  });

  it('is refused if EKS gives no endpoint', () =>
    assert.equal(template({}, { details: { ...cluster, endpoint: '' } }).reason, 'ClusterDetailsUnknown'));

  it('gets an IPv6 address in an IPv6 cluster, and is refused for AL2023 without a service range', () => {
    assert.equal(
      template({}, { details: { ...cluster, serviceCidr: 'fd00::/108' } }).data.NetworkInterfaces[0]
        .PrimaryIpv6,
      true,
    );
    assert.equal(
      template({}, { details: { ...cluster, serviceCidr: undefined } }).reason,
      'ClusterCIDRResolutionFailed',
    );
  });
});
