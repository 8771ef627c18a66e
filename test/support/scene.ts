import assert from 'node:assert/strict';
import { existsSync, writeFileSync } from 'node:fs';
import { historyToJSON } from '@temporalio/common/lib/proto-utils';
import { install } from '../../src/clients/programs/conda.js';
import { FINALIZER } from '../../src/domain/names.js';
import { workflowIdOf } from '../../src/domain/temporal-names.js';
import { CLUSTER_NAME } from '../../src/sandbox/environment.js';
import type { MortiseProcess } from '../../src/sandbox/mortise-process.js';
import { until } from '../../src/sandbox/until.js';
import { statusQuery } from '../../src/workflows/messages.js';
import { startCli } from './cli.js';
import { ClusterScene, orGone } from './cluster-scene.js';
import { sharedSandbox, startSandbox } from './hooks.js';
import { leastPrivilege } from './least-privilege.js';

export { orGone, until };

export const NO_MINIMUM = '--min-drain-time=0s';
const INSTALL_TIMEOUT_MS = 15 * 60_000;

export const AWS_CLI = { name: 'aws-cli', packages: ['awscli=2'] };

/** A scene with Mortise in it: its processes, its command and its workflows. */
export class Scene extends ClusterScene {
  mortise!: MortiseProcess;

  async end() {
    await super.end();
    await this.endWorkflows();
  }

  /** Leaves the sandbox for the next suite as if no Mortise had ever run. */
  async leave() {
    await this.stopMortises();
    const { schedule } = this.sandbox.temporal;
    for await (const { scheduleId } of schedule.list())
      await schedule
        .getHandle(scheduleId)
        .delete()
        .catch(() => 'the list was behind');
    await this.endWorkflows();
    await this.aws.reset();
  }

  /** One that was left blocked would call AWS in the next test. */
  private async endWorkflows() {
    const { workflow } = this.sandbox.temporal;
    for await (const { workflowId } of workflow.list({ query: 'ExecutionStatus="Running"' }))
      await workflow
        .getHandle(workflowId)
        .terminate()
        .catch(() => 'it has just ended');
  }

  async readiness() {
    const response = await fetch(`${this.mortise.logged('Listening').health}/readyz`);
    return `${response.status} ${await response.text()}`;
  }

  async metrics() {
    return (await fetch(this.mortise.logged('Listening').metrics)).text();
  }

  /** A verb that the chart lacks, or an action that the IAM policy does, fails whichever test needs it. */
  async startMortise(args, variables = {}) {
    const credentials = await leastPrivilege(this.sandbox, args, variables);
    this.mortise = await this.sandbox.spawnMortise(args, { ...variables, ...credentials }).started();
    return this.mortise;
  }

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

/**
 * Gives each test of a suite a clean scene. With `args`, one Mortise serves them all; without, each starts its own.
 * A suite that changes the servers for good, or needs them unused, asks to be `alone`.
 */
export function useScene<S extends Scene>(args?: string[], { scene = new Scene() as S, alone = false } = {}) {
  before(async function () {
    this.timeout(INSTALL_TIMEOUT_MS);
    await scene.prepare(await (alone ? startSandbox() : sharedSandbox()));
    if (args) await scene.startMortise(args);
  });
  beforeEach(() => scene.begin());
  afterEach(async function () {
    if (this.currentTest.isFailed()) console.error(scene.mortise?.output().split('\n').slice(-15).join('\n'));
    if (!args) await scene.stopMortises();
    await scene.end();
  });
  after(() => (alone ? scene.sandbox.stop() : scene.leave()));
  return scene;
}
