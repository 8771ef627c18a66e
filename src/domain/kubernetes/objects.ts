// The little that Mortise knows about each Kubernetes object. Times are epoch milliseconds.
import type { BlockedRecord } from '../annotations/blocked-record.js';
import type { HookAnnotation, HookRun } from '../annotations/hook-run.js';
import type { Notices } from '../annotations/notices.js';
import type { Override } from '../annotations/override-log.js';
import type { BlockerKind } from '../blockers/blocker.js';
import { DISRUPTED_TAINT, ROLLOUT_MARK } from '../names/names.js';
import { type Labels, matches, type Selector } from '../primitives/label-selectors.js';
import { quoted } from '../primitives/text.js';
import type { NodeTerm, Scheduling } from './scheduling.js';

export interface Identity {
  name: string;
  uid: string;
}

/** A change to annotations, in which `null` erases one. */
export type Annotations = Record<string, string | null>;

export interface Taint {
  key: string;
  effect: string;
  value?: string;
  timeAdded?: string;
}

export interface Toleration {
  key?: string;
  operator?: string;
  value?: string;
  effect?: string;
}

/** An annotation's text, and its time if it is one. */
export interface Deadline {
  text: string;
  atMs: number | undefined;
}

/** The moments of a termination that later decisions are measured from. */
export interface Progress {
  retireRequestedAtMs?: number;
  /** When it came back to the queue, after something else had blocked it. */
  requeuedAtMs?: number;
  /** When a retirement found that the ones before it had done no harm. */
  recoveryCheckedAtMs?: number;
  cordonedAtMs?: number;
  /** When it got the label and the taint that take it out of load balancers. */
  excludedAtMs?: number;
  drainedAtMs?: number;
  /** When it was seen in no target group. */
  deregisteredAtMs?: number;
  /** When a retirement passed the point at which it could be cancelled. */
  committedAtMs?: number;
  /** When its Auto Scaling group accepted a request that ends the instance. */
  groupAskedAtMs?: number;
  hookAnsweredAtMs?: number;
  /** When EC2 accepted the terminate call, or was first seen shutting the instance down. */
  shutdownAtMs?: number;
  /** Set if volumes were still attached at that time. */
  volumesLeftAtMs?: number;
  missingSinceMs?: number;
}

/** Who replaces a node. With no `kind` it is a NodeRollout. A repair is named after its group or pool, as `asg/NAME`. */
export interface RolloutRef extends Identity {
  kind?: 'NodePool' | 'Repair';
}

export const REPLACEMENT_REASONS = ['Drifted', 'Expired', 'RolledBack', 'Unhealthy'] as const;

/** Why a pool or a repair replaces a node. */
export interface ReplacementCause {
  reason: (typeof REPLACEMENT_REASONS)[number];
  message: string;
}

/** The Node condition or EC2 status check that has been bad for longest. */
export interface Unhealthy {
  /** Such as `KernelReady=False`. */
  reason: string;
  message: string;
  /** The condition's own message, which may change at every check. */
  detail?: string;
  sinceMs: number;
}

/** What EC2 has to say against an instance. */
export interface InstanceStatus {
  impaired?: { check: 'Instance' | 'System' | 'AttachedEbs'; sinceMs: number };
  events: { id: string; code: string; notBeforeMs?: number }[];
}

/** What a rollout has written on a Node. */
export interface RolloutMark extends RolloutRef {
  /** A `spare` is a new node that is to be removed again. A `suspect` is on a version that has caused a halt. */
  role: 'old' | 'new' | 'spare' | 'suspect';
  /** For an old node, the Auto Scaling group or the NodePool that can add a node ahead of it. */
  group?: string;
  pool?: string;
  /** The rollout asks for its drain, and not yet for its termination. */
  isDraining?: boolean;
  /** The UIDs of the pods that the drain may evict for now. If it is absent, any may go. */
  evictable?: readonly string[];
  /** The rollout's window closes then, so the drain evicts nothing later. */
  evictsUntilMs?: number;
  /** The node will not be terminated, so its drain waits for nothing that only guards a termination. */
  isDrainOnly?: boolean;
  /** The rollout added the annotation that keeps an autoscaler from removing the node, and so has to take it off. */
  disabledScaleDown?: boolean;
  cause?: ReplacementCause;
  /** The deadline that the rollout has put on the Node, and so has to take off. */
  deadline?: string;
}

