// Sequences of drains. The scheduler's single rules are held to the real one in test/preflight.
import assert from 'node:assert/strict';
import { PODS_WITH_SCHEDULING } from '../../src/clients/kubernetes/scheduling.js';
import { simulateDrains } from '../../src/domain/placement/drains.js';
import { aLiveNode, aPod } from '../support/facts.js';

const [ZONE, HOST] = ['topology.kubernetes.io/zone', 'kubernetes.io/hostname'];

const node = (name, labels = {}, fields = {}) =>
  aLiveNode({ name, labels: { [HOST]: name, ...labels }, ...fields });
const cpu = (amount) => ({ resources: { requests: { cpu: amount } } });

function pod(name, nodeName, { fields = {}, cores = '0', status = {}, ...spec } = {}) {
  const metadata = {
    name,
    uid: name,
    resourceVersion: '1',
    namespace: 'ns',
    creationTimestamp: '2030-01-01T00:00:00Z',
    labels: { app: name.split('-')[0] },
  };
  const { scheduling, labels, tolerations } = PODS_WITH_SCHEDULING.parse({
    metadata,
    spec: { containers: [{ name: 'main', ...cpu(cores) }], ...spec },
    status,
  });
  return aPod({
    name,
    nodeName,
    scheduling,
    labels,
    tolerations,
    controller: { kind: 'Deployment', name: labels.app },
    ...fields,
  });
}

const term = (app, topologyKey) => ({ labelSelector: { matchLabels: { app } }, topologyKey });
const repelling = (app, key) => ({
  affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term(app, key)] } },
});
const spreading = (app, key, more = {}) => ({
  topologySpreadConstraints: [{ ...term(app, key), maxSkew: 1, whenUnsatisfiable: 'DoNotSchedule', ...more }],
});

/** Drains the nodes whose names begin with "old". */
function outcomes(nodes, pods, { isReplaced = false, ...facts } = {}) {
  const cluster = {
    nodes,
    pods,
    volumeOf: () => undefined,
    volumeLimits: new Map(),
    namespaces: new Map(),
    ...facts,
  };
  const moves = simulateDrains(
    cluster,
    nodes.filter(({ name }) => name.startsWith('old')),
    () => isReplaced,
  );
  return moves.map(
    ({ pod: { name }, placement, isDelayed }) =>
      `${name}: ${placement.nodeName ?? `${placement.outcome}, ${placement.reason}`}${isDelayed ? ', late' : ''}`,
  );
}

