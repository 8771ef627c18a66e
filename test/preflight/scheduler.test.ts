// Holds the placement rules to the real kube-scheduler, on random clusters.
import assert from 'node:assert/strict';
import fc from 'fast-check';
import { nodeManifest, objectPath } from '../../sandbox/manifests.js';
import { parseNode } from '../../src/clients/kubernetes/nodes.js';
import { podPath } from '../../src/clients/kubernetes/pods.js';
import {
  listNamespaceLabels,
  listVolumeLimits,
  PODS_WITH_SCHEDULING,
} from '../../src/clients/kubernetes/scheduling.js';
import { VOLUMES } from '../../src/clients/kubernetes/workloads.js';
import { SimulatedCluster } from '../../src/domain/placement/cluster.js';
import { runAtOnce } from '../../src/domain/primitives/sliced.js';
import { SEEDED } from '../support/facts.js';
import { until, useScene } from '../support/scene.js';
import { scaled, sized, slowDescribe } from '../support/size.js';

const CLUSTERS = scaled(sized(2, 8), 100);
const [NODES_EACH, PODS_EACH] = [4, 30];
const [ZONE, HOST, DRIVER] = ['topology.kubernetes.io/zone', 'kubernetes.io/hostname', 'ebs.csi.aws.com'];

const oneOf = fc.constantFrom;
/** It is absent about `odds` times for each time that it is there. */
const rarely = (odds, arbitrary) =>
  fc.oneof({ weight: odds, arbitrary: fc.constant(undefined) }, { weight: 1, arbitrary });
const someOf = (arbitrary) => fc.array(arbitrary, { minLength: 1, maxLength: 2 });

const zone = oneOf('a', 'b', 'c');
const app = oneOf('web', 'db', 'cache');
const nodes = fc.record({
  labels: fc.record({
    [ZONE]: fc.option(zone, { nil: undefined, freq: 8 }),
    disk: oneOf('ssd', 'hdd'),
    size: oneOf('1', '2', '3'),
  }),
  taints: rarely(
    3,
    someOf(oneOf('NoSchedule', 'PreferNoSchedule')).map((effects) =>
      [...new Set(effects)].map((effect) => ({ key: 'dedicated', value: 'db', effect })),
    ),
  ),
  unschedulable: rarely(8, fc.constant(true)),
  allocatable: fc.record({
    cpu: oneOf('2', '3900m', '8'),
    memory: oneOf('4Gi', '8G'),
    pods: oneOf('4', '110', '110'),
    'example.com/gpu': oneOf('0', '1'),
  }),
});

const requests = fc.record({
  requests: fc.record({ cpu: oneOf('0', '100m', '0.3', '1100m'), memory: oneOf('0', '100Mi', '1.5Gi') }),
});
const ports = rarely(
  5,
  fc
    .record({
      hostPort: oneOf(80, 81),
      containerPort: fc.constant(80),
      protocol: oneOf('TCP', 'UDP'),
      hostIP: oneOf(undefined, '10.0.0.1', '10.0.0.2'),
    })
    .map((port) => [port]),
);
const labelSelector = fc.oneof(
  app.map((value) => ({ matchLabels: { app: value } })),
  fc
    .record({ key: fc.constant('app'), operator: oneOf('In', 'NotIn'), values: someOf(app) })
    .map((one) => ({ matchExpressions: [one] })),
);
const required = (terms) => fc.record({ requiredDuringSchedulingIgnoredDuringExecution: terms });
const podTerms = required(
  someOf(
    fc.record({
      labelSelector,
      topologyKey: oneOf(ZONE, HOST),
      namespaceSelector: rarely(3, oneOf({}, { matchLabels: { team: 'other' } })),
    }),
  ),
);
const nodeRequirement = fc.oneof(
  fc.record({ key: fc.constant(ZONE), operator: oneOf('In', 'NotIn'), values: someOf(zone) }),
  fc.record({ key: fc.constant('size'), operator: oneOf('Gt', 'Lt'), values: fc.constant(['2']) }),
  fc.record({ key: fc.constant(ZONE), operator: oneOf('Exists', 'DoesNotExist') }),
);
const spread = fc
  .record({
    labelSelector,
    topologyKey: oneOf(ZONE, HOST),
    maxSkew: oneOf(1, 1, 2),
    whenUnsatisfiable: fc.constant('DoNotSchedule'),
    minDomains: rarely(3, oneOf(2, 4)),
    nodeTaintsPolicy: oneOf(undefined, 'Honor'),
    nodeAffinityPolicy: oneOf(undefined, 'Ignore'),
    matchLabelKeys: rarely(3, fc.constant(['version'])),
  })
  .map((constraint) => [constraint]);
