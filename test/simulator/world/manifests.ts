// The world's workloads and pods, as the API server would show them.
import { GRACE_S } from './kubelet.js';
import { START_MS, timestamp } from './timeline.js';

const HOSTNAME = 'kubernetes.io/hostname';

function metadataOf(name, more = {}) {
  const creationTimestamp = timestamp(START_MS - 3600_000);
  return { name, namespace: 'default', uid: `uid-${name}`, resourceVersion: '1', creationTimestamp, ...more };
}

/** The owner and the labels that each controller gives its pods. */
const OWNERS = {
  Deployment: (name, hash) => ['apps/v1', 'ReplicaSet', `${name}-${hash}`, { 'pod-template-hash': hash }],
  ArgoRollout: (name, hash) => [
    'apps/v1',
    'ReplicaSet',
    `${name}-${hash}`,
    { 'rollouts-pod-template-hash': hash },
  ],
  StatefulSet: (name, hash) => [
    'apps/v1',
    'StatefulSet',
    name,
    { 'controller-revision-hash': `${name}-${hash}` },
  ],
  Operator: (name) => ['core.strimzi.io/v1beta2', 'StrimziPodSet', name, {}],
  DaemonSet: (name, hash) => ['apps/v1', 'DaemonSet', name, { 'controller-revision-hash': hash }],
  Job: (name) => ['batch/v1', 'Job', name, {}],
  ArgoWorkflow: (name) => ['argoproj.io/v1alpha1', 'Workflow', name, {}],
  Spark: (name) => ['v1', 'Pod', `${name}-driver`, { 'spark-role': 'executor' }],
  OpenKruise: (name) => ['apps.kruise.io/v1alpha1', 'DaemonSet', name, {}],
  Longhorn: (_name, _hash, host) => [
    'longhorn.io/v1beta2',
    'InstanceManager',
    `instance-manager-${host}`,
    { 'longhorn.io/component': 'instance-manager' },
  ],
  RookCrashCollector: (_name, hash, host) => [
    'apps/v1',
    'ReplicaSet',
    `rook-ceph-crashcollector-${host}-${hash}`,
    { app: 'rook-ceph-crashcollector', 'pod-template-hash': hash },
  ],
};

/** All that `podTemplate` depends on. */
export function templateKeyOf({ workload, revision, host }) {
  const { name, kind, group, spread, doNotDisrupt } = workload;
  return `${name} ${kind} ${group} ${spread} ${doNotDisrupt} ${revision} ${host?.name}`;
}

export function podTemplate({ workload, revision, host }) {
  const { name, kind, group, spread, doNotDisrupt, isBatch, isPerNode } = workload;
  const [apiVersion, ownerKind, owner, labels] = OWNERS[kind](name, `h${revision}`, host?.name);
  const labelSelector = { matchLabels: { workload: name } };
  const onHost = { matchFields: [{ key: 'metadata.name', operator: 'In', values: [host?.name] }] };
  const affinity = {
    ...(ownerKind === 'DaemonSet' && {
      nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [onHost] } },
    }),
    ...(spread === 'antiAffinity' && {
      podAntiAffinity: {
        requiredDuringSchedulingIgnoredDuringExecution: [{ labelSelector, topologyKey: HOSTNAME }],
      },
    }),
  };
  return {
    metadata: metadataOf(name, {
      labels: { workload: name, ...labels },
      annotations: doNotDisrupt ? { 'karpenter.sh/do-not-disrupt': doNotDisrupt } : {},
      ownerReferences: [{ apiVersion, kind: ownerKind, name: owner, uid: `uid-${owner}`, controller: true }],
    }),
    spec: {
      restartPolicy: isBatch || kind === 'Longhorn' ? 'Never' : 'Always',
      terminationGracePeriodSeconds: GRACE_S,
      containers: [{ name: 'main', resources: { requests: isPerNode ? {} : { cpu: '1' } } }],
      tolerations: kind === 'DaemonSet' ? [{ operator: 'Exists' }] : [],
      nodeSelector: {
        ...(group && { group }),
        ...(kind === 'RookCrashCollector' && { [HOSTNAME]: host.name }),
      },
      affinity,
      topologySpreadConstraints:
        spread === 'hostname'
          ? [{ labelSelector, topologyKey: HOSTNAME, maxSkew: 1, whenUnsatisfiable: 'DoNotSchedule' }]
          : [],
    },
    status: {},
  };
}

export const UNSCHEDULABLE = 'no node is available';

export function claimNamesOf({ workload, name }) {
  return workload.hasVolumes ? [`data-${name}`] : [];
}

export function podManifest(pod) {
  const { metadata, spec } = podTemplate(pod);
  const { name, uid, machine, phase, isReady, waiting, lastExit, restarts, deletedAtMs } = pod;
  const terminated = lastExit && {
    exitCode: lastExit.code,
    reason: lastExit.code === 0 ? 'Completed' : 'Error',
    finishedAt: timestamp(lastExit.atMs),
  };
  const container = {
    name: 'main',
    ready: isReady,
    restartCount: restarts,
    state: waiting ? { waiting: { reason: waiting } } : {},
    lastState: { terminated },
  };
  const condition = machine
    ? { type: 'Ready', status: isReady ? 'True' : 'False', lastTransitionTime: timestamp(pod.readySinceMs) }
    : { type: 'PodScheduled', status: 'False', reason: 'Unschedulable', message: UNSCHEDULABLE };
  return {
    metadata: {
      ...metadata,
      name,
      uid,
      creationTimestamp: timestamp(pod.createdAtMs),
      ...(deletedAtMs !== undefined && {
        deletionTimestamp: timestamp(deletedAtMs + GRACE_S * 1000),
        deletionGracePeriodSeconds: GRACE_S,
      }),
    },
    spec: {
      ...spec,
      nodeName: machine?.name,
      volumes: claimNamesOf(pod).map((claimName) => ({ name: 'data', persistentVolumeClaim: { claimName } })),
    },
    status: {
      phase,
      reason: phase === 'Failed' ? 'Evicted' : undefined,
      startTime: machine && timestamp(pod.startedAtMs),
      conditions: machine || pod.isUnschedulable ? [condition] : [],
      containerStatuses: machine ? [container] : [],
    },
  };
}

export function deploymentManifest(name, { replicas = 1, minReadyS = 0 }) {
  const spec = { replicas, minReadySeconds: minReadyS, template: { spec: { containers: [] } } };
  return { metadata: metadataOf(name), spec, status: { replicas } };
}

/** An operator's pods have no scale subresource, so only a count of `minAvailable` works for them. */
export function pdbManifest({ name, kind, replicas, pdb }) {
  const spec = {
    selector: { matchLabels: { workload: name } },
    ...(kind === 'Operator' ? { minAvailable: replicas - 1 } : { maxUnavailable: 1 }),
    unhealthyPodEvictionPolicy: pdb,
  };
  return { metadata: metadataOf(name), spec, status: {} };
}

export function volumeManifest(claimName, zone) {
  const inZone = {
    matchExpressions: [{ key: 'topology.kubernetes.io/zone', operator: 'In', values: [zone] }],
  };
  const spec = {
    accessModes: ['ReadWriteOnce'],
    csi: { driver: 'ebs.csi.aws.com' },
    claimRef: { namespace: 'default', name: claimName },
    nodeAffinity: { required: { nodeSelectorTerms: [inZone] } },
  };
  return { metadata: metadataOf(`pv-${claimName}`), spec, status: { phase: 'Bound' } };
}
