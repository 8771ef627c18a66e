// Reads the Deployments, PDBs, Services and volumes that decide how a pod may leave.
import * as z from 'zod';
import {
  type Attachment,
  type Deployment,
  type Pdb,
  qualifiedName,
  type Service,
  type Volume,
} from '../../domain/kubernetes/objects.js';
import { NOT_KARPENTER, SURGE, TEMPLATE_HASH_LABEL, TOPOLOGY_LABEL } from '../../domain/names/names.js';
import type { Requirement } from '../../domain/primitives/label-selectors.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { Resource } from './informer.js';
import {
  conditions,
  equalities,
  listOf,
  metadata,
  namespacedIdentity,
  nodeSelectorTerms,
  parseObject,
  requirements,
  stringMap,
} from './schemas.js';

const deploymentSchema = z.object({
  metadata,
  spec: z.object({
    replicas: z.number().default(1),
    minReadySeconds: z.number().default(0),
    strategy: z
      .object({
        type: z.string().optional(),
        rollingUpdate: z.object({ maxSurge: z.coerce.string().optional() }).optional(),
      })
      .default({}),
    template: z.object({
      spec: z.object({ containers: listOf(z.object({ image: z.string().default('') })) }),
    }),
  }),
  status: z.object({ replicas: z.number().default(0) }).prefault({}),
});

function parseDeployment(raw: unknown): Deployment {
  const { metadata, spec, status } = parseObject('deployment', deploymentSchema, raw);
  const { name, labels, annotations } = metadata;
  const { type, rollingUpdate } = spec.strategy;
  const images = spec.template.spec.containers.map(({ image }) => image);
  const withoutSurge = /^0+%?$/.test(rollingUpdate?.maxSurge ?? '') ? 'maxSurge: 0' : undefined;
  return {
    ...namespacedIdentity(metadata),
    replicas: spec.replicas,
    countedPods: status.replicas,
    minReadyMs: spec.minReadySeconds * SECOND_MS,
    wantsSurge: annotations[SURGE] === 'true',
    forbidsSurge: type === 'Recreate' ? type : withoutSurge,
    isClusterAutoscaler:
      images.some((image) => /cluster-autoscaler([:@-]|$)/.test(image)) ||
      /(^|-)cluster-autoscaler$/.test(name),
    isKarpenter:
      annotations[NOT_KARPENTER] !== 'true' &&
      (labels['app.kubernetes.io/name'] === 'karpenter' ||
        images.some((image) => /karpenter\/controller([:@]|$)/.test(image)) ||
        (name === 'karpenter' && images.some((image) => image.includes('karpenter')))),
  };
}

export const DEPLOYMENTS: Resource<Deployment> = {
  path: '/apis/apps/v1/deployments',
  parse: parseDeployment,
  keyOf: qualifiedName,
  groupOf: ({ isKarpenter }) => (isKarpenter ? 'karpenter' : undefined),
};

const count = z.number().default(0);
const pdbSchema = z.object({
  metadata,
  spec: z.object({
    selector: z.object({ matchLabels: stringMap, matchExpressions: requirements }).nullish(),
    minAvailable: z.union([z.number(), z.string()]).optional(),
    maxUnavailable: z.union([z.number(), z.string()]).optional(),
    unhealthyPodEvictionPolicy: z.string().optional(),
  }),
  status: z.object({
    conditions,
    observedGeneration: count,
    disruptionsAllowed: count,
    currentHealthy: count,
    desiredHealthy: count,
    expectedPods: count,
  }),
});

function parsePdb(raw: unknown): Pdb {
  const { metadata, spec, status } = parseObject('pdb', pdbSchema, raw);
  const { observedGeneration, conditions, ...counts } = status;
  const { selector, ...limits } = spec;
  const owner = metadata.ownerReferences.find(({ controller }) => controller) ?? metadata.ownerReferences[0];
  return {
    ...namespacedIdentity(metadata),
    resourceVersion: metadata.resourceVersion,
    selector: selector ? [...equalities(selector.matchLabels), ...selector.matchExpressions] : undefined,
    matchExpressions: selector?.matchExpressions ?? [],
    owner: owner && `${owner.kind}/${owner.name}`,
    ...limits,
    syncFailed: conditions.some(({ reason }) => reason === 'SyncFailed'),
    statusIsCurrent: observedGeneration >= metadata.generation,
    ...counts,
  };
}

export const PDBS: Resource<Pdb> = {
  path: '/apis/policy/v1/poddisruptionbudgets',
  parse: parsePdb,
  keyOf: (pdb) => pdb.uid,
  groupOf: (pdb) => pdb.namespace,
};

const serviceSchema = z.object({
  metadata,
  spec: z.object({
    selector: stringMap,
    externalTrafficPolicy: z.string().optional(),
    type: z.string().optional(),
    ports: listOf(z.object({ name: z.string().default('') })),
  }),
});

