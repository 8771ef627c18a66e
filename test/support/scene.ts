import assert from 'node:assert/strict';
import { existsSync, writeFileSync } from 'node:fs';
import { historyToJSON } from '@temporalio/common/lib/proto-utils';
import { CLUSTER_NAME } from '../../sandbox/aws/shared/environment.js';
import type { MortiseProcess } from '../../sandbox/mortise-process.js';
import { until } from '../../sandbox/until.js';
import { AWS_CLI } from '../../sandbox/user-tools.js';
import { CONFIG_MAP_PATH } from '../../src/clients/kubernetes/installation.js';
import { erasing } from '../../src/clients/kubernetes/overrides.js';
import { install } from '../../src/clients/programs/conda.js';
import { FINALIZER } from '../../src/domain/names/names.js';
import { REVISIONS, STATUS_QUERY, workflowIdOf } from '../../src/domain/temporal/names.js';
import { ClusterScene, orGone } from './cluster-scene.js';
import { sharedSandbox, startSandbox } from './hooks.js';
import { runCli } from './in-process/cli.js';
import { InProcessMortise } from './in-process/mortise.js';
import { SharedWorker } from './in-process/shared-worker.js';
import { leastPrivilege } from './least-privilege.js';

export { orGone, until };

export const NO_MINIMUM = '--min-drain-time=0s';
const INSTALL_TIMEOUT_MS = 15 * 60_000;

/** A scene with Mortise in it: its processes, its command and its workflows. */
export class Scene extends ClusterScene {
  mortise!: MortiseProcess | InProcessMortise;
  /** Whether Mortise runs as the built command, and not in this process. */
  isEndToEnd = true;
  private readonly inProcess = [];

  get worker() {
    return SharedWorker.of(this.sandbox);
  }

  async end() {
    const crash = this.inProcess.find((one) => one.crash)?.crash;
    await super.end();
    // A retirement's record would hold up those of the next test.
    await this.forgetRetirements();
    await this.endWorkflows();
    assert.ifError(crash);
  }

  private async forgetRetirements() {
    const { data = {} } = (await this.api.get(CONFIG_MAP_PATH).catch(orGone)) ?? {};
    const keys = Object.keys(data).filter((key) => key !== 'settings');
    if (keys.length > 0) await this.api.patch(CONFIG_MAP_PATH, 'merge', { data: erasing(keys) });
  }

  /** Leaves the sandbox for the next suite as if no Mortise had ever run. */
  async leave() {
    await this.stopMortises();
    const { schedule } = this.sandbox.temporal;
    if (this.sandbox.isTemporalRunning)
      for await (const { scheduleId } of schedule.list())
        await schedule
          .getHandle(scheduleId)
          .delete()
          .catch(() => 'the list was behind');
    await this.endWorkflows();
    await this.aws.reset();
  }

  /** One that was left blocked would call AWS in the next test, and so would an activity that has yet to stop. */
  private async endWorkflows() {
    await until(
      'no activity runs',
      async () => {
        await this.worker.terminateAll();
        assert.deepEqual(this.worker.runningActivities(), []);
        return true;
      },
      { everyMs: 10 },
    );
    if (!this.isEndToEnd || !this.sandbox.isTemporalRunning) return;
    const { workflow } = this.sandbox.temporal;
    for await (const { workflowId } of workflow.list({ query: 'ExecutionStatus="Running"' }))
      await workflow
        .getHandle(workflowId)
        .terminate()
        .catch(() => 'it has just ended');
  }

  async readiness() {
    if (!this.isEndToEnd) return this.mortise.readiness();
    const response = await fetch(`${this.mortise.logged('Listening').health}/readyz`);
    return `${response.status} ${await response.text()}`;
  }

  async metrics() {
    if (!this.isEndToEnd) return this.mortise.metrics();
    return (await fetch(this.mortise.logged('Listening').metrics)).text();
  }

  /** A verb that the chart lacks, or an action that the IAM policy does, fails whichever test needs it. */
  async startMortise(args, variables = {}) {
    const credentials = await leastPrivilege(this.sandbox, args, variables);
    if (this.isEndToEnd)
      return (this.mortise = await this.sandbox
        .spawnMortise(args, { ...variables, ...credentials })
        .started());
    this.inProcess.push((this.mortise = new InProcessMortise()));
    return this.mortise.start(args, { ...this.sandbox.variables, ...variables, ...credentials }, this.worker);
  }

