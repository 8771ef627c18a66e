import type { KubeApi } from '../src/clients/kubernetes/api.js';
import { ifUnchanged } from '../src/clients/kubernetes/errors.js';
import { nodePath, NODES } from '../src/clients/kubernetes/nodes.js';
import { podPath } from '../src/clients/kubernetes/pods.js';
import { ATTACHMENTS } from '../src/clients/kubernetes/workloads.js';
import type { Log } from '../src/clients/log.js';
import { pause } from '../src/clients/retry.js';
import { WorkQueue } from '../src/clients/work-queue.js';
import { parseProviderId, providerIdOf } from '../src/domain/aws/instance.js';
import { isFinished, type Node, type Pod } from '../src/domain/kubernetes/objects.js';
import { PROBE_LABEL, UNREGISTERED_TAINT } from '../src/domain/names/names.js';
import { formatTimestamp, parseDuration } from '../src/domain/primitives/time.js';
import { ClusterCache } from '../src/inspect/cluster-cache.js';
import type { Boot } from './aws/shared/fleets.js';
import { nodeManifest } from './manifests.js';
import { type Failure, failureOf, NO_CNI, NODE_FAULT, type NodeFault } from './node-faults.js';

/** Labels that tell the stand-in how a pod behaves. */
export const POD_BEHAVIOUR = {
  /** A duration: how long the pod takes to exit, if its grace allows. */
  exitAfter: 'sandbox.mortise.sh/exit-after',
  /** A duration: how long its volumes stay attached once it has gone. */
  detachAfter: 'sandbox.mortise.sh/detach-after',
  /** A duration: how long it takes to become Ready. */
  readyAfter: 'sandbox.mortise.sh/ready-after',
  /** Any value: it runs but never becomes Ready. */
  unready: 'sandbox.mortise.sh/unready',
  /** Any value: it runs well even on a Node whose pods crash. */
  sturdy: 'sandbox.mortise.sh/sturdy',
} as const;

/** A label of a Node, whose value is a duration: its pods go into a crash loop this long after they were created. */
export const CRASH_PODS_AFTER = 'sandbox.mortise.sh/crash-pods-after';

/** A real kubelet backs off for 10 s and more between restarts, and never gives up. */
const RESTART_GAP_MS = 300;
const MAX_RESTARTS = 6;

const DEFAULT_DELAY_MS = 200;
const CONTAINER = { name: 'main', image: 'pause', imageID: '', ready: false, restartCount: 0 };

/** Stands in for the kubelet of every Ready node, and for the controller that detaches volumes. */
export class Kubelet {
  /** How an instance that a fleet has launched comes up. */
  bootOutcome: (boot: Boot) => 'ready' | 'not-ready' | 'absent' = () => 'ready';
  /** How long that takes. */
  bootMs = 0;
  /** By image id: the duration that a Node of that image gets as its `CRASH_PODS_AFTER`. */
  readonly crashingImages = new Map<string, string>();
  /** By image id: what a Node of that image gets as its `NODE_FAULT`. */
  readonly faultyImages = new Map<string, NodeFault>();
  /** The lab turns it off, since its nodes have real kubelets. */
  isStandingIn = true;
  readonly cache: ClusterCache;
  /** Instances that are down register no Node, however far their boot had got. */
  private readonly down = new Set<string>();
  private readonly tasks: WorkQueue<() => Promise<unknown>>;
  /** The terminating pods whose exit is scheduled, by UID. */
  private readonly exits = new Set<string>();

  constructor(
    private readonly api: KubeApi,
    log: Log,
    private readonly signal: AbortSignal,
  ) {
    this.cache = new ClusterCache(api);
    this.tasks = new WorkQueue({ log, signal }, 'play the kubelet', 16, (task) => ifUnchanged(task()));
    this.cache.on('touched', (nodeName) => this.sync(nodeName));
    void this.cache.run(log, signal);
  }

  /** What the node lifecycle controller concludes when a kubelet falls silent. */
  async die(nodeName: string): Promise<void> {
    await this.report(nodeName, { type: 'Ready', status: 'Unknown', reason: 'NodeStatusUnknown' });
  }

