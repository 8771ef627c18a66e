// Feeds a real ClusterCache from the world. Parsing is what would cost most, so a template is parsed once and copied.
import { NODE_CLAIMS, NODE_CLASSES, NODE_POOLS } from '../../../src/clients/kubernetes/karpenter.js';
import { NODES } from '../../../src/clients/kubernetes/nodes.js';
import { PODS_WITH_SCHEDULING } from '../../../src/clients/kubernetes/scheduling.js';
import { DEPLOYMENTS, PDBS, VOLUMES } from '../../../src/clients/kubernetes/workloads.js';
import { ClusterCache } from '../../../src/inspect/cluster-cache.js';
import { KarpenterCache } from '../../../src/inspect/karpenter-cache.js';
import { budgetOf } from '../world/evictions.js';
import { GRACE_S } from '../world/kubelet.js';
import * as manifests from '../world/manifests.js';

const templates = new Map();

function once(key, parse) {
  if (!templates.has(key)) templates.set(key, parse());
  return templates.get(key);
}

export function parsedPod(pod) {
  const key = manifests.templateKeyOf(pod);
  const { name, uid, machine, phase, isReady, restarts, waiting, lastExit, deletedAtMs } = pod;
  // What the parser makes of a container's state is part of what is tested, so each kind of state is parsed for real.
  const state = `${key} ${phase} ${restarts} ${waiting} ${lastExit?.code}`;
  const template = once(state, () => ({
    ...PODS_WITH_SCHEDULING.parse(manifests.podManifest(pod)),
    scheduling: once(key, () => PODS_WITH_SCHEDULING.parse(manifests.podTemplate(pod))).scheduling,
  }));
  return {
    ...template,
    name,
    uid,
    nodeName: machine?.name,
    ready: isReady,
    restarts: template.restarts && { ...template.restarts, lastAtMs: lastExit.atMs },
    readySinceMs: pod.readySinceMs,
    unschedulable: pod.isUnschedulable ? manifests.UNSCHEDULABLE : undefined,
    claimNames: manifests.claimNamesOf(pod),
    createdAtMs: pod.createdAtMs,
    startedAtMs: pod.startedAtMs,
    deletion:
      deletedAtMs === undefined
        ? undefined
        : { dueAtMs: deletedAtMs + GRACE_S * 1000, graceMs: GRACE_S * 1000 },
  };
}

const parsedObjects = new WeakMap();

/** A raw object is never edited, so it need not be parsed twice. */
export function parsed(raw, parse) {
  if (!parsedObjects.has(raw)) parsedObjects.set(raw, parse(raw));
  return parsedObjects.get(raw);
}

export class Watches {
  readonly cache;
  private readonly raw;

  constructor(
    private readonly world,
    api,
  ) {
    const karpenter = world.pools.all().length > 0 ? new KarpenterCache(api) : undefined;
    const cache = (this.cache = new ClusterCache(api, karpenter));
    for (const informer of [
      ...cache.informers,
      ...(karpenter ? [...karpenter.objects, ...karpenter.signs] : []),
    ]) {
      informer.problem = undefined;
      // The simulator's own engine decides when a step looks again.
      informer.removeAllListeners();
    }
    this.raw = [
      [world.nodes, cache.nodes, NODES],
      [world.claims, karpenter?.claims, NODE_CLAIMS],
      [world.pools, karpenter?.pools, NODE_POOLS],
      [world.classes, karpenter?.classes, NODE_CLASSES],
    ];
  }

  /** A step sees none of its own writes in the cache until its next look, as with a real watch. */
  deliver() {
    const { world, cache } = this;
    for (const [objects, informer, { parse }] of this.raw) {
      if (objects.changed.size === 0) continue;
      for (const name of objects.changed)
        informer.store(name, objects.get(name) && parsed(objects.get(name), parse));
      objects.changed.clear();
      cache.fleet = undefined;
    }
    if (world.changedWorkloads.size === 0) return;
    for (const pod of world.changedPods) cache.pods.store(pod.uid, pod.isGone ? undefined : parsedPod(pod));
    for (const workload of world.changedWorkloads) this.deliverWorkload(workload);
    world.changedPods.clear();
    world.changedWorkloads.clear();
  }

  private deliverWorkload(workload) {
    const { deployments, pdbs, volumes } = this.cache;
    const { name, kind, replicas, minReadyS, pdb, zones } = workload;
    const deliverDeployment = (name, settings) => {
      const deployment = once(`deployment ${name} ${settings.replicas} ${settings.minReadyS}`, () =>
        DEPLOYMENTS.parse(manifests.deploymentManifest(name, settings)),
      );
      if (deployments.get(`default/${name}`) !== deployment) deployments.store(`default/${name}`, deployment);
    };
    if (kind === 'Deployment') deliverDeployment(name, { replicas, minReadyS });
    if (kind === 'RookCrashCollector')
      for (const { host } of workload.pods) deliverDeployment(`rook-ceph-crashcollector-${host.name}`, {});
    if (pdb) {
      const template = once(`pdb ${name} ${kind} ${replicas} ${pdb}`, () =>
        PDBS.parse(manifests.pdbManifest(workload)),
      );
      pdbs.store(template.uid, { ...template, ...budgetOf(workload) });
    }
    zones.forEach((zone, ordinal) => {
      const claim = `data-${name}-${ordinal}`;
      const volume = once(`volume ${claim} ${zone}`, () =>
        VOLUMES.parse(manifests.volumeManifest(claim, zone)),
      );
      if (!volumes.get(volume.name)) volumes.store(volume.name, volume);
    });
  }
}