  async stopMortises() {
    await Promise.all([this.sandbox.killMortises(), ...this.inProcess.splice(0).map((one) => one.kill())]);
    await this.api.delete('/api/v1/namespaces/kube-system/configmaps/mortise').catch(orGone);
  }

  /** Runs the built command as a user at the sandbox would. `input` is what they type. */
  cli(args, { input = '', ...variables } = {}) {
    return runCli(args, { ...this.sandbox.variables, ...variables }, input);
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

  /** Pastes a blocker's fix into a shell that has kubectl, mortise and the real AWS CLI, and agrees if it asks. */
  async paste({ fix }) {
    const bin = fix.startsWith('aws ') ? await install(AWS_CLI, { report: console.error }) : '';
    return this.sandbox.shell(bin ? `${bin}/${fix}` : fix, 'y\n');
  }

  handle(workflowId) {
    return this.sandbox.temporal.workflow.getHandle(workflowId);
  }

  workflow(node, cluster = CLUSTER_NAME) {
    return this.handle(workflowIdOf(cluster, 'node', node));
  }

  /** The signals, updates, activities and timers of a workflow's latest run, in order. */
  async eventKinds(handle) {
    const kinds = {
      workflowExecutionSignaled: 'signal',
      activityTaskScheduled: 'activity',
      timerStarted: 'timer',
      workflowExecutionUpdateAccepted: 'update',
    };
    const { events } = await handle.fetchHistory();
    return events.flatMap(
      (event) => Object.entries(kinds).find(([name]) => event[`${name}EventAttributes`])?.[1] ?? [],
    );
  }

  status(node) {
    return this.workflow(node).query(STATUS_QUERY);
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

  blockerQuoting(node, cause) {
    return until(`a blocker of ${node.name} quotes ${cause}`, async () => {
      const { first } = (await this.status(node)).blockers;
      return first.find(({ message }) => cause.test(message)) ?? assert.fail(JSON.stringify(first));
    });
  }

  reaches(node, phase) {
    return until(`${node.name} reaches ${phase}`, async () => (await this.status(node)).phase === phase);
  }

  async assertGoneAlone(node) {
    await until(`${node.name} is gone`, async () => !(await this.read(node)));
    const { outcome } = await this.workflow(node).result();
    assert.deepEqual(
      [outcome, await this.stateOf(node), this.terminateCalls(node)],
      ['Released', 'running', []],
    );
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
    if (!process.env.RECORD_HISTORIES) return;
    const revision = REVISIONS[(await handle.describe()).type];
    const file = new URL(`../histories/${name}${revision ? `.${revision}` : ''}.json`, import.meta.url);
    if (existsSync(file)) return;
    const history = JSON.parse(historyToJSON(await handle.fetchHistory()));
    // These would name the machine that made the recording.
    const blanks = { identity: '', stackTrace: '', taskQueue: { name: 'mortise' } };
    const anonymous = (key, value) => (Object.hasOwn(blanks, key) ? blanks[key] : value);
    writeFileSync(file, `${JSON.stringify(history, anonymous)}\n`);
  }
}

/** `E2E=1` runs every test end to end. */
const ALL_END_TO_END = Boolean(process.env.E2E);

/**
 * Gives each test of a suite a clean scene. With `args`, one Mortise serves them all; without, each starts its own.
 * Mortise runs in this process, unless the title of the test or of its suite has the tag `@e2e`.
 * A suite that changes the servers for good, or needs them unused, asks to be `alone`.
 */
export function useScene<S extends Scene>(args?: string[], { scene = new Scene() as S, alone = false } = {}) {
  let isServed = false;
  before(async function () {
    this.timeout(INSTALL_TIMEOUT_MS);
    await scene.prepare(await (alone ? startSandbox() : sharedSandbox()));
  });
  beforeEach(async function () {
    const isEndToEnd = ALL_END_TO_END || this.currentTest.fullTitle().includes('@e2e');
    await scene.sandbox.startTemporal();
    if (isServed && isEndToEnd !== scene.isEndToEnd) {
      await scene.stopMortises();
      isServed = false;
    }
    scene.isEndToEnd = isEndToEnd;
    if (args && !isServed) isServed = Boolean(await scene.startMortise(args));
    await scene.begin();
  });
  afterEach(async function () {
    if (this.currentTest.isFailed()) console.error(scene.mortise?.output().split('\n').slice(-15).join('\n'));
    if (!args) await scene.stopMortises();
    await scene.end();
  });
  after(() => (alone ? scene.sandbox.stop() : scene.leave()));
  return scene;
}