  /** Sets a condition of a Node, as its kubelet or the EKS node monitoring agent would. */
  async report(
    nodeName: string,
    fields: { type: string; status: string; reason?: string; message?: string },
  ): Promise<void> {
    const condition = { ...fields, lastTransitionTime: formatTimestamp(Date.now()) };
    await this.api.patch(`${nodePath(nodeName)}/status`, 'strategic', {
      status: { conditions: [condition] },
    });
  }

  /** Registers its Node, named after the instance: with its group's labels, or with the taint of Karpenter's user data. */
  boot(boot: Boot): void {
    const { instanceId: id, zone, labels, imageId } = boot;
    const outcome = this.bootOutcome(boot);
    if (outcome === 'absent' || !this.isStandingIn) return;
    const fault = this.faultyImages.get(imageId);
    const crashesAfter = this.crashingImages.get(imageId);
    const manifest = nodeManifest(
      id,
      undefined,
      {
        ...labels,
        ...(crashesAfter && { [CRASH_PODS_AFTER]: crashesAfter }),
        ...(fault && { [NODE_FAULT]: fault }),
      },
      {},
      outcome === 'ready' && fault !== 'no-cni',
    );
    const spec = { providerID: providerIdOf({ id, zone }), taints: labels ? [] : [UNREGISTERED_TAINT] };
    const register = async (): Promise<void> => {
      if (this.down.has(id)) return;
      await this.api.create(NODES.path, { ...manifest, spec });
      if (fault === 'no-cni') await this.report(id, { type: 'Ready', status: 'False', ...NO_CNI });
    };
    setTimeout(() => this.tasks.add(`boot ${id}`, register), this.bootMs).unref();
  }

  instancesWentDown(ids: readonly string[]): void {
    for (const id of ids) this.down.add(id);
    for (const { name, providerId } of this.cache.nodes.all()) {
      if (ids.includes(parseProviderId(providerId)?.id ?? ''))
        this.tasks.add(`die ${name}`, () => this.die(name));
    }
  }

  private sync(nodeName: string): void {
    const node = this.cache.nodes.get(nodeName);
    if (!node?.ready || !this.isStandingIn) return;
    for (const pod of this.cache.factsOf(node).pods) {
      if (pod.deletion) this.scheduleExit(pod, pod.deletion.dueAtMs);
      else if (needsStarting(pod, node)) this.tasks.add(pod.uid, () => this.start(pod));
    }
  }

  private async start({ uid, nodeName = '' }: Pod): Promise<void> {
    // The pod is looked up again, since this task may have waited behind its own last run.
    const node = this.cache.nodes.get(nodeName);
    const pod = node && this.cache.factsOf(node).pods.find((candidate) => candidate.uid === uid);
    if (!pod || !needsStarting(pod, node)) return;

    const { isReady, restarts, changesAtMs } = expectedStateOf(pod, node);
    if (Number.isFinite(changesAtMs))
      setTimeout(() => this.sync(nodeName), changesAtMs - Date.now() + 1).unref();

    const now = formatTimestamp(Date.now());
    const failure = failureOf(pod, node.labels[NODE_FAULT], now);
    if (failure) return this.fail(pod, failure, now);
    const isChange = pod.phase === 'Pending' || isReady !== pod.ready;
    const crashLoop = {
      ...CONTAINER,
      restartCount: restarts,
      state: { waiting: { reason: 'CrashLoopBackOff' } },
      lastState: { terminated: { reason: 'Error', exitCode: 139, finishedAt: now } },
    };
    const status = {
      phase: 'Running',
      ...(pod.phase === 'Pending' && { podIP: `10.${Buffer.from(uid.slice(0, 6), 'hex').join('.')}` }),
      startTime: formatTimestamp(pod.startedAtMs ?? Date.now()),
      conditions: [
        { type: 'Ready', status: isReady ? 'True' : 'False', lastTransitionTime: isChange ? now : undefined },
      ],
      containerStatuses: restarts > 0 ? [crashLoop] : undefined,
    };
    await this.api.patch(`${podPath(pod)}/status`, 'strategic', { metadata: { uid }, status });
  }