export interface Node extends Identity {
  resourceVersion: string;
  providerId?: string;
  labels: Labels;
  finalizers: readonly string[];
  taints: readonly Taint[];
  unschedulable: boolean;
  ready: boolean;
  readyChangedAtMs?: number;
  kubeletVersion?: string;
  kubeletMinor?: number;
  unhealthy?: Unhealthy;
  /** A shortage of disk, memory or PIDs, or of a network. A repair ignores these, since the pods may be the cause. */
  pressure?: Unhealthy;
  instanceStatus?: InstanceStatus;
  /** The NodeClaim that owns it. */
  claimRef?: Identity;
  /** The names of the resources that it has any of. */
  offeredResources: readonly string[];
  /** As the kubelet reports it. */
  allocatable: Labels;
  /** The node's IP addresses and DNS names. */
  addresses: readonly string[];
  createdAtMs: number;
  deletedAtMs?: number;
  deadline?: Deadline;
  /** The hold's reason, which may be empty. */
  hold?: string;
  /** The retirement's reason, which may be empty. */
  retire?: string;
  released: boolean;
  rollout?: RolloutMark;
  /** The drain-only rollout that left it cordoned, and when. That cordon may have been lifted since. */
  drainedBy?: { rollout: string; atMs: number };
  /** Absent if it has no annotation about hooks, as most have not. */
  hooks?: { declared: HookAnnotation[]; skipped: string[]; runs: HookRun[]; cancelled: HookRun[] };
  isScaleDownDisabled?: boolean;
  overrides: readonly Override[];
  /** The last override that a worker has acknowledged. */
  receipt?: string;
  isPinged?: boolean;
  doNotDisrupt: boolean;
  deprecatedAmi?: string;
  progress: Progress;
  notices: Notices;
  /** The parts of the cordon (unschedulable, taint, label) that Mortise added, and so may remove. */
  addedParts: readonly string[];
  /** The local volumes that, at the cordon, were generic ephemeral volumes of its pods. */
  ephemeralVolumes: readonly string[];
  /** For each workload, how many times we removed pods that it created after the cordon. */
  lateRemovals: Readonly<Record<string, number>>;
  /** The selector under which the finalizer was added. */
  managedBySelector?: string;
  blocked?: BlockedRecord;
  condition?: { reason: string; message: string };
}

export interface Pod extends Identity {
  namespace: string;
  nodeName?: string;
  labels: Labels;
  phase: string;
  ready: boolean;
  /** When its readiness last changed or, until its kubelet has reported any, when it was given a node. */
  readySinceMs?: number;
  /** A hook on any container counts, as on a proxy sidecar, since it shows that the owner has thought of shutdown. */
  hasPreStop?: boolean;
  /** Present once a container of it has restarted. The count is of the one that has done so most often. */
  restarts?: { count: number; lastAtMs: number };
  /** What the kubelet says is wrong with a container, or last was. */
  containerState?: string;
  /** Present while a container cannot be started. `isLasting` means that the kubelet's next try will fail too. */
  waiting?: { isPulling: boolean; isLasting: boolean };
  /** When its last container started, for a pod that is not Ready. */
  runningSinceMs?: number;
  hooks?: HookAnnotation[];
  controller?: { kind: string; name: string };
  /** For a Deployment's pod. */
  replicaSet?: Identity;
  /** Present while it is out of its ReplicaSet. */
  surge?: { atMs: number; templateHash: string };
  /** The pod was surged and put back, because no replacement could be created. */
  surgeFailed?: boolean;
  /** The hash of its template, which tells the two sides of a deploy apart. */
  revision?: string;
  /** The pod's `restartPolicy` lets it end. */
  isBatch?: boolean;
  /** The pod belongs to its node, as a DaemonSet's pod does, and nothing starts it again elsewhere. */
  endsWithNode?: boolean;
  /** A selftest's pod that crashes on any other node. */
  onlyOn?: string[];
  isDaemon: boolean;
  isStatic: boolean;
  isCritical: boolean;
  tolerations: readonly Toleration[];
  doNotDisrupt?: string;
  /** The pod has cluster-autoscaler's `safe-to-evict: "false"`. */
  isUnsafeToEvict?: boolean;
  finalizers: readonly string[];
  /** What the scheduler says, while it can place the pod nowhere. */
  unschedulable?: string;
  claimNames: readonly string[];
  /** The PersistentVolumeClaims that are deleted with the pod. */
  ephemeralClaimNames: readonly string[];
  graceMs: number;
  createdAtMs: number;
  startedAtMs?: number;
  /** These are read only by the commands that place pods, to spare a worker the memory. */
  scheduling?: Scheduling;
  /** Those on disk that may hold data. */
  emptyDirs?: readonly string[];
  /** The name of the container that takes its requests. */
  server?: string;
  /** The value of `mortise.sh/accept`. */
  accepts?: string;
  /** Present once the pod is terminating. `dueAtMs` already includes the grace. */
  deletion?: { dueAtMs: number; graceMs: number };
}

