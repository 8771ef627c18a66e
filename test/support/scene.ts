import assert from 'node:assert/strict';
import { existsSync, writeFileSync } from 'node:fs';
import { historyToJSON } from '@temporalio/common/lib/proto-utils';
import { pino } from 'pino';
import { BUDGETS } from '../../src/clients/kubernetes/budgets.js';
import { hasStatus } from '../../src/clients/kubernetes/errors.js';
import { Mirror } from '../../src/clients/kubernetes/mirror.js';
import { nodePath, NODES, readNode } from '../../src/clients/kubernetes/nodes.js';
import { parsePod, podPath, PODS } from '../../src/clients/kubernetes/pods.js';
import { install } from '../../src/clients/programs/conda.js';
import { FINALIZER } from '../../src/domain/names.js';
import { workflowIdOf } from '../../src/domain/temporal-names.js';
import { CLUSTER_NAME } from '../../src/sandbox/environment.js';
import { budgetManifest, podSpec } from '../../src/sandbox/manifests.js';
import type { MortiseProcess } from '../../src/sandbox/mortise-process.js';
import type { Sandbox } from '../../src/sandbox/sandbox.js';
import { until } from '../../src/sandbox/until.js';
import { statusQuery } from '../../src/workflows/termination/state.js';
import { startCli } from './cli.js';
import { sharedSandbox } from './hooks.js';
import { leastPrivilege } from './least-privilege.js';

export { until };

export const NO_MINIMUM = '--min-drain-time=0s';
const INSTALL_TIMEOUT_MS = 15 * 60_000;
export const orGone = (error) => (hasStatus(error, 404) ? undefined : Promise.reject(error));

export const AWS_CLI = { name: 'aws-cli', packages: ['awscli=2'] };

let scenes = 0;

/** What one test builds in the shared sandbox, and its ways of looking at the servers. */
export class Scene {
  sandbox!: Sandbox;
  mortise!: MortiseProcess;
  namespace = '';
  /** Every version of a pod or Node that the API server reported, with `gone` on the last. */
  changes = [];
  private firstCall = 0;
  private nodeCount = 0;
  private recording = new AbortController();

  get api() {
    return this.sandbox.api;
  }

  get aws() {
    return this.sandbox.aws;
  }

  async prepare(sandbox) {
    this.sandbox = sandbox;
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
    this.recording = new AbortController();
    for (const { path } of [NODES, PODS]) {
      const mirror = new Mirror(this.api, { path, parse: (raw) => raw, keyOf: (raw) => raw.metadata.uid });
      mirror.on('change', (before, after) =>
        this.changes.push({ ...(after ?? before), gone: !after, atMs: Date.now() }),
      );
      void mirror.run(pino({ enabled: false }), this.recording.signal);
      await until('the recorder watches', () => !mirror.problem);
    }
  }

  firstChange(name, predicate) {
    return until(`${name} changes`, () =>
      this.changes.find((change) => change.metadata.name === name && predicate(change)),
    );
  }

