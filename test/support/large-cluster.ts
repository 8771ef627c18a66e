// The facts of a large cluster, with no API server. A third of the workloads keep their pods apart, and a third spread them.
import { PODS_WITH_SCHEDULING } from '../../src/clients/kubernetes/scheduling.js';
import { workloadKeyOf } from '../../src/domain/kubernetes/objects.js';
import { aLiveNode, aPod, factsOf } from './facts.js';

const [ZONE, HOST] = ['topology.kubernetes.io/zone', 'kubernetes.io/hostname'];

export const aHost = (name, labels = {}) => aLiveNode({ name, labels: { [HOST]: name, ...labels } });

/** The pods of one Deployment, one on each of `nodeNames`. */
export function replicasOf(app, nodeNames, spec = {}) {
  const { scheduling, labels } = PODS_WITH_SCHEDULING.parse({
    metadata: {
      name: app,
      uid: app,
      resourceVersion: '1',
      namespace: 'ns',
      creationTimestamp: '2030-01-01T00:00:00Z',
      labels: { app },
    },
    spec: { containers: [{ resources: { requests: { cpu: '100m' } } }], ...spec },
    status: {},
  });
  const controller = { kind: 'Deployment', name: app };
  return nodeNames.map((nodeName, index) =>
    aPod({ name: `${app}-${index}`, nodeName, scheduling, labels, controller }),
  );
}

function grouped(pods, keyOf) {
  const groups = new Map(pods.map((pod) => [keyOf(pod), []]));
  for (const pod of pods) groups.get(keyOf(pod)).push(pod);
  return groups;
}

export function preflightFactsOf(nodes, pods) {
  const [byNode, byWorkload] = [grouped(pods, ({ nodeName }) => nodeName), grouped(pods, workloadKeyOf)];
  return {
    placement: { nodes, pods, volumeOf: () => undefined },
    pdbs: [],
    webhooks: [],
    podsBehind: () => [],
    servicesOf: () => [],
    workloadOf: (key) => ({ pods: byWorkload.get(key) ?? [] }),
    factsOf: (node) => factsOf({ node, pods: byNode.get(node.name) ?? [] }),
  };
}

/** Each node runs 30 pods, and each workload has 10. */
export function largeCluster(nodeCount) {
  const nodes = Array.from({ length: nodeCount }, (_, index) =>
    aHost(`node-${index}`, { [ZONE]: 'abc'[index % 3] }),
  );
  const pods = Array.from({ length: 3 * nodeCount }, (_, number) => {
    const app = `app-${number}`;
    const term = (topologyKey) => ({ labelSelector: { matchLabels: { app } }, topologyKey });
    const rules = [
      { affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term(HOST)] } } },
      { topologySpreadConstraints: [{ ...term(ZONE), maxSkew: 2, whenUnsatisfiable: 'DoNotSchedule' }] },
      {},
    ];
    const names = Array.from({ length: 10 }, (_, replica) => nodes[(10 * number + replica) % nodeCount].name);
    return replicasOf(app, names, rules[number % 3]);
  });
  return preflightFactsOf(nodes, pods.flat());
}