describe('where the pods of drained nodes go', () => {
  const two = [node('old'), node('spare')];

  it('counts the room that earlier pods have taken, across nodes', () => {
    assert.deepEqual(
      outcomes(
        [node('old-1'), node('old-2'), node('spare')],
        [pod('a', 'old-1', { cores: '3' }), pod('b', 'old-2', { cores: '3' })],
      ),
      ['a: spare', 'b: nowhere, of 1 node: 1 not enough cpu'],
    );
  });

  it('does not add up the room of several nodes', () => {
    const residents = ['x', 'y'].map((name) => pod(name, name, { cores: '2' }));
    assert.deepEqual(
      outcomes([node('old'), node('x'), node('y')], [pod('a', 'old', { cores: '3' }), ...residents]),
      ['a: nowhere, of 2 nodes: 2 not enough cpu'],
    );
  });

  it('frees the room of finished and terminating pods, and moves no daemon or bare pod', () => {
    const pods = [
      pod('a', 'old', { cores: '4' }),
      pod('daemon', 'old', { fields: { isDaemon: true } }),
      pod('bare', 'old', { fields: { controller: undefined } }),
      pod('done', 'spare', { cores: '4', fields: { phase: 'Succeeded' } }),
      pod('leaving', 'spare', { cores: '4', fields: { deletion: {} } }),
    ];
    assert.deepEqual(outcomes(two, pods), ['a: spare']);
  });

  it('counts overhead, and a sidecar beside a later init container', () => {
    const spec = {
      cores: '1',
      overhead: { cpu: '0.5' },
      initContainers: [{ ...cpu('1'), restartPolicy: 'Always' }, cpu('2')],
    };
    assert.equal(pod('a', 'old', spec).scheduling.requests.cpu, 3500);
  });

  it("gives a replacement the old node's labels, taints and daemons, but not its name or its cordon", () => {
    const old = node(
      'old',
      { gpu: 'yes' },
      { unschedulable: true, taints: [{ key: 'gpu', effect: 'NoSchedule' }] },
    );
    const tolerations = [{ key: 'gpu', operator: 'Exists' }];
    const pods = [
      pod('daemon', 'old', { cores: '2', fields: { isDaemon: true } }),
      pod('big', 'old', { cores: '3', tolerations }),
      pod('gpu', 'old', { nodeSelector: { gpu: 'yes' }, tolerations }),
      pod('intolerant', 'old'),
      pod('pinned', 'old', { nodeSelector: { [HOST]: 'old' }, tolerations }),
    ];
    assert.deepEqual(outcomes([old], pods, { isReplaced: true }), [
      'big: nowhere, of 1 node: 1 not enough cpu',
      'gpu: the replacement of old',
      'intolerant: nowhere, of 1 node: 1 untolerated taint gpu',
      'pinned: nowhere, of 1 node: 1 outside its node selector or affinity',
    ]);
  });

  it('finds no node for a replica that must have one to itself, unless its node is replaced', () => {
    const pods = [pod('db-0', 'old', repelling('db', HOST)), pod('db-1', 'spare', repelling('db', HOST))];
    assert.deepEqual(outcomes(two, pods), ['db-0: nowhere, of 1 node: 1 against its pod anti-affinity']);
    assert.deepEqual(outcomes(two, pods, { isReplaced: true }), ['db-0: the replacement of old']);
  });

  it('sees that a cordoned node holds a spread back until it has gone, unless the spread honors taints', () => {
    const nodes = [node('old', { [ZONE]: 'a' }), node('spare', { [ZONE]: 'b' })];
    const pods = (more) => [
      pod('web-0', 'old', spreading('web', ZONE, more)),
      pod('web-1', 'spare', spreading('web', ZONE, more)),
    ];
    assert.deepEqual(outcomes(nodes, pods()), ['web-0: spare, late']);
    assert.deepEqual(outcomes(nodes, pods({ nodeTaintsPolicy: 'Honor' })), ['web-0: spare']);
  });

  it('moves a pod after the one that it must be beside', () => {
    const affinity = { podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term('z', HOST)] } };
    assert.deepEqual(outcomes(two, [pod('a', 'old', { affinity }), pod('z', 'old')]), [
      'z: spare',
      'a: spare',
    ]);
  });

  const full = [pod('resident', 'spare', { cores: '4' })];
  const withClaim = { fields: { claimNames: ['data'] } };
  const ebs = { name: 'pv', driver: 'ebs.csi.aws.com', topologyLabels: {} };
  const DOUBTS = [
    ['another scheduler', { schedulerName: 'volcano' }, {}, /scheduler of its own, volcano/],
    ['a resource claim', { resourceClaims: [{ name: 'gpu' }] }, {}, /Dynamic Resource Allocation/],
    [
      'an inline disk',
      { volumes: [{ name: 'a', awsElasticBlockStore: {} }] },
      {},
      /inline awsElasticBlockStore/,
    ],
    ['a claim whose volume is not seen', withClaim, {}, /no PersistentVolume/],
    [
      'attachment limits that could not be read',
      withClaim,
      { volumeOf: () => ebs, volumeLimits: undefined },
      /limits of attached volumes/,
    ],
    [
      'a shortage that an autoscaler might fill',
      { cores: '1' },
      { autoscaler: 'Karpenter' },
      /not enough cpu.*Karpenter may add/,
    ],
    ['a member of a gang', { workloadRef: { name: 'training' } }, {}, /its gang/],
    [
      'an extended resource that a device claim backs',
      { cores: '1', status: { extendedResourceClaimStatus: {} } },
      {},
      /Dynamic Resource Allocation/,
    ],
    ['a shortage that preemption might end', { cores: '1', priority: 10 }, {}, /may preempt/],
  ];
  for (const [what, spec, facts, reason] of DOUBTS) {
    it(`does not guess about ${what}`, () => {
      const [outcome] = outcomes(two, [pod('a', 'old', spec), ...full], facts);
      assert.match(outcome, /^a: unknown/);
      assert.match(outcome, reason);
    });
  }

  it('expects no preemption to help a pod that is too large for any node', () =>
    assert.match(outcomes(two, [pod('a', 'old', { cores: '5', priority: 10 }), ...full])[0], /^a: nowhere/));

  it('counts what a pod still has while it is shrunk in place, and not a growth that can never be', () => {
    const having = (cores, conditions = []) => ({
      containerStatuses: [{ name: 'main', ...cpu(cores) }],
      conditions,
    });
    const beside = (resized) =>
      outcomes(two, [pod('a', 'old', { cores: '2' }), pod('b', two[1].name, resized)])[0];
    assert.match(beside({ cores: '1', status: having('3') }), /^a: nowhere/);
    assert.equal(
      beside({
        cores: '9',
        status: having('1', [{ type: 'PodResizePending', status: 'True', reason: 'Infeasible' }]),
      }),
      `a: ${two[1].name}`,
    );
  });

  it('counts on Karpenter, and not on cluster-autoscaler, for a pod that is bound to a zone', () => {
    const inZone = pod('a', 'old', { nodeSelector: { 'topology.kubernetes.io/zone': 'elsewhere' } });
    const nodeTerms = [
      {
        labels: [{ key: 'topology.ebs.csi.aws.com/zone', operator: 'In', values: ['elsewhere'] }],
        fields: [],
      },
    ];
    for (const bound of [inZone, pod('a', 'old', withClaim)]) {
      const outcomeWith = (autoscaler) =>
        outcomes(two, [bound], { autoscaler, volumeOf: () => ({ ...ebs, nodeTerms }) })[0];
      assert.match(outcomeWith('cluster-autoscaler'), /^a: nowhere/);
      assert.match(outcomeWith('Karpenter'), /^a: unknown/);
    }
  });

  it('expects no autoscaler to add a node of a given name, and no preemption from a pod that forgoes it', () => {
    assert.match(
      outcomes(two, [pod('a', 'old', { nodeSelector: { [HOST]: 'old' } })], { autoscaler: 'Karpenter' })[0],
      /nowhere/,
    );
    assert.match(
      outcomes(two, [pod('a', 'old', { cores: '1', priority: 10, preemptionPolicy: 'Never' }), ...full])[0],
      /^a: nowhere/,
    );
  });
});