  async end() {
    this.recording.abort();
    this.aws.faults.clear();
    const collections = [
      'apis/apps/v1/*/deployments',
      'apis/apps/v1/*/replicasets',
      'apis/apps/v1/*/daemonsets',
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
    await until('no Node is left', async () => {
      const { items } = await this.api.list(NODES.path, NODES.parse);
      const release = { metadata: { finalizers: null, annotations: { 'mortise.sh/released': 'true' } } };
      for (const { name } of items) {
        await this.api.patch(nodePath(name), 'merge', release).catch(orGone);
        await this.api.delete(nodePath(name)).catch(orGone);
      }
      return items.length === 0;
    });
    // One that was left blocked would call AWS in the next test.
    for await (const { workflowId } of this.sandbox.temporal.workflow.list({
      query: 'ExecutionStatus="Running"',
    })) {
      await this.sandbox.temporal.workflow
        .getHandle(workflowId)
        .terminate()
        .catch(() => 'it has just ended');
    }
  }

  /** A verb that the chart lacks, or an action that the IAM policy does, fails whichever test needs it. */
  async startMortise(args, variables = {}) {
    const credentials = await leastPrivilege(this.sandbox, args, variables);
    this.mortise = await this.sandbox.spawnMortise(args, { ...variables, ...credentials }).started();
    return this.mortise;
  }

  /** As if none had ever run. */
  async stopMortises() {
    await this.sandbox.killMortises();
    await this.api.delete('/api/v1/namespaces/kube-system/configmaps/mortise').catch(orGone);
  }

  /** Runs the built command as a user at the sandbox would. `input` is what they type. */
  cli(args, { input = '', ...variables } = {}) {
    const { child, result } = startCli(args, { ...this.sandbox.variables, ...variables });
    child.stdin.end(input);
    return result;
  }

  /** Its output, once it has succeeded. */
  async ok(...args) {
    const { code, stdout, stderr } = await this.cli(args);
    assert.equal(code, 0, stdout + stderr);
    return stdout + stderr;
  }

  async json(args, variables = {}) {
    const { stdout, stderr } = await this.cli([...args, '-o', 'json'], variables);
    assert.ok(stdout, stderr);
    return JSON.parse(stdout);
  }

  /** Resolves to the blocker once `mortise why` names it. */
  explained(name, kind, variables = {}) {
    return until(`why ${name} names ${kind}`, async () => {
      const [{ blockers }] = (await this.json(['why', name], variables)).items;
      return blockers.find((blocker) => blocker.kind === kind) ?? assert.fail(JSON.stringify(blockers));
    });
  }

  /** Pastes a blocker's fix into a shell that has kubectl and the real AWS CLI. */
  async paste({ fix }) {
    const bin = fix.startsWith('aws ') ? await install(AWS_CLI, { report: console.error }) : '';
    await this.sandbox.shell(bin ? `${bin}/${fix}` : fix);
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
    await this.sandbox.create(budgetManifest(name, this.namespace, app, spec));
    await this.waitUntil(
      `PDB ${name} has a status`,
      async () => BUDGETS.parse(await this.api.get(this.budgetPath(name))).statusIsCurrent,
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

  patchNode(node, patch) {
    return this.api.patch(nodePath(node.name), 'merge', patch);
  }

  annotate(node, annotations) {
    return this.patchNode(node, { metadata: { annotations } });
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

  terminateCalls(node) {
    return this.awsCalls('ec2:TerminateInstances', node);
  }

  workflow(node, cluster = CLUSTER_NAME) {
    return this.sandbox.temporal.workflow.getHandle(workflowIdOf(cluster, 'node', node));
  }

  status(node) {
    return this.workflow(node).query(statusQuery);
  }

  /** The Markdown that the Temporal UI shows. */
  async details(node) {
    return (await this.workflow(node).query('__temporal_workflow_metadata')).currentDetails;
  }

  /** Resolves to the blocker once the workflow reports it. */
  blockedBy(node, kind) {
    return until(`${node.name} is blocked by ${kind}`, async () =>
      (await this.status(node)).blockers.first.find((blocker) => blocker.kind === kind),
    );
  }

  reaches(node, phase) {
    return until(`${node.name} reaches ${phase}`, async () => (await this.status(node)).phase === phase);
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

  async assertSpared(node) {
    assert.ok((await this.read(node)).finalizers.includes(FINALIZER), 'the finalizer is kept');
    assert.equal(await this.stateOf(node), 'running');
  }

  /** Waits for the Node to go, checks that its instance went first, and resolves to the workflow's result. */
  async terminated(node, cluster = CLUSTER_NAME) {
    await until(`${node.name} is gone`, async () => (await this.read(node))?.uid !== node.uid);
    assert.equal(await this.stateOf(node), 'terminated');
    const result = await this.workflow(node, cluster).result();
    assert.equal(result.outcome, 'Terminated');
    return result;
  }

  /** With RECORD_HISTORIES set, adds a history to the replay test. It never replaces one. */
  async keepHistory(handle, name) {
    const file = new URL(`../histories/${name}.json`, import.meta.url);
    if (!process.env.RECORD_HISTORIES || existsSync(file)) return;
    const history = JSON.parse(historyToJSON(await handle.fetchHistory()));
    // These would name the machine that made the recording.
    const blanks = { identity: '', stackTrace: '', taskQueue: { name: 'mortise' } };
    const anonymous = (key, value) => (Object.hasOwn(blanks, key) ? blanks[key] : value);
    writeFileSync(file, `${JSON.stringify(history, anonymous)}\n`);
  }
}

/** Gives each test of a suite a clean scene. With `args`, one Mortise serves them all; without, each starts its own. */
export function useScene<S extends Scene>(args?: string[], scene: S = new Scene() as S) {
  before(async function () {
    this.timeout(INSTALL_TIMEOUT_MS);
    await scene.prepare(await sharedSandbox());
    if (args) await scene.startMortise(args);
  });
  beforeEach(() => scene.begin());
  afterEach(async function () {
    if (this.currentTest.isFailed()) console.error(scene.mortise?.output().split('\n').slice(-15).join('\n'));
    if (!args) await scene.stopMortises();
    await scene.end();
  });
  after(() => scene.stopMortises());
  return scene;
}
