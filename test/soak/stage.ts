import { objectPath, poolManifest, workloadManifest } from '../../sandbox/manifests.js';
import { hasStatus, KubeError } from '../../src/clients/kubernetes/errors.js';
import { NODE_POOLS } from '../../src/clients/kubernetes/karpenter.js';
import { parseNode } from '../../src/clients/kubernetes/nodes.js';
import { parsePod } from '../../src/clients/kubernetes/pods.js';
import { pause } from '../../src/clients/retry.js';
import { HOSTNAME_LABEL, SOAK } from '../../src/domain/names/names.js';
import { OUR_CRDS } from '../support/class-scene.js';
import { until } from '../support/scene.js';
import { TeardownScene } from '../support/teardown-scene.js';

/** Faults slow a story down. One that waits this long for a single step is stuck. */
const STUCK_AFTER_MS = 8 * 60_000;
/** For rollouts and pools. Their default would outlast a story's patience. */
export const SHORT_SOAK = '2s';
/** A server that is starting refuses even its administrator. */
const PASSING_STATUSES = [401, 403, 429, 500, 503, 504];

/** Has the stories' calls outlast a restart of the API server. A repeat may find that the first try worked. */
export function makePatient(api) {
  const outcomeOfRepeat = {
    create: (error, path, body) => hasStatus(error, 409) && api.get(`${path}/${body.metadata.name}`),
    delete: (error) => hasStatus(error, 404),
  };
  for (const verb of ['get', 'create', 'patch', 'delete']) {
    const once = api[verb].bind(api);
    api[verb] = async (...args) => {
      for (let tries = 1; ; tries++) {
        try {
          return await once(...args);
        } catch (error) {
          const outcome = tries > 1 && outcomeOfRepeat[verb]?.(error, ...args);
          if (outcome) return outcome;
          const passes = !(error instanceof KubeError) || PASSING_STATUSES.includes(error.status);
          if (!passes || tries > 200) throw error;
          await pause(500);
        }
      }
    };
  }
}

/** The scene of one story. It reads from the recording, since dozens poll at once. */
export class Stage extends TeardownScene {
  protected readonly crds = `(${OUR_CRDS}; echo ---; ${OUR_CRDS} --rollouts)`;

  /** `company` is what all stories share. */
  constructor(
    readonly company,
    namespace,
    private readonly dawdleMs = 0,
  ) {
    super();
    this.sandbox = company.sandbox;
    this.namespace = namespace;
  }

  async begin() {
    await this.sandbox.create({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: this.namespace } });
  }

  /** Varies how far Mortise has got when the story goes on. */
  dawdle() {
    return pause(this.dawdleMs);
  }

  stored(kind, { name }) {
    return this.company.storage.get(kind, name);
  }

  async read(node) {
    const stored = this.stored('Node', node);
    return stored && parseNode(stored);
  }

  async readPod(name) {
    const stored = this.stored('Pod', { name: `${this.namespace}/${name}` });
    return stored && parsePod(stored);
  }

  waitUntil(what, probe) {
    return until(what, probe, { timeoutMs: STUCK_AFTER_MS, everyMs: 200 });
  }

  async node() {
    const [node] = await this.unclaimedNodes(1);
    await this.claimed(node);
    return node;
  }

  claimed(node) {
    return this.waitUntil(`${node.name} is claimed`, () => this.stored('Node', node).metadata.finalizers);
  }

  async addPool(nodeClass, spec, claimSpec = {}, name = `${this.namespace}-pool-${++this.poolCount}`) {
    const manifest = poolManifest(name, nodeClass.name, spec, claimSpec);
    manifest.metadata.annotations = { [SOAK]: SHORT_SOAK };
    const { uid } = (await this.api.create(NODE_POOLS.path, manifest)).metadata;
    return { name, uid };
  }

  /**
   * Two replicas, each on a node that has no other pod of this story's services. It has no PDB, so only Mortise
   * keeps it up. Resolves to the function that deletes it, which waits until it is whole.
   */
  async service(name, nodeSelector, labels = {}) {
    const apart = { labelSelector: { matchLabels: { service: 'true' } }, topologyKey: HOSTNAME_LABEL };
    const affinity = { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [apart] } };
    const remove = await this.app(nodeSelector, 2, {
      name,
      labels: { service: 'true', ...labels },
      affinity,
    });
    return async () => {
      await this.whole(name, 2);
      await remove();
    };
  }

  async whole(name, replicas) {
    const isServing = ({ metadata, status }) =>
      metadata.namespace === this.namespace &&
      metadata.labels?.app === name &&
      !metadata.deletionTimestamp &&
      readyStatusOf({ status });
    await this.waitUntil(
      `${name} has ${replicas} Ready pods`,
      () => this.company.storage.all('Pod').filter(isServing).length >= replicas,
    );
  }

  /** A Deployment that stays on the nodes with these labels. Resolves to the function that deletes it. */
  async app(nodeSelector, replicas, { name = 'app', labels = {}, ...pod } = {}) {
    const deployment = workloadManifest('Deployment', name, {
      namespace: this.namespace,
      replicas,
      labels,
      pod: { nodeSelector, ...pod },
    });
    await this.sandbox.create(deployment);
    await this.whole(name, replicas);
    // A ReplicaSet does not replace a pod that came and went while its watch was down, whoever evicted it.
    await until(
      'its Deployment counts them',
      async () => (await this.api.get(objectPath(deployment))).status.replicas === replicas,
      { timeoutMs: STUCK_AFTER_MS, everyMs: 2000 },
    );
    return () => this.api.delete(objectPath(deployment));
  }

  cordoned(node) {
    return this.waitUntil(`${node.name} is cordoned`, () => this.stored('Node', node).spec.unschedulable);
  }

  async gone(kind, object) {
    await this.company.storage.caughtUp();
    await this.waitUntil(`${kind} ${object.name} is gone`, () => !this.stored(kind, object));
  }

  /** Resolves to its status. */
  isReady(kind, object) {
    return this.waitUntil(`${kind} ${object.name} is Ready`, () => {
      const stored = this.stored(kind, object);
      if (!stored) throw new Error('it does not exist');
      return readyStatusOf(stored);
    });
  }
}

export function readyStatusOf({ status }) {
  return status?.conditions?.some((one) => one.type === 'Ready' && one.status === 'True') && status;
}
