import * as z from 'zod';
import { type Identity, type Pod, workloadKeyOf } from '../../domain/kubernetes/objects.js';
import { endsWithNode, isDaemonSet, revisionOf, workloadOf } from '../../domain/kubernetes/operators.js';
import {
  DO_NOT_DISRUPT,
  PROBE_LABEL,
  SAFE_TO_EVICT,
  SELFTEST,
  SURGED,
  TEMPLATE_HASH_LABEL,
} from '../../domain/names/names.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { parseJson } from '../../domain/primitives/json.js';
import { oneLine, quoted } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { Surger } from '../../domain/termination/stage.js';
import type { CallOptions, KubeApi } from './api.js';
import {
  hasStatus,
  ifUnchanged,
  isConflict,
  isPdbRefusal,
  KubeError,
  KubeUnavailable,
  unlessGone,
} from './errors.js';
import { parseHookAnnotations } from './hooks.js';
import type { Resource } from './informer.js';
import { conditions, epochMs, graceSeconds, isReady, listOf, metadata, parseObject } from './schemas.js';
import { sharing } from './shared-values.js';

const CRITICAL_CLASSES = ['system-cluster-critical', 'system-node-critical'];

const optionalText = z.string().optional();
const termination = z
  .object({
    reason: optionalText,
    message: optionalText,
    exitCode: z.number(),
    finishedAt: epochMs.nullish(),
  })
  .optional();
const containerStatus = z.object({
  restartCount: z.number().default(0),
  state: z
    .object({
      waiting: z.object({ reason: optionalText, message: optionalText }).optional(),
      running: z.object({ startedAt: epochMs.nullish() }).optional(),
    })
    .optional(),
  lastState: z.object({ terminated: termination }).optional(),
});

const container = z.object({ lifecycle: z.object({ preStop: z.object({}).optional() }).optional() });

const podSchema = z.object({
  metadata,
  spec: z.object({
    nodeName: optionalText,
    initContainers: listOf(container),
    containers: listOf(container),
    restartPolicy: z.string().default('Always'),
    priorityClassName: z.string().default(''),
    terminationGracePeriodSeconds: graceSeconds.default(30),
    tolerations: listOf(
      z.object({ key: optionalText, operator: optionalText, value: optionalText, effect: optionalText }),
    ),
    volumes: listOf(
      z.object({
        name: z.string(),
        persistentVolumeClaim: z.object({ claimName: z.string() }).optional(),
        ephemeral: z.object({}).optional(),
      }),
    ),
  }),
  status: z.object({
    phase: z.string().default('Pending'),
    startTime: epochMs.optional(),
    conditions,
    initContainerStatuses: listOf(containerStatus),
    containerStatuses: listOf(containerStatus),
  }),
});

const surgedSchema = z.object({
  atMs: z.number().min(0).max(8e15),
  templateHash: z.string(),
  replicaSet: z.object({ name: z.string(), uid: z.string() }),
});

function parseSurged(json: string | undefined): z.output<typeof surgedSchema> | undefined {
  return json === undefined ? undefined : surgedSchema.safeParse(parseJson(json)).data;
}

// A large cluster has 150,000 pods, so what many of them have in common is held once.
const NONE: readonly string[] = [];
const shareLabels = sharing<Pod['labels']>(2000);
const shareTolerations = sharing<Pod['tolerations']>(2000);
const shareOwners = sharing<Pick<Pod, 'namespace' | 'controller' | 'replicaSet'>>(2000);

function orNone(names: readonly string[]): readonly string[] {
  return names.length > 0 ? names : NONE;
}

