// Reads what placing a pod depends on beyond what a drain does: its scheduling rules, and a few more resources.
import * as z from 'zod';
import type { Pod } from '../../domain/kubernetes/objects.js';
import {
  type AffinityTerm,
  type Amounts,
  amountsOf,
  type Scheduling,
} from '../../domain/kubernetes/scheduling.js';
import { ACCEPT } from '../../domain/names/names.js';
import type { FailClosedWebhook } from '../../domain/preflight/report.js';
import { type EmptyDir, isScratch } from '../../domain/preflight/scratch.js';
import type { Labels, Selector } from '../../domain/primitives/label-selectors.js';
import type { KubeApi } from './api.js';
import type { Resource } from './informer.js';
import { parsePod, PODS } from './pods.js';
import {
  equalities,
  listOf,
  metadata,
  nodeAffinity,
  parseObject,
  requirements,
  stringMap,
} from './schemas.js';
import { sharing } from './shared-values.js';

/** Inline volumes for which the scheduler has rules of their own. */
const UNMODELLED_VOLUMES = [
  'awsElasticBlockStore',
  'gcePersistentDisk',
  'azureDisk',
  'cinder',
  'iscsi',
  'rbd',
];

const quantities = z.record(z.string(), z.string()).default({}).transform(amountsOf);
const resources = z.object({ requests: quantities }).optional();
const labelSelector = z
  .object({ matchLabels: stringMap, matchExpressions: requirements })
  .transform(({ matchLabels, matchExpressions }): Selector => [
    ...equalities(matchLabels),
    ...matchExpressions,
  ])
  .optional();

const container = z.object({
  name: z.string().default(''),
  volumeMounts: listOf(
    z.object({ name: z.string(), mountPath: z.string(), readOnly: z.boolean().default(false) }),
  ),
  restartPolicy: z.string().optional(),
  resources,
  ports: listOf(
    z.object({
      hostPort: z.number().default(0),
      hostIP: z.string().default('0.0.0.0'),
      protocol: z.string().default('TCP'),
    }),
  ),
});

const requiredTerms = z
  .object({
    requiredDuringSchedulingIgnoredDuringExecution: listOf(
      z.object({
        labelSelector,
        namespaces: listOf(z.string()),
        namespaceSelector: labelSelector,
        topologyKey: z.string(),
      }),
    ),
  })
  .optional();

const specSchema = z.object({
  containers: listOf(container),
  initContainers: listOf(container),
  resources,
  overhead: quantities,
  nodeSelector: stringMap,
  affinity: z
    .object({
      nodeAffinity,
      podAffinity: requiredTerms,
      podAntiAffinity: requiredTerms,
    })
    .default({}),
  topologySpreadConstraints: listOf(
    z.object({
      labelSelector,
      matchLabelKeys: listOf(z.string()),
      topologyKey: z.string(),
      maxSkew: z.number(),
      minDomains: z.number().default(1),
      whenUnsatisfiable: z.string(),
      nodeAffinityPolicy: z.string().default('Honor'),
      nodeTaintsPolicy: z.string().default('Ignore'),
    }),
  ),
  priority: z.number().default(0),
  preemptionPolicy: z.string().optional(),
  schedulerName: z.string().default('default-scheduler'),
  resourceClaims: listOf(z.object({})),
  workloadRef: z.object({}).optional(),
  schedulingGroup: z.object({}).optional(),
  volumes: listOf(
    z.looseObject({ name: z.string(), emptyDir: z.object({ medium: z.string().optional() }).optional() }),
  ),
});

const containerStatuses = listOf(z.object({ name: z.string(), allocatedResources: quantities, resources }));

const podSchema = z.object({
  metadata: z.object({
    annotations: z.object({ [ACCEPT]: z.string().optional() }).optional(),
    managedFields: listOf(
      z.object({
        manager: z.string().optional(),
        fieldsV1: z
          .object({ 'f:spec': z.object({ 'f:nodeName': z.object({}).optional() }).optional() })
          .optional(),
      }),
    ),
  }),
  spec: specSchema,
  status: z.object({
    containerStatuses,
    initContainerStatuses: containerStatuses,
    conditions: listOf(z.object({ type: z.string(), reason: z.string().optional() })),
    extendedResourceClaimStatus: z.object({}).optional(),
  }),
});

type Spec = z.output<typeof specSchema>;
type Status = z.output<typeof podSchema>['status'];

