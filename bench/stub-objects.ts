// The objects of a cluster at Kubernetes' limits, as the API server would write them. They are made when asked for.
import { DEFAULT_NODE_SELECTOR, FINALIZER, MANAGED_BY } from '../src/domain/names/names.js';

export const [NODE_COUNT, POD_COUNT] = [5000, 150_000];
const [DAEMON_SETS, REPLICAS] = [3, 10];
const DAEMON_COUNT = DAEMON_SETS * NODE_COUNT;
const WORKLOAD_COUNT = (POD_COUNT - DAEMON_COUNT) / REPLICAS;
/** The last tenth of the workloads are StatefulSets, in which each pod has labels and a claim of its own. */
const DEPLOYMENT_COUNT = 0.9 * WORKLOAD_COUNT;
const TIME = '2026-01-01T00:00:00Z';
const [ZONE, HOST] = ['topology.kubernetes.io/zone', 'kubernetes.io/hostname'];

const hex = (number, digits) => number.toString(16).padStart(digits, '0');
const uidOf = (kind, index) => `${hex(kind, 8)}-0000-4000-8000-${hex(index, 12)}`;
const nodeNameOf = (index) => `ip-10-0-${index >> 8}-${index & 255}.us-west-2.compute.internal`;
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const isObject = (value) => typeof value === 'object' && value !== null;

/** The tree in which server-side apply records who set each field. */
function fieldsOf(value) {
  const entries = Array.isArray(value)
    ? value.filter(isObject).map((item) => [`k:{"name":"${item.name ?? item.type ?? item.key}"}`, item])
    : Object.entries(isObject(value) ? value : {}).map(([key, item]) => [`f:${key}`, item]);
  return Object.fromEntries(entries.map(([key, item]) => [key, fieldsOf(item)]));
}

function jsonOf({ metadata, spec, status }) {
  const entry = (manager, fields) => ({
    manager,
    operation: 'Update',
    apiVersion: 'v1',
    time: TIME,
    fieldsType: 'FieldsV1',
    fieldsV1: fieldsOf(fields),
  });
  const { labels, annotations, ownerReferences } = metadata;
  const managedFields = [
    entry('kube-controller-manager', {
      metadata: { labels, annotations, ownerReferences },
      // The scheduler's binding leaves no managed field.
      spec: Object.fromEntries(Object.entries(spec).filter(([key]) => key !== 'nodeName')),
    }),
    entry('kubelet', { status }),
  ];
  return JSON.stringify({
    metadata: { ...metadata, resourceVersion: '1', creationTimestamp: TIME, managedFields },
    spec,
    status,
  });
}

function nodeOf(index) {
  const [name, zone] = [nodeNameOf(index), `us-west-2${'abc'[index % 3]}`];
  const allocatable = { cpu: '32', memory: '128Gi', pods: '110', 'ephemeral-storage': '100Gi' };
  const labels = {
    [HOST]: name,
    [ZONE]: zone,
    'kubernetes.io/os': 'linux',
    'kubernetes.io/arch': 'amd64',
    'node.kubernetes.io/instance-type': 'm6i.8xlarge',
    'topology.kubernetes.io/region': 'us-west-2',
    'eks.amazonaws.com/nodegroup': `group-${index % 20}`,
    'eks.amazonaws.com/capacityType': 'ON_DEMAND',
    'mortise.sh/managed': 'true',
  };
  const annotations = { [MANAGED_BY]: DEFAULT_NODE_SELECTOR };
  return jsonOf({
    metadata: { name, uid: uidOf(1, index), labels, annotations, finalizers: [FINALIZER] },
    spec: { providerID: `aws:///${zone}/i-${hex(index, 17)}` },
    status: {
      allocatable,
      capacity: allocatable,
      addresses: ['InternalIP', 'InternalDNS', 'Hostname'].map((type) => ({ type, address: name })),
      conditions: ['MemoryPressure', 'DiskPressure', 'PIDPressure', 'Ready'].map((type) => ({
        type,
        status: type === 'Ready' ? 'True' : 'False',
        lastTransitionTime: TIME,
      })),
      images: times(30, (image) => ({ names: [`example.com/app@sha256:${hex(image, 64)}`], sizeBytes: 1e8 })),
    },
  });
}

function workloadOf(number) {
  const kind = number < 0 ? 'DaemonSet' : number < DEPLOYMENT_COUNT ? 'Deployment' : 'StatefulSet';
  const name = number < 0 ? `node-agent${number}` : `checkout-service-${number}`;
  const labels = {
    'app.kubernetes.io/name': name,
    'app.kubernetes.io/instance': `${name}-production`,
    'app.kubernetes.io/version': `1.${Math.abs(number) % 50}.0`,
    'app.kubernetes.io/managed-by': 'Helm',
    'helm.sh/chart': `${name}-1.0.0`,
  };
  return { kind, name, labels, namespace: number < 0 ? 'kube-system' : `team-${Math.floor(number / 30)}` };
}