export function parsePod(raw: unknown): Pod {
  const { metadata, spec, status } = parseObject('pod', podSchema, raw);
  const { name, ownerReferences, deletionTimestamp } = metadata;
  const owner = ownerReferences.find(({ controller }) => controller);
  const surged = parseSurged(metadata.annotations[SURGED]);
  const surge = owner ? undefined : surged;
  const maker = owner ?? (surge && { kind: 'ReplicaSet', ...surge.replicaSet });
  const labels = shareLabels(metadata.labels);
  const templateLabels = surge ? { [TEMPLATE_HASH_LABEL]: surge.templateHash } : labels;
  const controller = maker && workloadOf(maker, templateLabels);
  const owners = shareOwners({
    namespace: metadata.namespace,
    controller,
    replicaSet: maker && controller?.kind === 'Deployment' ? { name: maker.name, uid: maker.uid } : undefined,
  });
  const trouble = troubleOf([...status.initContainerStatuses, ...status.containerStatuses]);
  const ready = isReady(status.conditions);
  const readiness = status.conditions.find(({ type }) => type === 'Ready');
  const binding = status.conditions.find(({ type, status }) => type === 'PodScheduled' && status === 'True');
  // Nothing is spread into this object, because V8 would then store it in a form that takes far more memory.
  return {
    name,
    uid: metadata.uid,
    namespace: owners.namespace,
    nodeName: spec.nodeName,
    labels,
    phase: status.phase,
    ready,
    restarts: trouble.restarts,
    containerState: trouble.containerState,
    waiting: trouble.waiting,
    runningSinceMs: ready
      ? undefined
      : (status.containerStatuses.at(-1)?.state?.running?.startedAt ?? undefined),
    controller: owners.controller,
    replicaSet: owners.replicaSet,
    surge: surge && { atMs: surge.atMs, templateHash: surge.templateHash },
    surgeFailed: surged && !surge,
    readySinceMs: (readiness ?? binding)?.lastTransitionTime ?? undefined,
    revision: revisionOf(templateLabels),
    hasPreStop: [...spec.containers, ...spec.initContainers].some(({ lifecycle }) => lifecycle?.preStop),
    isBatch: spec.restartPolicy !== 'Always',
    endsWithNode: endsWithNode(labels, metadata.annotations),
    isDaemon: ownerReferences.some(isDaemonSet),
    isStatic: ownerReferences.some(({ apiVersion, kind }) => apiVersion === 'v1' && kind === 'Node'),
    isCritical: CRITICAL_CLASSES.includes(spec.priorityClassName),
    tolerations: shareTolerations(spec.tolerations),
    ...(metadata.annotations[SELFTEST.onlyOn] && {
      onlyOn: metadata.annotations[SELFTEST.onlyOn]?.split(','),
    }),
    doNotDisrupt: metadata.annotations[DO_NOT_DISRUPT],
    isUnsafeToEvict: metadata.annotations[SAFE_TO_EVICT] === 'false',
    hooks: parseHookAnnotations(metadata.annotations),
    finalizers: orNone(metadata.finalizers),
    unschedulable: status.conditions.find(
      ({ type, reason }) => type === 'PodScheduled' && reason === 'Unschedulable',
    )?.message,
    claimNames: orNone(
      spec.volumes.flatMap((volume) =>
        volume.ephemeral ? `${name}-${volume.name}` : (volume.persistentVolumeClaim?.claimName ?? []),
      ),
    ),
    ephemeralClaimNames: orNone(
      spec.volumes.flatMap((volume) => (volume.ephemeral ? `${name}-${volume.name}` : [])),
    ),
    graceMs: spec.terminationGracePeriodSeconds * SECOND_MS,
    createdAtMs: metadata.creationTimestamp,
    startedAtMs: status.startTime,
    deletion:
      deletionTimestamp === undefined
        ? undefined
        : { dueAtMs: deletionTimestamp, graceMs: metadata.deletionGracePeriodSeconds * SECOND_MS },
  };
}

type ContainerStatus = z.output<typeof containerStatus>;

// https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/images/types.go
const PULL_FAILURES = ['ErrImagePull', 'ImagePullBackOff', 'ErrImageNeverPull', 'InvalidImageName'];
/** A registry that throttles or times out may relent. One that says any of this will not. */
const LASTING_PULL_FAILURE =
  /\b40[13] (Unauthorized|Forbidden)|access denied|authorization failed|no basic auth|no match for platform|x509:/i;