/** One object for each template saves memory, and lets the placement remember what it has worked out for it. */
const shareScheduling = sharing<Scheduling>(20_000);
const shareNames = sharing<readonly string[]>(2000);

export const PODS_WITH_SCHEDULING: Resource<Pod> = {
  ...PODS,
  parse(raw) {
    const pod = parsePod(raw);
    const { metadata, spec, status } = parseObject('pod', podSchema, raw);
    // The scheduler's binding leaves no managed field, so a controller that owns this one had it in its template.
    const isPinned = metadata.managedFields.some(
      ({ manager, fieldsV1 }) =>
        manager === 'kube-controller-manager' && fieldsV1?.['f:spec']?.['f:nodeName'],
    );
    const scheduling = shareScheduling({ ...schedulingOf(pod, spec, status), isPinned });
    const emptyDirs = spec.volumes.flatMap(({ name, emptyDir }) =>
      emptyDir && emptyDir.medium !== 'Memory' && !isScratch({ name, mounts: mountsOf(spec, name) })
        ? name
        : [],
    );
    return Object.assign(pod, {
      scheduling,
      emptyDirs: shareNames(emptyDirs),
      server: serverOf(spec),
      accepts: metadata.annotations?.[ACCEPT],
    });
  },
};

function serverOf({ containers }: Spec): string | undefined {
  return (containers.find(({ ports }) => ports.length > 0) ?? containers[0])?.name;
}

function mountsOf({ containers, initContainers }: Spec, volume: string): EmptyDir['mounts'] {
  return [...containers, ...initContainers].flatMap((one) =>
    one.volumeMounts
      .filter(({ name }) => name === volume)
      .map(({ mountPath: path, readOnly: isReadOnly }) => ({
        path,
        isReadOnly,
        isOfInitContainer: initContainers.includes(one) && !isSidecar(one),
      })),
  );
}

function schedulingOf(pod: Pod, spec: Spec, status: Status): Omit<Scheduling, 'isPinned'> {
  const { nodeAffinity, podAffinity, podAntiAffinity } = spec.affinity;
  const termsOf = (affinity: typeof podAffinity): AffinityTerm[] =>
    (affinity?.requiredDuringSchedulingIgnoredDuringExecution ?? []).map(
      ({ labelSelector: selector, namespaces, ...rest }) => ({
        ...rest,
        selector,
        namespaces: namespaces.length > 0 || rest.namespaceSelector ? namespaces : [pod.namespace],
      }),
    );
  const lasting = [...spec.containers, ...spec.initContainers.filter(isSidecar)];

  return {
    requests: requestsOf(spec, status),
    nodeSelector: equalities(spec.nodeSelector),
    nodeTerms: nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms,
    hostPorts: lasting.flatMap(({ ports }) =>
      ports.flatMap(({ hostPort: port, hostIP: ip, protocol }) => (port > 0 ? { ip, protocol, port } : [])),
    ),
    affinity: termsOf(podAffinity),
    antiAffinity: termsOf(podAntiAffinity),
    spread: spec.topologySpreadConstraints
      .filter(({ whenUnsatisfiable }) => whenUnsatisfiable === 'DoNotSchedule')
      .map(({ labelSelector: selector, matchLabelKeys, topologyKey, maxSkew, minDomains, ...policies }) => ({
        selector: selector && [
          ...selector,
          ...equalities(pod.labels).filter(({ key }) => matchLabelKeys.includes(key)),
        ],
        namespaces: [pod.namespace],
        topologyKey,
        maxSkew,
        minDomains,
        honorsNodeAffinity: policies.nodeAffinityPolicy === 'Honor',
        honorsTaints: policies.nodeTaintsPolicy === 'Honor',
      })),
    priority: spec.priority,
    mayPreempt: spec.preemptionPolicy !== 'Never',
    unmodelled: unmodelledIn(pod, spec, status),
  };
}

function isSidecar({ restartPolicy }: Spec['containers'][number]): boolean {
  return restartPolicy === 'Always';
}