const gpu = { requests: { 'example.com/gpu': '1' }, limits: { 'example.com/gpu': '1' } };

const pods = fc.record({
  nominee: fc.nat(NODES_EACH - 1),
  isInOtherNamespace: oneOf(false, false, true),
  labels: fc.record({ app, version: oneOf('1', '2') }),
  volumeZone: rarely(3, zone),
  containers: fc.tuple(
    fc.record({ resources: fc.oneof({ weight: 12, arbitrary: requests }, fc.constant(gpu)), ports }),
  ),
  initContainers: rarely(
    2,
    someOf(fc.record({ resources: requests, restartPolicy: oneOf(undefined, 'Always') })),
  ),
  nodeSelector: rarely(5, fc.record({ disk: oneOf('ssd', 'hdd') })),
  tolerations: rarely(
    1,
    oneOf(
      [{ operator: 'Exists' }],
      [{ key: 'dedicated', value: 'db' }],
      [{ key: 'dedicated', value: 'web' }],
      [{ key: 'dedicated', operator: 'Exists', effect: 'NoExecute' }],
    ),
  ),
  topologySpreadConstraints: rarely(2, spread),
  affinity: fc.record({
    nodeAffinity: rarely(
      4,
      required(
        fc.record({ nodeSelectorTerms: someOf(fc.record({ matchExpressions: someOf(nodeRequirement) })) }),
      ),
    ),
    podAffinity: rarely(5, podTerms),
    podAntiAffinity: rarely(7, podTerms),
  }),
});

const exactly = (count, arbitrary) => fc.array(arbitrary, { minLength: count, maxLength: count });
const CASES = fc.sample(fc.record({ nodes: exactly(NODES_EACH, nodes), pods: exactly(PODS_EACH, pods) }), {
  seed: Number(process.env.SEED ?? SEEDED.seed),
  numRuns: CLUSTERS,
  unbiased: true,
});

const nodeName = (cluster, index) => `random-${cluster}-${index}`;
const named = (containers, prefix) =>
  containers?.map((fields, index) => ({ name: prefix + index, image: 'pause', ...fields }));

function volumeManifests(namespace, name, zone) {
  const [accessModes, volumeName] = [['ReadWriteOnce'], `${namespace}-${name}`];
  const nodeSelectorTerms = [{ matchExpressions: [{ key: ZONE, operator: 'In', values: [zone] }] }];
  return [
    {
      apiVersion: 'v1',
      kind: 'PersistentVolume',
      metadata: { name: volumeName },
      spec: {
        accessModes,
        capacity: { storage: '1Gi' },
        claimRef: { namespace, name },
        csi: { driver: DRIVER, volumeHandle: volumeName },
        nodeAffinity: { required: { nodeSelectorTerms } },
      },
    },
    {
      apiVersion: 'v1',
      kind: 'PersistentVolumeClaim',
      metadata: { name, namespace, annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } },
      spec: { accessModes, resources: { requests: { storage: '1Gi' } }, volumeName },
    },
  ];
}