function parseService(raw: unknown): Service {
  const { metadata, spec } = parseObject('service', serviceSchema, raw);
  const selector = equalities(spec.selector);
  const isForMetrics = (name: string): boolean =>
    /metrics$|exporter$|prometheus-servicemonitor|monitoring$|telemetry$/.test(name);
  const isScraped =
    isForMetrics(metadata.name) ||
    (spec.ports.length > 0 && spec.ports.every(({ name }) => isForMetrics(name)));
  const isExposed = spec.type === 'LoadBalancer' || spec.type === 'NodePort';
  return {
    ...namespacedIdentity(metadata),
    selector: selector.length > 0 ? selector : undefined,
    callers: isExposed ? 'outside' : isScraped ? 'scrapers' : 'cluster',
    isLocal: spec.externalTrafficPolicy === 'Local',
  };
}

export function mattersToDrains({ isLocal, selector = [] }: Service): boolean {
  return isLocal || selector.some(({ key }) => key === TEMPLATE_HASH_LABEL);
}

/** No namespace can have this name. */
export const WITH_NODE_PORTS = '/node-ports';

/** The Services that a drain can affect are grouped by namespace, and all that take traffic as `namespace/<namespace>`. */
export const SERVICES: Resource<Service> = {
  path: '/api/v1/services',
  parse: parseService,
  keyOf: (service) => service.uid,
  groupOf: (service) => [
    mattersToDrains(service) ? service.namespace : undefined,
    service.callers === 'outside' ? WITH_NODE_PORTS : undefined,
    service.callers === 'scrapers' ? undefined : `namespace/${service.namespace}`,
  ],
};

const attachmentSchema = z.object({
  metadata,
  spec: z.object({ nodeName: z.string(), source: z.object({ persistentVolumeName: z.string().optional() }) }),
});

function parseAttachment(raw: unknown): Attachment {
  const { metadata, spec } = parseObject('volumeattachment', attachmentSchema, raw);
  return {
    name: metadata.name,
    uid: metadata.uid,
    nodeName: spec.nodeName,
    volumeName: spec.source.persistentVolumeName,
  };
}

export const ATTACHMENTS: Resource<Attachment> = {
  path: '/apis/storage.k8s.io/v1/volumeattachments',
  parse: parseAttachment,
  keyOf: (attachment) => attachment.name,
  groupOf: (attachment) => attachment.nodeName,
};

const volumeSchema = z.object({
  metadata,
  spec: z.object({
    accessModes: listOf(z.string()),
    local: z.object({}).optional(),
    hostPath: z.object({}).optional(),
    csi: z.object({ driver: z.string() }).optional(),
    awsElasticBlockStore: z.object({}).optional(),
    claimRef: z.object({ namespace: z.string().default(''), name: z.string().default('') }).optional(),
    nodeAffinity: z.object({ required: z.object({ nodeSelectorTerms }).optional() }).optional(),
  }),
  status: z.object({ phase: z.string().optional() }),
});

/** CSI drivers for local disks (TopoLVM, OpenEBS) pin a volume by a key that ends like this; EBS pins by zone. */
function namesOneNode({ key, operator, values }: Requirement): boolean {
  return (
    operator === 'In' && values.length === 1 && /(hostname|node|nodename|nodeid|metadata\.name)$/i.test(key)
  );
}

function parseVolume(raw: unknown): Volume {
  const { metadata, spec, status } = parseObject('pv', volumeSchema, raw);
  const terms = (spec.nodeAffinity?.required?.nodeSelectorTerms ?? []).filter(
    ({ labels, fields }) => labels.length + fields.length > 0,
  );
  const pinned =
    terms.length === 1 && terms.some(({ labels, fields }) => [...labels, ...fields].some(namesOneNode));
  return {
    name: metadata.name,
    uid: metadata.uid,
    claim: status.phase === 'Bound' ? spec.claimRef : undefined,
    isShareable: spec.accessModes.some((mode) => mode.endsWith('Many')),
    localTo: (spec.local ?? spec.hostPath) || pinned ? terms : undefined,
    nodeTerms: spec.nodeAffinity?.required && terms,
    topologyLabels: Object.fromEntries(
      Object.entries(metadata.labels).filter(([key]) => TOPOLOGY_LABEL.test(key)),
    ),
    // The scheduler counts a volume of the old in-tree plugin as the EBS driver's.
    driver: spec.csi?.driver ?? (spec.awsElasticBlockStore && 'ebs.csi.aws.com'),
  };
}

/** The informer indexes these by claim, and as `local`. */
export const VOLUMES: Resource<Volume> = {
  path: '/api/v1/persistentvolumes',
  parse: parseVolume,
  keyOf: (volume) => volume.name,
  groupOf: ({ localTo, claim }) => [localTo && 'local', claim && qualifiedName(claim)],
};