const RUNTIME_FAILURES = ['CreateContainerError', 'RunContainerError', 'StartError', 'ContainerCannotRun'];

function troubleOf(
  containers: readonly ContainerStatus[],
): Pick<Pod, 'restarts' | 'containerState' | 'waiting'> {
  const crashedAtMs = ({ lastState }: ContainerStatus): number => lastState?.terminated?.finishedAt ?? 0;
  const hasCause = ({ state }: ContainerStatus): number => Number(Boolean(state?.waiting?.message));
  const [worst] = containers
    .filter(({ restartCount, state }) => restartCount > 0 || state?.waiting)
    .sort((a, b) => crashedAtMs(b) - crashedAtMs(a) || hasCause(b) - hasCause(a));
  if (!worst) return {};

  const count = Math.max(...containers.map(({ restartCount }) => restartCount));
  const { reason = '', message = '' } = worst.state?.waiting ?? {};
  const last = worst.lastState?.terminated;
  const saying = (text: string | undefined): string => (text ? `: ${quoted(text, 400)}` : '');
  const parts = [
    // The message of a crash loop only says how long the kubelet waits.
    reason === 'CrashLoopBackOff' ? reason : reason + saying(message),
    last && `last state: ${last.reason ?? 'Terminated'}, exit code ${last.exitCode}${saying(last.message)}`,
  ];
  const isPulling = PULL_FAILURES.includes(reason);
  const isLasting = isPulling
    ? LASTING_PULL_FAILURE.test(message)
    : reason !== '' && [reason, last?.reason ?? ''].some((one) => RUNTIME_FAILURES.includes(one));
  return {
    restarts: count > 0 ? { count, lastAtMs: crashedAtMs(worst) } : undefined,
    containerState: oneLine(parts.filter(Boolean).join('; '), 900),
    waiting: isPulling || isLasting ? { isPulling, isLasting } : undefined,
  };
}

function workloadGroupOf(pod: Pod): string | undefined {
  const workload = workloadKeyOf(pod);
  return workload && `workload/${workload}`;
}

/** The informer indexes these by node or as `unschedulable/<namespace>`, as `workload/<workload>` and `namespace/<namespace>`, and as `surged/` and `probes/`. */
export const PODS: Resource<Pod> = {
  path: '/api/v1/pods',
  parse: parsePod,
  keyOf: (pod) => pod.uid,
  groupOf: (pod) => [
    pod.nodeName ?? (pod.unschedulable === undefined ? undefined : `unschedulable/${pod.namespace}`),
    workloadGroupOf(pod),
    `namespace/${pod.namespace}`,
    (pod.surge ?? pod.surgeFailed) ? 'surged/' : undefined,
    PROBE_LABEL in pod.labels && pod.isStatic ? 'probes/' : undefined,
  ],
};

export function podPath({ namespace, name }: Pick<Pod, 'namespace' | 'name'>): string {
  return `/api/v1/namespaces/${namespace}/pods/${name}`;
}

export async function listPodsOn(api: KubeApi, nodeName: string, signal?: AbortSignal): Promise<Pod[]> {
  const query = { fieldSelector: `spec.nodeName=${nodeName}` };
  return (await api.list(PODS.path, parsePod, { query, signal })).items;
}

export async function podExists(api: KubeApi, pod: Pod, signal?: AbortSignal): Promise<boolean> {
  return (await unlessGone(api.get(podPath(pod), { signal }).then(parsePod)))?.uid === pod.uid;
}

export type Removal =
  | { outcome: 'accepted' | 'gone' }
  | {
      outcome: 'refused';
      byPdb: boolean;
      message: string;
      /** Absent if no answer came. */ status?: number;
      /** RBAC said no. */ isForbidden?: boolean;
    };