slowDescribe('placement, beside the real kube-scheduler', () => {
  const scene = useScene();
  const refusals = new Set();

  // These come first, so that the scheduler has long seen them when they matter.
  before(async () => {
    for (const name of CASES.flatMap((one, cluster) =>
      one.nodes.map((_node, index) => nodeName(cluster, index)),
    )) {
      const drivers = [{ name: DRIVER, nodeID: name, allocatable: { count: 1 } }];
      await scene.sandbox.create({
        apiVersion: 'storage.k8s.io/v1',
        kind: 'CSINode',
        metadata: { name },
        spec: { drivers },
      });
    }
  });
  after(() => scene.api.delete('/apis/storage.k8s.io/v1/csinodes'));

  /** The scheduler tries a pod's nominated node before any other, which lets the test ask about one node. */
  async function schedule(manifest, nominatedNodeName, isExpectedToFit) {
    const path = objectPath(manifest);
    await scene.api.patch(`${path}/status`, 'merge', { status: { nominatedNodeName } });
    await scene.api.patch(path, 'merge', { spec: { schedulingGates: null } });
    return until(
      `the scheduler has judged ${JSON.stringify(manifest)}`,
      async () => {
        const { spec, status } = await scene.api.get(path);
        const refusal = status.conditions.find(({ reason }) => reason === 'Unschedulable');
        if (spec.nodeName) return { chosen: spec.nodeName };
        return refusal && (isExpectedToFit ? assert.fail(refusal.message) : {});
      },
      { everyMs: 10 },
    );
  }

  for (const [number, generated] of CASES.entries()) {
    it(`agrees on each of ${PODS_EACH} pods in random cluster ${number}`, async () => {
      const { api, sandbox, namespace } = scene;
      const other = `${namespace}-other`;
      await sandbox.create({
        apiVersion: 'v1',
        kind: 'Namespace',
        metadata: { name: other, labels: { team: 'other' } },
      });
      const namespaceOf = (pod) => (pod.isInOtherNamespace ? other : namespace);
      for (const [index, pod] of generated.pods.entries()) {
        if (!pod.volumeZone) continue;
        const [volume, claim] = volumeManifests(namespaceOf(pod), `pod-${index}`, pod.volumeZone);
        await sandbox.create(volume, claim);
        await api.patch(`${objectPath(volume)}/status`, 'merge', { status: { phase: 'Bound' } });
      }

      const created = [];
      for (const [index, { labels, allocatable, ...spec }] of generated.nodes.entries()) {
        const manifest = nodeManifest(nodeName(number, index), undefined, labels);
        created.push(
          parseNode(
            await api.create('/api/v1/nodes', {
              ...manifest,
              spec,
              status: { ...manifest.status, allocatable },
            }),
          ),
        );
      }
      const volumes = (await api.list(VOLUMES.path, VOLUMES.parse)).items;
      const cluster = runAtOnce(
        SimulatedCluster.of({
          nodes: created,
          pods: [],
          volumeOf: (wanted) =>
            volumes.find(({ claim }) => claim.name === wanted.name && claim.namespace === wanted.namespace),
          volumeLimits: await listVolumeLimits(api),
          namespaces: await listNamespaceLabels(api),
        }),
      );

      // Once the scheduler has placed a pod on the last Node, it has seen them all.
      const first = {
        nominee: NODES_EACH - 1,
        containers: [{}],
        tolerations: [{ operator: 'Exists' }],
        nodeSelector: { [HOST]: created.at(-1).name },
      };
      for (const [index, pod] of [['first', first], ...generated.pods.entries()]) {
        const { nominee, labels, volumeZone, containers, initContainers, isInOtherNamespace, ...spec } = pod;
        const name = `pod-${index}`;
        const manifest = {
          apiVersion: 'v1',
          kind: 'Pod',
          metadata: { name, namespace: namespaceOf({ isInOtherNamespace }), labels },
          spec: {
            ...spec,
            containers: named(containers, 'main'),
            initContainers: named(initContainers, 'init'),
            volumes: volumeZone && [{ name: 'data', persistentVolumeClaim: { claimName: name } }],
            schedulingGates: [{ name: 'example.com/nominate' }],
          },
        };
        await sandbox.create(manifest);
        const tenant = cluster.tenantOf(PODS_WITH_SCHEDULING.parse(await api.get(objectPath(manifest))));
        const { refusalBy } = cluster.refusalsOf(tenant);
        const reasons = Object.fromEntries(
          created.map((node) => [node.name, refusalBy(cluster.host(node.name))?.reason]),
        );
        const fitting = Object.keys(reasons).filter((node) => !reasons[node]);
        for (const reason of Object.values(reasons))
          refusals.add(reason?.replace(/ (volume \S+|\S+\/\S+|\d+ in use)$/, ''));

        const asked = nodeName(number, nominee);
        const { chosen } = await schedule(manifest, asked, fitting.length > 0);
        const story = JSON.stringify({ chosen, asked, reasons, manifest, nodes: generated.nodes });
        if (fitting.includes(asked)) assert.equal(chosen, asked, story);
        else assert.ok(chosen ? fitting.includes(chosen) : fitting.length === 0, story);
        if (chosen) cluster.bind(tenant, cluster.host(chosen));
        else await api.delete(podPath(manifest.metadata));
      }
      await api.delete(`/api/v1/namespaces/${other}/pods`, { gracePeriodSeconds: 0 });
    });
  }

  it('has met most kinds of refusal on the way', () => {
    assert.ok(refusals.size > sized(9, 14), [...refusals].join());
  });
});