// https://kubernetes.io/docs/concepts/workloads/pods/sidecar-containers/#resource-sharing-within-containers
function requestsOf({ containers, initContainers, resources: own, overhead }: Spec, status: Status): Amounts {
  const combine = (how: (a: number, b: number) => number, left: Amounts, right: Amounts = {}): Amounts =>
    Object.fromEntries(
      Object.keys({ ...left, ...right }).map((name) => [name, how(left[name] ?? 0, right[name] ?? 0)]),
    );
  const sum = (left: Amounts, right?: Amounts): Amounts => combine((a, b) => a + b, left, right);

  // While a container is resized in place, the scheduler counts the larger of what it has and what it can get.
  // https://kubernetes.io/docs/tasks/configure-pod-container/resize-container-resources/
  const isInfeasible = status.conditions.some(
    ({ type, reason }) => type === 'PodResizePending' && reason === 'Infeasible',
  );
  function requestedBy({ name, resources: wanted }: Spec['containers'][number]): Amounts {
    const actual = [...status.containerStatuses, ...status.initContainerStatuses].find(
      (one) => one.name === name,
    );
    if (!actual?.resources) return wanted?.requests ?? {};
    const held = combine(Math.max, actual.allocatedResources, actual.resources.requests);
    return isInfeasible ? held : combine(Math.max, held, wanted?.requests);
  }

  let sidecars: Amounts = {};
  let whileStarting: Amounts = {};
  for (const init of initContainers) {
    const running = sum(sidecars, requestedBy(init));
    whileStarting = combine(Math.max, whileStarting, running);
    if (isSidecar(init)) sidecars = running;
  }
  const whileRunning = containers.reduce((total, one) => sum(total, requestedBy(one)), sidecars);
  return sum({ ...combine(Math.max, whileStarting, whileRunning), ...own?.requests }, overhead);
}

function unmodelledIn(
  { tolerations }: Pod,
  { schedulerName, resourceClaims, volumes, workloadRef, schedulingGroup }: Spec,
  { extendedResourceClaimStatus }: Status,
): string | undefined {
  if (schedulerName !== 'default-scheduler') return `it has a scheduler of its own, ${schedulerName}`;
  if (resourceClaims.length > 0 || extendedResourceClaimStatus)
    return 'it claims devices through Dynamic Resource Allocation';
  if (workloadRef ?? schedulingGroup) return 'it is scheduled together with the other pods of its gang';
  if (tolerations.some(({ operator }) => operator === 'Gt' || operator === 'Lt'))
    return 'a toleration of its compares numbers';
  if (volumes.some((volume) => 'ephemeral' in volume))
    return 'its ephemeral volume has to be provisioned anew, wherever its storage class allows';
  const inline = UNMODELLED_VOLUMES.find((type) => volumes.some((volume) => type in volume));
  return inline && `it has an inline ${inline} volume`;
}

const csiNodeSchema = z.object({
  metadata,
  spec: z.object({
    drivers: listOf(
      z.object({ name: z.string(), allocatable: z.object({ count: z.number().optional() }).optional() }),
    ),
  }),
});

/** How many volumes of each driver a node can attach, by the node's name. */
export async function listVolumeLimits(api: KubeApi): Promise<Map<string, Record<string, number>>> {
  const { items } = await api.list('/apis/storage.k8s.io/v1/csinodes', (raw) =>
    parseObject('csinode', csiNodeSchema, raw),
  );
  return new Map(
    items.map(({ metadata: { name }, spec }) => [
      name,
      Object.fromEntries(spec.drivers.map((driver) => [driver.name, driver.allocatable?.count ?? Infinity])),
    ]),
  );
}

export async function listNamespaceLabels(api: KubeApi): Promise<Map<string, Labels>> {
  const { items } = await api.list(
    '/api/v1/namespaces',
    (raw) => parseObject('namespace', z.object({ metadata }), raw).metadata,
  );
  return new Map(items.map(({ name, labels }) => [name, labels]));
}

const webhooksSchema = z.object({
  webhooks: listOf(
    z.object({
      name: z.string(),
      failurePolicy: z.string().default('Fail'),
      clientConfig: z.object({ service: z.object({ namespace: z.string(), name: z.string() }).optional() }),
    }),
  ),
});

/** The admission webhooks that run in the cluster and reject requests while they are down. */
export async function listFailClosedWebhooks(api: KubeApi): Promise<FailClosedWebhook[]> {
  const lists = ['validating', 'mutating'].map((type) =>
    api.list(
      `/apis/admissionregistration.k8s.io/v1/${type}webhookconfigurations`,
      (raw) => parseObject(`${type}webhookconfiguration`, webhooksSchema, raw).webhooks,
    ),
  );
  const webhooks = (await Promise.all(lists)).flatMap(({ items }) => items.flat());
  return webhooks.flatMap(({ name, failurePolicy, clientConfig: { service } }) =>
    service && failurePolicy === 'Fail' ? { name, service } : [],
  );
}
