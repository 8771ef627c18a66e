import assert from 'node:assert/strict';
import { mkdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { ControlPlane } from '../../sandbox/control-plane.js';
import { Fleet } from '../../sandbox/fleet.js';
import { readNode } from '../../src/clients/kubernetes/nodes.js';
import { createTemporalClient } from '../../src/clients/temporal/client.js';
import { processesUsing } from '../support/cli.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { hostedTemporal } from '../support/temporal-proxy.js';

slowDescribe('the service and its Temporal @e2e', () => {
  const scene = useScene();

  const developmentWarnings = () =>
    scene.mortise.output().match(/"level":"warn".*development server.*TEMPORAL_ADDRESS/g);

  it('brings an embedded Temporal, warns that it is a development server, and leaves its database but no process', async () => {
    const dataDir = join(scene.sandbox.folder, 'embedded');
    const args = ['run', NO_MINIMUM, `--data-dir=${dataDir}`];
    const variables = { TEMPORAL_ADDRESS: undefined };
    const embedded = () => scene.mortise.logged('Started the embedded Temporal');
    const describeRun = async () => {
      const client = createTemporalClient({
        namespace: 'default',
        connection: { address: embedded().address },
      });
      return client.workflow
        .getHandle(scene.workflow(node).workflowId)
        .describe()
        .finally(() => client.connection.close());
    };

    await scene.startMortise(args, variables);
    assert.match(await (await fetch(embedded().ui)).text(), /<html/);
    assert.equal(developmentWarnings()?.length, 1);
    const node = await scene.node();
    const openBudget = await scene.guardedPod(node, 'app');
    await scene.delete(node);
    await until('it is blocked', async () => (await scene.read(node)).blocked);
    const { runId } = await describeRun();

    const rival = scene.sandbox.spawnMortise(args, variables);
    assert.equal(await rival.exited, 1);
    assert.match(rival.output(), /another mortise is running.*--data-dir/);

    await scene.mortise.kill();
    await until('the server has gone too', () => processesUsing(dataDir).length === 0);
    await scene.startMortise(args, variables);
    await openBudget();
    const finished = await until('the run completes', async () => {
      const description = await describeRun();
      return description.status.name === 'COMPLETED' && description;
    });
    assert.deepEqual([finished.runId, await scene.stateOf(node)], [runId, 'terminated']);

    assert.equal(await scene.mortise.stop(30_000), 0);
    await until('no process is left', () => processesUsing(dataDir).length === 0);
  });

  it('fails doctor with a Temporal that is too old, but not with one that is slow or keeps its version to itself', async () => {
    async function verdictOn(options) {
      const hosted = await hostedTemporal(scene.sandbox, 'the-key', options);
      const { checks } = await scene.json(['doctor'], hosted.variables).finally(() => hosted.stop());
      const { status, message } = checks.find(({ name }) => name === 'Temporal');
      return `${status}: ${message}`;
    }
    // No worker polls, and that alone is a warning.
    assert.match(
      await verdictOn({ version: '1.27.2' }),
      /^failed: .*version 1\.27\.2 is too old.* 1\.28 or later/,
    );
    assert.match(
      await verdictOn({ lateMs: 3200 }),
      /^(ok|warning): .*version 1\.\d+\.\d+ \(the minimum is 1\.28\)/,
    );
    assert.match(await verdictOn({ version: '' }), /^(ok|warning): .*reports no version/);
  });

  it('logs JSON with no warning of a development server, serves metrics, and hands a running step over when asked to stop', async () => {
    await scene.startMortise(['run', NO_MINIMUM]);
    const node = await scene.node();
    const finishShutdown = scene.aws.instances.holdShutdown(node.instanceId);
    await scene.delete(node);
    await scene.reaches(node, 'AwaitingTermination');
    assert.match(await scene.metrics(), /^temporal_/m);
    assert.equal(developmentWarnings(), null);

    assert.equal(await scene.mortise.stop(30_000), 0);
    const lines = scene.mortise
      .output()
      .trimEnd()
      .split('\n')
      .map((line) => JSON.parse(line));
    assert.deepEqual([lines.at(-1).msg, lines.filter(({ level }) => level === 'error')], ['Stopped', []]);
    finishShutdown();
    await scene.startMortise(['run', NO_MINIMUM]);
    await scene.terminated(node);
  });

  it('uses TLS, an API key and a namespace, and works without search attributes where it may not add them', async () => {
    const { connection, workflowService } = scene.sandbox.temporal;
    await workflowService.registerNamespace({
      namespace: 'hosted',
      workflowExecutionRetentionPeriod: { seconds: 86_400 },
    });
    const hosted = await hostedTemporal(scene.sandbox, 'the-key');
    const variables = { ...hosted.variables, TEMPORAL_NAMESPACE: 'hosted' };
    try {
      const stranger = scene.sandbox.spawnMortise(['run'], { ...variables, TEMPORAL_API_KEY: 'wrong' });
      assert.equal(await stranger.exited, 1);
      assert.match(stranger.output(), /refused access.*TEMPORAL_API_KEY/);

      await scene.startMortise(['run', NO_MINIMUM], variables);
      const node = await scene.node();
      await scene.delete(node);
      await until('the Node is gone', async () => !(await scene.read(node)));
      assert.equal(await scene.stateOf(node), 'terminated');
      assert.ok(scene.mortise.logged('Cannot register the search attributes; working without them'));
      const { customAttributes } = await connection.operatorService.listSearchAttributes({
        namespace: 'hosted',
      });
      assert.ok(!('MortisePhase' in customAttributes));
    } finally {
      await hosted.stop();
    }
  });

  it("is not ready while only Temporal's front end answers", async () => {
    const hosted = await hostedTemporal(scene.sandbox, 'key', { failing: /WorkflowExecution$/ });
    const mortise = scene.sandbox.spawnMortise(['run'], hosted.variables);
    try {
      await until('it has started', () => mortise.logged('Started'));
      const reply = await fetch(`${mortise.logged('Listening').health}/readyz`);
      assert.deepEqual([reply.status, (await reply.text()).includes('cannot reach Temporal')], [503, true]);
    } finally {
      await mortise.kill();
      await hosted.stop();
    }
  });

  it('shares a namespace with another cluster, even one of the same name with a Node of the same name', async () => {
    const folder = join(scene.sandbox.folder, 'second-cluster');
    mkdirSync(folder);
    const second = new ControlPlane(dirname(scene.sandbox.kubectl), folder);
    try {
      await second.start();
      const api = second.connect();
      await scene.startMortise(['run', NO_MINIMUM]);
      await scene.sandbox.spawnMortise(['run', NO_MINIMUM], { KUBECONFIG: second.kubeconfig() }).started();
      const here = await scene.node();
      const [there] = await new Fleet(api, scene.sandbox.account.ec2).add([here.name]);
      await until('it is claimed', async () => (await readNode(api, there.name)).finalizers.length);

      await api.delete(`/api/v1/nodes/${there.name}`);
      assert.equal((await until('it ends', () => scene.workflow(there).result())).outcome, 'Terminated');
      assert.equal(await readNode(api, there.name), undefined);
      await scene.assertSpared(here);
      await scene.delete(here);
      await scene.terminated(here);
    } finally {
      await second.stop();
    }
  });
});
