// What Mortise knows of the pods of well-known operators.
import { ARGO_HASH_LABEL, ENDS_WITH_NODE, TEMPLATE_HASH_LABEL } from '../names/names.js';
import type { Labels } from '../primitives/label-selectors.js';

export interface OwnerReference {
  apiVersion: string;
  kind: string;
  name: string;
}

/** These controllers run one pod on each node, and put it back if it is evicted. */
const DAEMON_SETS = [
  { group: 'apps', kind: 'DaemonSet' },
  // https://openkruise.io/docs/user-manuals/advanceddaemonset
  { group: 'apps.kruise.io', kind: 'DaemonSet' },
];

/** The pods with any of these labels serve their own node. A Rook monitor or OSD is pinned too, but holds data, so it is not here. */
const NODE_AGENTS: [label: string, value: string][] = [
  [ENDS_WITH_NODE, 'true'],
  ['longhorn.io/component', 'instance-manager'],
  ['app', 'rook-ceph-crashcollector'],
  ['app', 'rook-ceph-exporter'],
];

/** These operators guard their pods with a PDB that has no owner, and open it, or move the pod's work, once its node is cordoned. */
const OPENERS_OF_PDBS: [operator: string, label: string, value: string][] = [
  // https://longhorn.io/docs/latest/maintenance/maintenance/#node-drain-policy-recommendations
  ['Longhorn', 'longhorn.io/component', 'instance-manager'],
  ['Rook', 'app', 'rook-ceph-osd'],
  ["Zalando's Postgres operator", 'application', 'spilo'],
];

/** By `app.kubernetes.io/name`. Each has a Service, but only scrapers or its own add-on call that, and they try again. */
const CONTROLLERS = [
  'argocd-applicationset-controller',
  'argocd-dex-server',
  'argocd-redis',
  'argocd-repo-server',
  'aws-cluster-autoscaler',
  'external-dns',
  'keda-admission-webhooks',
  'keda-operator',
  'prometheus-operator',
];

/** These controllers name their ReplicaSets after themselves and the hash in this label. */
const OWNERS_OF_REPLICA_SETS = [
  { kind: 'Deployment', label: TEMPLATE_HASH_LABEL },
  { kind: 'Rollout', label: ARGO_HASH_LABEL },
];

export function isDaemonSet({ apiVersion, kind }: OwnerReference): boolean {
  return DAEMON_SETS.some((known) => kind === known.kind && apiVersion.startsWith(`${known.group}/`));
}

export function endsWithNode(labels: Labels, annotations: Labels): boolean {
  return annotations[ENDS_WITH_NODE] === 'true' || NODE_AGENTS.some(([key, value]) => labels[key] === value);
}

export function openerOfPdbs(labels: Labels): string | undefined {
  return OPENERS_OF_PDBS.find(([, key, value]) => labels[key] === value)?.[0];
}

export function isKnownController(labels: Labels): boolean {
  return CONTROLLERS.includes(labels['app.kubernetes.io/name'] ?? '');
}

export function revisionOf(labels: Labels): string | undefined {
  return labels[TEMPLATE_HASH_LABEL] ?? labels[ARGO_HASH_LABEL] ?? labels['controller-revision-hash'];
}

/** People know the Deployment or the Argo Rollout, and its pods stay one workload through a deploy. */
export function workloadOf(
  { apiVersion = '', kind, name }: Pick<OwnerReference, 'kind' | 'name'> & Partial<OwnerReference>,
  labels: Labels,
): { kind: string; name: string } {
  for (const owner of kind === 'ReplicaSet' ? OWNERS_OF_REPLICA_SETS : []) {
    const hash = labels[owner.label];
    if (hash && name.endsWith(`-${hash}`)) return { kind: owner.kind, name: name.slice(0, -hash.length - 1) };
  }
  // OpenKruise's kinds have the names of Kubernetes' own, and its docs call them Advanced.
  const isAdvanced = apiVersion.startsWith('apps.kruise.io/') && ['StatefulSet', 'DaemonSet'].includes(kind);
  return { kind: isAdvanced ? `Advanced${kind}` : kind, name };
}

export function hasReplicaSet({ controller }: { controller?: { kind: string } }): boolean {
  return OWNERS_OF_REPLICA_SETS.some(({ kind }) => kind === controller?.kind);
}
