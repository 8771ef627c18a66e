// Builders for the pure rules. Every default is the uneventful case.
import { selects } from '../../src/domain/kubernetes/objects.js';
import { DISRUPTED_TAINT, FINALIZER, LOAD_BALANCER_EXCLUSION } from '../../src/domain/names/names.js';
import { ownerOf } from '../../src/domain/ownership/owner.js';
import { fleetOf } from '../../src/domain/termination/pacing.js';

export const NOW = Date.parse('2030-01-01T12:00:00Z');
export const SEEDED = { seed: 20300101, numRuns: 300 };
export const seconds = (count) => count * 1000;

export function aPod(fields = {}) {
  const name = fields.name ?? 'app';
  return {
    name,
    uid: `uid-${name}`,
    namespace: 'ns',
    labels: { app: name },
    phase: 'Running',
    ready: true,
    isDaemon: false,
    isStatic: false,
    isCritical: false,
    tolerations: [],
    finalizers: [],
    claimNames: [],
    ephemeralClaimNames: [],
    graceMs: seconds(30),
    createdAtMs: NOW - seconds(600),
    startedAtMs: NOW - seconds(600),
    ...fields,
  };
}

export function aPdb(fields = {}) {
  return {
    name: 'pdb',
    uid: `uid-${fields.name ?? 'pdb'}`,
    namespace: 'ns',
    resourceVersion: '1',
    selector: [],
    matchExpressions: [],
    statusIsCurrent: true,
    disruptionsAllowed: 0,
    currentHealthy: 2,
    desiredHealthy: 2,
    expectedPods: 3,
    ...fields,
  };
}

export function aLiveNode(fields = {}) {
  return {
    name: 'node',
    uid: `uid-${fields.name ?? 'node'}`,
    resourceVersion: '1',
    providerId: 'aws:///us-west-2a/i-0123456789abcdef0',
    labels: { 'mortise.sh/managed': 'true' },
    finalizers: [],
    taints: [],
    unschedulable: false,
    ready: true,
    overrides: [],
    offeredResources: ['cpu', 'memory', 'pods'],
    released: false,
    doNotDisrupt: false,
    progress: {},
    notices: {},
    addedParts: [],
    lateRemovals: {},
    ephemeralVolumes: [],
    allocatable: { cpu: '4', memory: '16Gi', pods: '110' },
    addresses: [],
    createdAtMs: NOW - seconds(3600),
    ...fields,
  };
}

export function aDeletedNode(fields = {}) {
  return aLiveNode({ finalizers: [FINALIZER], deletedAtMs: NOW - seconds(60), ...fields });
}

export function aCordonedNode({ progress = {}, ...fields } = {}) {
  return aDeletedNode({
    unschedulable: true,
    taints: [DISRUPTED_TAINT],
    labels: { [LOAD_BALANCER_EXCLUSION.key]: '' },
    progress: { cordonedAtMs: NOW - seconds(50), excludedAtMs: NOW - seconds(50), ...progress },
    ...fields,
  });
}

export function aDrainedNode({ progress = {}, ...fields } = {}) {
  return aCordonedNode({ progress: { drainedAtMs: NOW - seconds(10), ...progress }, ...fields });
}

export function deadlineAt(atMs) {
  return { deadline: { text: new Date(atMs).toISOString(), atMs } };
}

export function factsOf({ node = aCordonedNode(), others = [], policy = {}, ...fields } = {}) {
  return {
    target: { cluster: 'prod', node, instance: { id: 'i-0123456789abcdef0', zone: 'us-west-2a' } },
    policy: { minDrainMs: seconds(5), volumeDetachTimeoutMs: seconds(600), ...policy },
    instance: { state: 'running', inCluster: true },
    node,
    owner: ownerOf(node, { ownsKarpenterNodes: true }),
    pods: [],
    unschedulable: [],
    pdbs: [],
    services: [],
    surging: [],
    attachments: [],
    localVolumes: [],
    siblings: [],
    unreadable: [],
    deploymentOf: () => undefined,
    replicasOf: () => ({ pods: [], nodeNamed: () => undefined, isBeingEvicted: () => false }),
    podsUnder: (pdb) => (fields.pods ?? []).filter((pod) => selects(pdb, pod)),
    fleet: () => fleetOf([node, ...others]),
    ...fields,
  };
}

export function aSurgingPod(fields = {}) {
  return aPod({ nodeName: 'node', controller: { kind: 'Deployment', name: 'app' }, ...fields });
}

/** `pods` are all those of a Deployment that has opted in. */
export function surgeFacts(pods, { deployment = {}, ...fields } = {}) {
  return factsOf({
    pods: pods.filter(({ nodeName }) => nodeName === 'node'),
    surging: [
      {
        deployment: {
          namespace: 'ns',
          name: 'app',
          replicas: 1,
          countedPods: 1,
          wantsSurge: true,
          ...deployment,
        },
        pods,
        exclusiveClaims: [],
      },
    ],
    policy: { surgeTimeoutMs: seconds(600) },
    ...fields,
  });
}
