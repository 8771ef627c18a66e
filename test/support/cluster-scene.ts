import { readFileSync } from 'node:fs';
import { pino } from 'pino';
import { parse } from 'yaml';
import { nodeManifest, objectPath, pdbManifest, podSpec, workloadManifest } from '../../sandbox/manifests.js';
import type { Sandbox } from '../../sandbox/sandbox.js';
import { until } from '../../sandbox/until.js';
import { hasStatus } from '../../src/clients/kubernetes/errors.js';
import { Informer } from '../../src/clients/kubernetes/informer.js';
import { nodePath, NODES, parseNode, readNode } from '../../src/clients/kubernetes/nodes.js';
import { parsePod, podPath, PODS } from '../../src/clients/kubernetes/pods.js';
import { PDBS } from '../../src/clients/kubernetes/workloads.js';
import { FINALIZER } from '../../src/domain/names/names.js';
import { ApiProxy } from './api-proxy.js';
import { sumOfSeries } from './prometheus.js';
import { Webhook } from './webhook.js';

export const orGone = (error) => (hasStatus(error, 404) ? undefined : Promise.reject(error));

const BINDING = {
  apiVersion: 'rbac.authorization.k8s.io/v1',
  kind: 'ClusterRoleBinding',
  metadata: { name: 'test' },
};

/** By sandbox: the command that printed its CRDs. */
const crdSources = new WeakMap();
let scenes = 0;

/** What one test builds in a sandbox, and its ways of looking at Kubernetes and AWS. */
export class ClusterScene {
  sandbox!: Sandbox;
  namespace = '';
  /** Every version of a pod or Node that the API server reported, with `gone` on the last. */
  changes = [];
  private firstCall = 0;
  private nodeCount = 0;
  private installedWebhook: Webhook | undefined;
  protected ending = new AbortController();

  get api() {
    return this.sandbox.api;
  }

  get aws() {
    return this.sandbox.aws;
  }

  /** The command that prints the CRDs which it runs with, if any. */
  protected readonly crds: string | undefined;

  async prepare(sandbox) {
    this.sandbox = sandbox;
    // The AWS clients of this process go to whichever sandbox it names last.
    Object.assign(process.env, sandbox.variables);
    await this.useCrds(this.crds);
  }

  /** Leaves the sandbox with those that this command prints, or with none. */
  async useCrds(source) {
    if (crdSources.get(this.sandbox) === source) return;
    if (crdSources.delete(this.sandbox)) await this.sandbox.shell('kubectl delete crd --all');
    if (!source) return;
    await this.sandbox.shell(`${source} | kubectl create -f -`);
    for (const { spec } of (await this.api.get('/apis/apiextensions.k8s.io/v1/customresourcedefinitions'))
      .items)
      await until('the CRDs are served', () =>
        this.api.get(`/apis/${spec.group}/${spec.versions[0].name}/${spec.names.plural}`),
      );
    crdSources.set(this.sandbox, source);
  }

