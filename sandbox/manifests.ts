// The objects that the demo and the tests are made of.
import { SOAK } from '../src/domain/names/names.js';
import type { Labels } from '../src/domain/primitives/label-selectors.js';
import { DISCOVERY_TAGS, NODE_ROLE } from './aws/shared/account.js';

export interface Manifest {
  apiVersion: string;
  kind: string;
  metadata: { name: string; namespace?: string; [field: string]: unknown };
  [field: string]: unknown;
}

export function collectionPath({ apiVersion, kind, metadata: { namespace } }: Manifest): string {
  const group = apiVersion.includes('/') ? `/apis/${apiVersion}` : `/api/${apiVersion}`;
  const plural = kind.toLowerCase().replace(/s$/, 'se').replace(/y$/, 'ie') + 's';
  return `${group}${namespace ? `/namespaces/${namespace}` : ''}/${plural}`;
}

export function objectPath(manifest: Manifest): string {
  return `${collectionPath(manifest)}/${manifest.metadata.name}`;
}

export function nodeManifest(
  name: string,
  providerID: string | undefined,
  labels: Labels,
  annotations: Labels = {},
  isReady = true,
): Manifest {
  const capacity = { cpu: '16', memory: '64Gi', pods: '110' };
  return {
    apiVersion: 'v1',
    kind: 'Node',
    metadata: {
      name,
      labels: { 'kubernetes.io/hostname': name, 'kubernetes.io/os': 'linux', ...labels },
      annotations,
    },
    spec: { providerID },
    status: {
      capacity,
      allocatable: capacity,
      nodeInfo: { kubeletVersion: 'v1.34.3' },
      conditions: [
        {
          type: 'Ready',
          status: isReady ? 'True' : 'False',
          reason: isReady ? 'KubeletReady' : 'KubeletNotReady',
        },
      ],
    },
  };
}

export function podSpec(fields: object = {}): object {
  return { containers: [{ name: 'main', image: 'pause' }], ...fields };
}

interface WorkloadOptions {
  namespace: string;
  replicas?: number;
  labels?: Labels;
  pod?: object;
}

/** Its pods are labelled `app=<name>`. */
export function workloadManifest(
  kind: 'Deployment' | 'DaemonSet' | 'StatefulSet',
  name: string,
  { namespace, replicas, labels, pod }: WorkloadOptions,
): Manifest {
  const template = { metadata: { labels: { app: name, ...labels } }, spec: podSpec(pod) };
  return {
    apiVersion: 'apps/v1',
    kind,
    metadata: { name, namespace },
    spec: { replicas, selector: { matchLabels: { app: name } }, template },
  };
}

export function pdbManifest(name: string, namespace: string, app: string, spec: object): Manifest {
  return {
    apiVersion: 'policy/v1',
    kind: 'PodDisruptionBudget',
    metadata: { name, namespace },
    spec: { selector: { matchLabels: { app } }, ...spec },
  };
}

/** It selects the pods labelled `app=<name>`. */
export function serviceManifest(name: string, namespace: string, spec: object = {}): Manifest {
  return {
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name, namespace },
    spec: { selector: { app: name }, ports: [{ port: 80 }], ...spec },
  };
}

/** It selects what `Account.furnish` adds. */
export function classManifest(name: string, spec: Record<string, unknown> = {}): Manifest {
  return {
    apiVersion: 'karpenter.k8s.aws/v1',
    kind: 'EC2NodeClass',
    metadata: { name },
    spec: {
      role: spec.instanceProfile ? undefined : NODE_ROLE,
      subnetSelectorTerms: [{ tags: DISCOVERY_TAGS }],
      securityGroupSelectorTerms: [{ tags: DISCOVERY_TAGS }],
      amiSelectorTerms: [{ alias: 'al2023@latest' }],
      ...spec,
    },
  };
}

export function poolManifest(
  name: string,
  className: string,
  spec: object,
  claimSpec: object = {},
  soak = '0s',
): Manifest {
  const nodeClassRef = { group: 'karpenter.k8s.aws', kind: 'EC2NodeClass', name: className };
  const requirements = [{ key: 'node.kubernetes.io/instance-type', operator: 'In', values: ['m5.large'] }];
  return {
    apiVersion: 'karpenter.sh/v1',
    kind: 'NodePool',
    metadata: { name, annotations: { [SOAK]: soak } },
    spec: { template: { spec: { nodeClassRef, requirements, ...claimSpec } }, ...spec },
  };
}