  private async fail(pod: Pod, { phase, container, warning }: Failure, now: string): Promise<void> {
    const { name, namespace, uid } = pod;
    const conditions = [{ type: 'Ready', status: 'False', lastTransitionTime: now }];
    const status = { phase, startTime: now, conditions, containerStatuses: [{ ...CONTAINER, ...container }] };
    await this.api.patch(`${podPath(pod)}/status`, 'strategic', { metadata: { uid }, status });
    if (!warning) return;
    await this.api.create(`/api/v1/namespaces/${namespace}/events`, {
      metadata: { generateName: `${name}.` },
      involvedObject: { apiVersion: 'v1', kind: 'Pod', name, namespace, uid },
      type: 'Warning',
      lastTimestamp: now,
      ...warning,
    });
  }

  /** As the real one does, it keeps to the first grace period that it sees, even if that is cut short later. */
  // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kubelet.go (SyncTerminatingPod ignores its context)
  private scheduleExit(pod: Pod, killAtMs: number): void {
    if (this.exits.has(pod.uid)) return;
    this.exits.add(pod.uid);
    const exitAtMs = Date.now() + delayOf(pod, POD_BEHAVIOUR.exitAfter);
    const phase = exitAtMs <= killAtMs ? 'Succeeded' : 'Failed';
    const finish = (): void => this.tasks.add(pod.uid, () => this.finish(pod, phase));
    setTimeout(finish, Math.max(0, Math.min(exitAtMs, killAtMs) - Date.now())).unref();
  }

  private async finish(pod: Pod, phase: string): Promise<void> {
    const node = this.cache.nodes.get(pod.nodeName ?? '');
    if (!node?.ready) return void this.exits.delete(pod.uid);
    const status = { phase, conditions: [{ type: 'Ready', status: 'False' }] };
    if (!isFinished(pod))
      await this.api.patch(`${podPath(pod)}/status`, 'strategic', { metadata: { uid: pod.uid }, status });
    await this.api.delete(podPath(pod), { gracePeriodSeconds: 0, preconditions: { uid: pod.uid } });

    for (const { name, claim } of this.cache.factsOf(node).attachments) {
      if (claim?.namespace !== pod.namespace || !pod.claimNames.includes(claim.name)) continue;
      void pause(delayOf(pod, POD_BEHAVIOUR.detachAfter), this.signal).then(() => {
        this.tasks.add(`detach ${name}`, () => this.api.delete(`${ATTACHMENTS.path}/${name}`));
      });
    }
  }
}

function readyAtMs({ labels, createdAtMs }: Pod): number {
  if (POD_BEHAVIOUR.unready in labels) return Infinity;
  const delayMs = parseDuration(labels[POD_BEHAVIOUR.readyAfter] ?? '');
  return delayMs === undefined ? 0 : createdAtMs + delayMs;
}

function expectedStateOf(pod: Pod, node: Node): { isReady: boolean; restarts: number; changesAtMs: number } {
  const nowMs = Date.now();
  const isSturdy = POD_BEHAVIOUR.sturdy in pod.labels || PROBE_LABEL in pod.labels;
  const isOutOfPlace = pod.onlyOn?.includes(node.name) === false;
  const lifeMs = isOutOfPlace ? 0 : isSturdy ? undefined : parseDuration(node.labels[CRASH_PODS_AFTER] ?? '');
  const crashesAtMs = Array.from(
    { length: MAX_RESTARTS },
    (_, index) => pod.createdAtMs + (lifeMs ?? Infinity) + index * RESTART_GAP_MS,
  );
  const restarts = crashesAtMs.filter((atMs) => atMs <= nowMs).length;
  return {
    isReady: restarts === 0 && nowMs >= readyAtMs(pod),
    restarts,
    changesAtMs: Math.min(...[readyAtMs(pod), ...crashesAtMs].filter((atMs) => atMs > nowMs)),
  };
}

function needsStarting(pod: Pod, node: Node): boolean {
  const { phase, ready, deletion, restarts: { count = 0 } = {} } = pod;
  if (failureOf(pod, node.labels[NODE_FAULT], '')) return !deletion && pod.containerState === undefined;
  if (deletion || phase !== 'Running') return !deletion && phase === 'Pending';
  const { isReady, restarts } = expectedStateOf(pod, node);
  return ready !== isReady || count < restarts;
}

function delayOf({ labels }: Pod, label: string): number {
  return parseDuration(labels[label] ?? '') ?? DEFAULT_DELAY_MS;
}