/** An Event of the type `Warning`. */
export interface PodWarning {
  reason: string;
  message: string;
  /** The kubelet has since got as far as the pod's containers. */
  isOvercome: boolean;
}

/** A PodDisruptionBudget. */
export interface Pdb extends Identity {
  namespace: string;
  resourceVersion: string;
  /** Without a selector it selects no pod. */
  selector?: Selector;
  /** The part of the selector that was written as expressions. */
  matchExpressions: Selector;
  /** The object that manages it, such as a database operator's `Cluster/orders`. */
  owner?: string;
  minAvailable?: number | string;
  maxUnavailable?: number | string;
  unhealthyPodEvictionPolicy?: string;
  syncFailed: boolean;
  statusIsCurrent: boolean;
  disruptionsAllowed: number;
  currentHealthy: number;
  desiredHealthy: number;
  expectedPods: number;
}

export interface Deployment extends Identity {
  namespace: string;
  replicas: number;
  /** The Deployment's `status.replicas`: the live pods that its ReplicaSets have seen. */
  countedPods: number;
  minReadyMs: number;
  wantsSurge: boolean;
  /** The part of its strategy that allows no extra pod. */
  forbidsSurge?: string;
  isKarpenter: boolean;
  isClusterAutoscaler: boolean;
  /** Only the pre-flight looks for one. */
  hpa?: Hpa;
}

/** A HorizontalPodAutoscaler. KEDA writes one for each ScaledObject, and undoes any edit of it. */
export interface Hpa {
  name: string;
  min: number;
  max: number;
  scaledObject?: string;
}

export interface Service extends Identity {
  namespace: string;
  /** Without a selector it selects no pod. */
  selector?: Selector;
  /** The Service's `externalTrafficPolicy` is `Local`. */
  isLocal: boolean;
  /** Who calls it. A Service whose ports are all for metrics is only scraped. */
  callers: 'outside' | 'cluster' | 'scrapers';
}

/** A VolumeAttachment. */
export interface Attachment extends Identity {
  nodeName: string;
  volumeName?: string;
}

/** A PersistentVolume. */
export interface Volume extends Identity {
  /** Present while the volume is bound. */
  claim?: { namespace: string; name: string };
  /** Several nodes can mount it at once. */
  isShareable: boolean;
  /** Present if its data is on a node's own disks. Any one term may match. */
  localTo?: readonly NodeTerm[];
  /** The volume's node affinity, if it has one. */
  nodeTerms?: readonly NodeTerm[];
  /** The zone and region labels by which older volumes say where they are. */
  topologyLabels: Labels;
  /** The CSI driver whose limit of attachments it counts against. */
  driver?: string;
}

/** A clause that also quotes what the condition says. */
export function withDetail({ message, detail }: Unhealthy): string {
  return detail ? `${message}: ${quoted(detail, 400)}` : message;
}

export function qualifiedName(object: { namespace: string; name: string }): string {
  return `${object.namespace}/${object.name}`;
}

/** The pod's workload, as `namespace/Kind/name`. A bare pod has none. */
export function workloadKeyOf({ namespace, controller }: Pod): string | undefined {
  return controller && `${namespace}/${controller.kind}/${controller.name}`;
}

/** Whether a worker has recorded a blocker of this kind on the Node. */
export function isBlockedBy({ blocked }: Node, kind: BlockerKind): boolean {
  return blocked?.blockers.some((blocker) => blocker.kind === kind) ?? false;
}

/** Whether a PDB or a Service selects the pod. */
export function selects({ namespace, selector }: Pdb | Service, pod: Pod): boolean {
  return namespace === pod.namespace && selector !== undefined && matches(selector, pod.labels);
}

// https://kubernetes.io/docs/reference/kubernetes-api/definitions/toleration-v1/
export function tolerates({ key, operator, value = '', effect }: Toleration, taint: Taint): boolean {
  if ((effect && effect !== taint.effect) || (key && key !== taint.key)) return false;
  return operator === 'Exists' || ((!operator || operator === 'Equal') && value === (taint.value ?? ''));
}

export function isFinished({ phase }: Pod): boolean {
  return phase === 'Succeeded' || phase === 'Failed';
}

export function isJobPod({ controller }: Pod): boolean {
  return controller?.kind === 'Job';
}

export function isLive(pod: Pod): boolean {
  return !pod.deletion && !isFinished(pod);
}

/** The effect of the taint that a rollout has put on the Node, if it has. */
export function rolloutTaintOf({ taints }: Node): string | undefined {
  return taints.find(({ key }) => key === ROLLOUT_MARK)?.effect;
}

export function hasDisruptedTaint({ taints }: Node): boolean {
  return taints.some(({ key }) => key === DISRUPTED_TAINT.key);
}