  async begin() {
    this.namespace = `t${++scenes}`;
    this.nodeCount = 0;
    this.firstCall = this.aws.calls.length;
    this.aws.instances.shutdownMs = 200;
    await this.sandbox.create({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: this.namespace } });
  }

  /** For the sandbox's own controllers, which a scene under faults has to give longer. */
  waitUntil(what, probe) {
    return until(what, probe);
  }

  /** Fills `changes` from here on. */
  async record() {
    this.changes = [];
    for (const { path } of [NODES, PODS]) {
      const informer = new Informer(this.api, {
        path,
        parse: (raw) => raw,
        keyOf: (raw) => raw.metadata.uid,
      });
      informer.on('change', (before, after) =>
        this.changes.push({ ...(after ?? before), gone: !after, atMs: Date.now() }),
      );
      void informer.run(pino({ enabled: false }), this.ending.signal);
      await until('the recorder watches', () => !informer.problem);
    }
  }

  firstChange(name, predicate) {
    return until(`${name} changes`, () =>
      this.changes.find((change) => change.metadata.name === name && predicate(change)),
    );
  }

  async end() {
    await this.installedWebhook?.remove();
    this.installedWebhook = undefined;
    this.sandbox.cloudController.isRunning = true;
    Object.assign(this.sandbox.kubelet, { bootOutcome: () => 'ready', bootMs: 0 });
    // A group would replace its members in the next test.
    await this.aws.autoScaling.reset();
    this.aws.nodeGroups.reset();
    this.ending.abort();
    this.ending = new AbortController();
    this.aws.faults.clear();
    const collections = [
      'apis/apps/v1/*/deployments',
      'apis/apps/v1/*/replicasets',
      'apis/apps/v1/*/daemonsets',
      'apis/apps/v1/*/statefulsets',
      'apis/policy/v1/*/poddisruptionbudgets',
      'api/v1/*/services',
      'api/v1/*/pods',
      'api/v1/persistentvolumes',
    ];
    for (const path of collections) {
      await this.api.delete(`/${path.replace('*', `namespaces/${this.namespace}`)}`, {
        gracePeriodSeconds: 0,
      });
    }
    await this.api.delete(objectPath(BINDING)).catch(orGone);
    await until('no Node is left', async () => {
      const { items } = await this.api.list(NODES.path, NODES.parse);
      const release = { metadata: { finalizers: null, annotations: { 'mortise.sh/released': 'true' } } };
      for (const { name } of items) {
        await this.api.patch(nodePath(name), 'merge', release).catch(orGone);
        await this.api.delete(nodePath(name)).catch(orGone);
      }
      return items.length === 0;
    });
  }

  /** It is stopped when the test ends. */
  async apiProxy() {
    const proxy = await ApiProxy.start(this.sandbox);
    this.ending.signal.addEventListener('abort', () => proxy.stop());
    return proxy;
  }

  /** It is removed when the test ends. */
  async webhook(review, options = {}) {
    this.installedWebhook = await Webhook.install(this.sandbox, options);
    return Object.assign(this.installedWebhook, { review });
  }

  /** Resolves to its pods, once they are all Ready. */
  async workload(kind, name, replicas, { annotations = {}, labels = {}, ...pod } = {}) {
    const manifest = workloadManifest(kind, name, { namespace: this.namespace, replicas, labels, pod });
    manifest.spec.template.metadata.annotations = annotations;
    await this.sandbox.create(manifest);
    return this.waitUntil(`${name} is Ready`, async () => {
      const pods = await this.readyPods(name);
      return pods.length === (replicas ?? 1) && pods;
    });
  }

  async readyPods(app) {
    const query = { labelSelector: `app=${app}` };
    const { items } = await this.api.list(`/api/v1/namespaces/${this.namespace}/pods`, parsePod, { query });
    return items.filter(({ ready, deletion }) => ready && !deletion);
  }

  /** A second Node of the same instance, as when its kubelet registers again under a new name. */
  async registerAgain(node, { isReady = true, labels = { 'mortise.sh/managed': 'true' } } = {}) {
    const name = `${node.name}-again`;
    const { providerId } = await this.read(node);
    const { uid } = parseNode(
      await this.api.create(NODES.path, nodeManifest(name, providerId, labels, {}, isReady)),
    );
    return { name, uid, instanceId: node.instanceId };
  }

  /** Gives the sandbox's limited user the role for this test, and resolves to that user's variables. */
  async grant(role, subject = { kind: 'User', name: 'limited' }) {
    const binding = {
      ...BINDING,
      roleRef: { kind: 'ClusterRole', name: role.metadata.name },
      subjects: [subject],
    };
    for (const manifest of [role, binding])
      await this.api.patch(objectPath(manifest), 'apply', manifest, {
        query: { fieldManager: 'test', force: 'true' },
      });
    return { KUBECONFIG: this.sandbox.controlPlane.kubeconfig('limited') };
  }

  grantRbacFile({ without = undefined, subject = undefined } = {}) {
    const text = readFileSync('deploy/rbac.yaml', 'utf8');
    return this.grant(parse(without ? text.replaceAll(without, 'none') : text), subject);
  }

  unclaimedNodes(count, options = {}) {
    const names = Array.from({ length: count }, () => `${this.namespace}-node-${++this.nodeCount}`);
    return this.sandbox.fleet.add(names, options);
  }

  /** Resolves once Mortise has claimed them. */
  async nodes(count, options = {}) {
    const machines = await this.unclaimedNodes(count, options);
    for (const machine of machines) {
      await until(`${machine.name} is claimed`, async () =>
        (await this.read(machine)).finalizers.includes(FINALIZER),
      );
    }
    return machines;
  }

  async node(options = {}) {
    return (await this.nodes(1, options))[0];
  }

  /** A Running pod on the node, labelled `app=<name>` unless `labels` says otherwise. */
  async pod(node, name, { labels = {}, annotations = {}, ownerReferences = [], ...spec } = {}) {
    const metadata = {
      name,
      namespace: this.namespace,
      labels: { app: name, ...labels },
      annotations,
      ownerReferences,
    };
    await this.sandbox.create({
      apiVersion: 'v1',
      kind: 'Pod',
      metadata,
      spec: podSpec({ nodeName: node.name, ...spec }),
    });
    return this.waitUntil(`pod ${name} runs`, async () => {
      const pod = await this.readPod(name);
      return pod.phase === 'Running' && pod;
    });
  }

  /** Resolves once the disruption controller has counted its pods. */
  async budget(name, app, spec) {
    await this.sandbox.create(pdbManifest(name, this.namespace, app, spec));
    await this.waitUntil(
      `PDB ${name} has a status`,
      async () => PDBS.parse(await this.api.get(this.budgetPath(name))).statusIsCurrent,
    );
  }

  budgetPath(name) {
    return `/apis/policy/v1/namespaces/${this.namespace}/poddisruptionbudgets/${name}`;
  }

  /** A pod that its PDB never lets go, and the way to change that. */
  async guardedPod(node, name, options = {}) {
    await this.pod(node, name, options);
    await this.budget(name, name, { minAvailable: 1 });
    return () => this.api.patch(this.budgetPath(name), 'merge', { spec: { minAvailable: 0 } });
  }

  read(node) {
    return readNode(this.api, node.name);
  }

  readPod(name) {
    return this.api.get(podPath({ namespace: this.namespace, name })).then(parsePod, orGone);
  }

  async isUntouched(podName) {
    const pod = await this.readPod(podName);
    return pod !== undefined && pod.deletion === undefined;
  }

  async delete(...nodes) {
    await Promise.all(nodes.map(({ name }) => this.api.delete(nodePath(name))));
  }

  /** Deletes the pods of a Node that has gone, as Kubernetes' pod garbage collector would after a minute. */
  async collectPodsOf({ name }) {
    await until(`${name} is gone`, async () => !(await this.read({ name })));
    const { items } = await this.api.list(PODS.path, parsePod, {
      query: { fieldSelector: `spec.nodeName=${name}` },
    });
    for (const pod of items) await this.api.delete(podPath(pod), { gracePeriodSeconds: 0 }).catch(orGone);
  }

  patchNode(node, patch) {
    return this.api.patch(nodePath(node.name), 'merge', patch);
  }

  annotate(node, annotations) {
    return this.patchNode(node, { metadata: { annotations } });
  }

  /** Earlier tests leave instances with no Node, which would look as if they were about to join. */
  async ageInstances() {
    for (const id of await this.sandbox.fleet.living()) this.aws.instances.backdate(id, 3_600_000);
  }

  stateOf(node) {
    return this.sandbox.fleet.stateOf(node);
  }

  awsCalls(action?, node?) {
    return this.aws.calls
      .slice(this.firstCall)
      .filter(
        (call) =>
          (!action || call.action === action) && (!node || call.instanceIds.includes(node.instanceId)),
      );
  }

  /** The sum of one of the API server's counters, over the series whose labels match all the patterns. */
  async apiCounter(name, ...patterns) {
    const lines = [];
    for await (const line of await this.api.watch('/metrics', {})) lines.push(line);
    return sumOfSeries(lines, name, ...patterns);
  }

  requests(...patterns) {
    return this.apiCounter('apiserver_request_total', ...patterns);
  }

  refusedEvictions() {
    return this.requests(/subresource="eviction"/, /code="429"/);
  }

  terminateCalls(node) {
    return this.awsCalls('ec2:TerminateInstances', node);
  }

  event(objectName, reason) {
    return until(`${objectName} has the Event ${reason}`, async () => {
      const fieldSelector = `involvedObject.name=${objectName},reason=${reason}`;
      const { items } = await this.api.get('/api/v1/events', { query: { fieldSelector } });
      return items.find(
        ({ involvedObject }) => (involvedObject.namespace ?? this.namespace) === this.namespace,
      );
    });
  }
}