/** A throttled eviction is not repeated here, since a hold may have been set meanwhile. */
export function evictPod(
  api: KubeApi,
  pod: Pod,
  options: CallOptions & { isDryRun?: boolean } = {},
): Promise<Removal> {
  const eviction = {
    apiVersion: 'policy/v1',
    kind: 'Eviction',
    metadata: { namespace: pod.namespace, name: pod.name },
    deleteOptions: { preconditions: { uid: pod.uid }, dryRun: options.isDryRun ? ['All'] : undefined },
  };
  return removalOf(
    api.create(`${podPath(pod)}/eviction`, eviction, {
      ...options,
      query: options.isDryRun ? { dryRun: 'All' } : {},
      retryForMs: 0,
    }),
  );
}

export function deletePod(
  api: KubeApi,
  pod: Pod,
  gracePeriodSeconds: number,
  signal?: AbortSignal,
): Promise<Removal> {
  return removalOf(
    api.delete(
      podPath(pod),
      { gracePeriodSeconds, preconditions: { uid: pod.uid } },
      { signal, retryForMs: 0 },
    ),
  );
}

async function removalOf(request: Promise<unknown>): Promise<Removal> {
  try {
    await request;
    return { outcome: 'accepted' };
  } catch (error) {
    // A conflict means that the UID no longer matches: our pod left and another took its name.
    return isConflict(error) ? { outcome: 'gone' } : refusedRemoval(error);
  }
}

/** A failed request concerns its own pod alone, so it is an outcome and stops no other. */
export function refusedRemoval(error: unknown): Removal {
  if (error instanceof KubeError)
    return {
      outcome: 'refused',
      byPdb: isPdbRefusal(error),
      message: error.message,
      status: error.status,
      isForbidden: hasStatus(error, 403),
    };
  if (error instanceof KubeUnavailable)
    return { outcome: 'refused', byPdb: false, message: messageOf(error) };
  throw error;
}

// A surge takes a pod out of its ReplicaSet and may put it back. Each is one write, with the UID as precondition.

function ownerOf(kind: string, { name, uid }: Identity, controller?: true): object {
  return { apiVersion: 'apps/v1', kind, name, uid, controller };
}

export function surgePod(api: KubeApi, { pod, deployment }: Surger, signal: AbortSignal): Promise<Removal> {
  const record = {
    atMs: Date.now(),
    templateHash: pod.labels[TEMPLATE_HASH_LABEL],
    replicaSet: pod.replicaSet,
  };
  const metadata = {
    uid: pod.uid,
    labels: { [TEMPLATE_HASH_LABEL]: null },
    annotations: { [SURGED]: JSON.stringify(record) },
    // With an owner it goes when the Deployment does, and a GitOps controller does not prune it as a stray.
    ownerReferences: [ownerOf('Deployment', deployment)],
  };
  return removalOf(api.patch(podPath(pod), 'merge', { metadata }, { signal }));
}

function restoration({ surge, replicaSet }: Pod): object | undefined {
  if (!surge || !replicaSet) return undefined;
  const ownerReferences = [ownerOf('ReplicaSet', replicaSet, true)];
  return { labels: { [TEMPLATE_HASH_LABEL]: surge.templateHash }, ownerReferences };
}

/** The annotation stays, so that it is not surged a second time. */
export function abandonSurge(api: KubeApi, pod: Pod, signal: AbortSignal): Promise<Removal> {
  return removalOf(
    api.patch(podPath(pod), 'merge', { metadata: { uid: pod.uid, ...restoration(pod) } }, { signal }),
  );
}

/** The ReplicaSet then has one too many, and removes the one that has been Ready for less long. */
export async function restorePod(api: KubeApi, pod: Pod, signal?: AbortSignal): Promise<void> {
  if (!(pod.surge ?? pod.surgeFailed) || pod.deletion) return;
  const metadata = { uid: pod.uid, ...restoration(pod), annotations: { [SURGED]: null } };
  await ifUnchanged(api.patch(podPath(pod), 'merge', { metadata }, { signal }));
}

export async function restorePodsOn(api: KubeApi, nodeName: string): Promise<void> {
  await Promise.all((await listPodsOn(api, nodeName)).map((pod) => restorePod(api, pod)));
}