function specOf({ kind, name, labels }, number) {
  const labelSelector = { matchLabels: { 'app.kubernetes.io/name': labels['app.kubernetes.io/name'] } };
  const apart = { requiredDuringSchedulingIgnoredDuringExecution: [{ labelSelector, topologyKey: HOST }] };
  const spread = { labelSelector, topologyKey: ZONE, maxSkew: 2, whenUnsatisfiable: 'DoNotSchedule' };
  const ownNode = { matchFields: [{ key: 'metadata.name', operator: 'In', values: ['@node@'] }] };
  const pinned = { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [ownNode] } };
  const rules = [{ affinity: { podAntiAffinity: apart } }, { topologySpreadConstraints: [spread] }, {}];
  const pressures = ['disk-pressure', 'memory-pressure', 'pid-pressure', 'unschedulable'];
  return {
    nodeName: '@node@',
    serviceAccountName: name,
    containers: ['main', 'proxy'].map((container) => ({
      name: container,
      image: `111122223333.dkr.ecr.us-west-2.amazonaws.com/${name}/${container}:1.0.0`,
      env: times(6, (index) => ({ name: `SETTING_${index}`, value: `${name}-${index}` })),
      ports: [{ name: container, containerPort: 8080, protocol: 'TCP' }],
      resources: { requests: { cpu: `${100 + 50 * (Math.abs(number) % 8)}m`, memory: '512Mi' } },
      readinessProbe: { httpGet: { path: '/ready', port: 8080 }, periodSeconds: 10 },
      volumeMounts: [{ name: 'token-@id@', mountPath: '/var/run/secrets/kubernetes.io/serviceaccount' }],
    })),
    volumes: [
      { name: 'token-@id@', projected: { sources: [{ serviceAccountToken: { path: 'token' } }] } },
      kind === 'StatefulSet'
        ? { name: 'data', persistentVolumeClaim: { claimName: `data-${name}-@id@` } }
        : { name: 'data', emptyDir: {} },
    ],
    tolerations: ['not-ready', 'unreachable', ...(kind === 'DaemonSet' ? pressures : [])].map((key) => ({
      key: `node.kubernetes.io/${key}`,
      operator: 'Exists',
      effect: pressures.includes(key) ? 'NoSchedule' : 'NoExecute',
    })),
    ...(kind === 'DaemonSet' ? { affinity: { nodeAffinity: pinned } } : rules[number % 3]),
  };
}

/** The pods of one workload differ only where this has a word between two at signs. */
function podTemplateOf(number) {
  const workload = workloadOf(number);
  const { kind, name, namespace, labels } = workload;
  const hash = hex(Math.abs(number), 10);
  const owner = kind === 'Deployment' ? { kind: 'ReplicaSet', name: `${name}-${hash}` } : { kind, name };
  const ownLabels = {
    Deployment: { 'pod-template-hash': hash },
    DaemonSet: { 'controller-revision-hash': hash },
    StatefulSet: { 'controller-revision-hash': hash, 'statefulset.kubernetes.io/pod-name': `${name}-@id@` },
  };
  const spec = specOf(workload, number);
  return jsonOf({
    metadata: {
      name: `${owner.name}-@id@`,
      namespace,
      uid: '@uid@',
      labels: { ...labels, ...ownLabels[kind] },
      annotations: { 'checksum/config': hex(Math.abs(number), 64), 'prometheus.io/scrape': 'true' },
      ownerReferences: [
        { apiVersion: 'apps/v1', ...owner, uid: uidOf(2, number + DAEMON_SETS), controller: true },
      ],
    },
    spec,
    status: {
      phase: 'Running',
      startTime: TIME,
      conditions: ['Initialized', 'Ready', 'ContainersReady', 'PodScheduled'].map((type) => ({
        type,
        status: 'True',
        lastTransitionTime: TIME,
      })),
      containerStatuses: spec.containers.map(({ name: container, image }) => ({
        name: container,
        image,
        imageID: `${image}@sha256:${hex(1, 64)}`,
        containerID: 'containerd://@uid@',
        ready: true,
        restartCount: 0,
        state: { running: { startedAt: TIME } },
      })),
    },
  }).split(/@(id|uid|node)@/);
}

let template = { number: NaN, parts: [] };

/** In each new epoch, a tenth of the pods have been replaced by others. */
function podOf(index, epoch) {
  const number =
    index < DAEMON_COUNT
      ? Math.floor(index / NODE_COUNT) - DAEMON_SETS
      : Math.floor((index - DAEMON_COUNT) / REPLICAS);
  if (template.number !== number) template = { number, parts: podTemplateOf(number) };
  const serial = index % 10 === 0 ? index + epoch * POD_COUNT : index;
  const words = { id: hex(serial, 5), uid: uidOf(3, serial), node: nodeNameOf(index % NODE_COUNT) };
  return template.parts.map((part, place) => (place % 2 ? words[part] : part)).join('');
}

function deploymentOf(number) {
  const { name, namespace, labels } = workloadOf(number);
  const containers = [{ name: 'main', image: `example.com/${name}:1.0.0` }];
  return jsonOf({
    metadata: { name, namespace, labels, uid: uidOf(4, number) },
    spec: { replicas: REPLICAS, template: { metadata: { labels }, spec: { containers } } },
    status: { readyReplicas: REPLICAS },
  });
}

/** By the path that lists them. `itemOf` takes an index and an epoch, and returns JSON. */
export const STUB_LISTS = {
  '/api/v1/nodes': { count: NODE_COUNT, itemOf: nodeOf },
  '/api/v1/pods': { count: POD_COUNT, itemOf: podOf },
  '/apis/apps/v1/deployments': { count: DEPLOYMENT_COUNT, itemOf: deploymentOf },
};
