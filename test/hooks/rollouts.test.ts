import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pino } from 'pino';
import { parse } from 'yaml';
import { isolated } from '../../sandbox/aws/shared/environment.js';
import { podPath } from '../../src/clients/kubernetes/pods.js';
import { Program } from '../../src/clients/programs/program.js';
import { resetOutdatedRuns } from '../../src/clients/temporal/outdated-runs.js';
import { parseProviderId } from '../../src/domain/aws/instance.js';
import { isManaged } from '../../src/domain/ownership/owner.js';
import { REVISIONS } from '../../src/domain/temporal/names.js';
import { endedNodeByNode } from '../rollout/waits.js';
import { startExporter, startPrometheus } from '../support/prometheus.js';
import { configFlag, Receiver } from '../support/receiver.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe("a rollout's hooks", () => {
  const scene = useRolloutScene();
  const run = (config) => scene.startMortise(['run', NO_MINIMUM, configFlag(scene, config)]);

  it('roll three brokers with a decommission hook, an in-sync gate and a Slack message', async () => {
    let isInSync = false;
    const [brokers, slack] = [await Receiver.start(scene), await Receiver.start(scene)];
    const prometheus = await startPrometheus(
      scene,
      await startExporter(
        scene,
        () => `kafka_server_replicamanager_underreplicatedpartitions ${isInSync ? 0 : 4}`,
      ),
    );
    // The file is the how-to page's own.
    const [, text] = /```yaml\n(hooks:[^]*?)```/.exec(readFileSync('docs/how-to/rolling-kafka.md', 'utf8'));
    const config = parse(text);
    config.hooks[0].url = brokers.url;
    config.hooks[1].promql.url = prometheus.url;
    await scene.startMortise(['run', NO_MINIMUM, configFlag(scene, config)], {
      SLACK_WEBHOOK: slack.url,
      KAFKA_OPS_AUTH: 'Bearer a',
    });
    const group = await scene.group(3, { labels: { 'mortise.sh/managed': 'true', role: 'kafka' } });
    await until('they have opted in', async () => (await group.nodes()).every(isManaged));
    await scene.workload('StatefulSet', 'kafka', 3);
    await group.publish();
    const rollout = await scene.rollOut(group, { maxSurge: 2 });

    await scene.rolloutWhere(rollout, ({ underWay }) =>
      underWay.some(({ blockers }) => /in-sync.*zero or NaN/.test(blockers[0]?.message)),
    );
    assert.deepEqual([(await scene.readRollout(rollout)).status.replaced, brokers.requests.length], [1, 1]);
    assert.match(
      (await scene.explained(rollout.name, 'AwaitingHook')).fix,
      /skip.hook.mortise.sh\/in-sync=true/,
    );

    isInSync = true;
    await endedNodeByNode(scene, rollout, 'Complete');
    assert.deepEqual(
      brokers.accepted.map(({ node, rollout: name }) => `${node.name} ${name}`).sort(),
      group.old.map(({ name }) => `${name} ${rollout.name}`).sort(),
    );
    await slack.got(({ text }) => /^\[sandbox\] Rollout \S+ is complete\. 3 of 3 nodes replaced/.test(text));
    await scene.assertAsFound(group, { launched: 3 });
  });

  it('are told when it goes back, and the halt is announced', async () => {
    const receiver = await Receiver.start(scene);
    await run({
      hooks: [{ name: 'decommission', at: 'pre-drain', url: receiver.url }],
      notifications: [{ name: 'on-call', url: receiver.url }],
    });
    const group = await scene.group(1);
    await scene.app(group);
    await group.publish({ crashesPodsAfter: '0s' });
    await scene.ended(await scene.rollOut(group, { soak: '1h' }), 'Halted');

    assert.equal(
      (await receiver.got(({ event }) => event === 'cancelled')).body.node.name,
      group.old[0].name,
    );
    assert.match(
      (await receiver.got(({ event }) => event === 'rollout-halted')).body.message,
      /CrashLoopBackOff.*rollout undo/,
    );
    await scene.assertAsFound(group, { launched: 1 });
  });

  it('halt it before the next drain if a pod that stayed for its hook then crashes', async () => {
    await run({});
    const group = await scene.group(2);
    const pods = await scene.app(group);
    const hook = (value) => ({ metadata: { annotations: { 'pre-terminate.hook.mortise.sh/flush': value } } });
    for (const pod of pods) await scene.api.patch(podPath(pod), 'merge', hook(''));
    await group.publish({ crashesPodsAfter: '0s' });
    await scene.record();
    const rollout = await scene.rollOut(group, { maxSurge: 2 });

    const { name } = await scene.atStep(rollout, 'Terminating');
    await scene.api.patch(podPath(pods.find(({ nodeName }) => nodeName === name)), 'merge', hook(null));
    const { halt, replaced } = await scene.ended(rollout, 'Halted');
    assert.deepEqual([halt.reason, replaced], ['PodsCrashing', 1]);
    // Either replacement may be the first to see the crash, so the proof is that the other node was never cordoned.
    const other = group.old.find((node) => node.name !== name);
    assert.ok(
      !scene.changes.some(({ metadata, spec }) => metadata.name === other.name && spec.unschedulable),
    );
  });

  it('between nodes are asked for one node at a time, and told of an abort', async () => {
    const receiver = await Receiver.start(scene, ({ body }) => (body.event ? 200 : 202));
    await run({ hooks: [{ name: 'gate', at: 'between-nodes', url: receiver.url }] });
    const group = await scene.group(3);
    await scene.app(group);
    await group.publish();
    const rollout = await scene.rollOut(group, { maxSurge: 2 });
    await scene.rolloutWhere(
      rollout,
      ({ underWay }) =>
        underWay
          .map(({ blockers }) => blockers[0]?.kind)
          .sort()
          .join() === 'AwaitingHook,WaitingForTurn',
    );

    await scene.editRollout(rollout, { aborted: true });
    await scene.ended(rollout, 'Aborted');
    await receiver.got(({ event }) => event === 'cancelled');
    assert.equal(new Set(receiver.requests.map(({ body }) => body.node.name)).size, 1);
    await scene.assertAsFound(group, { launched: 3 });
  });
});

slowDescribe("a hook that is a workflow of the user's", () => {
  const scene = useRolloutScene();
  const EXAMPLE = 'examples/hook-worker';
  const hookAt = (at) => ({ ...parse(readFileSync(`${EXAMPLE}/config.yaml`, 'utf8')).hooks[0], at });

  function startExample(variables = {}) {
    const env = isolated({ ...scene.sandbox.variables, ...variables });
    const worker = new Program({
      command: process.execPath,
      args: [`${EXAMPLE}/worker.js`],
      env,
      logFile: join(scene.sandbox.folder, `${scene.namespace}-example.log`),
    });
    scene.ending.signal.addEventListener('abort', () => void worker.kill());
    return worker;
  }

  const children = async () => {
    const found = [];
    for await (const run of scene.sandbox.temporal.workflow.list({
      query: "WorkflowType = 'decommissionBroker'",
    }))
      found.push(run);
    return found;
  };

  it('is a child on its own task queue, is started again if it is terminated, and outlives a killed worker @e2e', async () => {
    const args = ['run', NO_MINIMUM, `--config=${EXAMPLE}/config.yaml`];
    await scene.startMortise(args);
    const node = await scene.node();
    await scene.pod(node, 'broker');
    await scene.delete(node);
    assert.match(
      (await scene.explained(node.name, 'AwaitingHook')).message,
      /decommissionBroker on task queue kafka-ops.*check that a worker polls/,
    );

    const child = await until('the child is started', async () =>
      (await children()).find(({ workflowId }) => workflowId.includes(node.name)),
    );
    assert.deepEqual(
      [child.parentExecution.workflowId, await scene.isUntouched('broker')],
      [scene.workflow(node).workflowId, true],
    );
    await scene.handle(child.workflowId).terminate();
    await until('the blocker says so', async () =>
      /Its last answer: Child Workflow execution/.test((await scene.read(node)).blocked.blockers[0].message),
    );

    await scene.mortise.kill();
    await scene.startMortise(args);
    const example = startExample();
    assert.equal((await scene.terminated(node)).record.hooks[0].outcome, 'done');
    assert.match(example.output(), new RegExp(`Moving data off ${node.name}`));
    await scene.keepHistory(scene.workflow(node), 'hook-workflow');
  });

  it('may return a protobuf, as a Go or Java worker does', async () => {
    await scene.startMortise(['run', NO_MINIMUM, `--config=${EXAMPLE}/config.yaml`]);
    const node = await scene.node();
    await scene.delete(node);

    const { workflowService } = scene.sandbox.temporal;
    const request = { namespace: 'default', taskQueue: { name: 'kafka-ops' } };
    const { taskToken } = await until('its task comes', async () => {
      const task = await scene.sandbox.temporal.withDeadline(Date.now() + 10_000, () =>
        workflowService.pollWorkflowTaskQueue(request),
      );
      return task.workflowExecution?.workflowId.includes(node.name) && task;
    });
    const payload = { metadata: { encoding: Buffer.from('binary/protobuf') }, data: Buffer.from([8, 1]) };
    const command = {
      commandType: 4,
      completeWorkflowExecutionCommandAttributes: { result: { payloads: [payload] } },
    };
    await workflowService.respondWorkflowTaskCompleted({
      namespace: 'default',
      taskToken,
      commands: [command],
    });
    assert.equal((await scene.terminated(node)).record.hooks[0].outcome, 'done');
  });

  it('is started again by a run that has continued as new', async () => {
    await scene.startMortise(['run', NO_MINIMUM, `--config=${EXAMPLE}/config.yaml`]);
    const node = await scene.node();
    await scene.delete(node);
    await scene.blockedBy(node, 'AwaitingHook');
    const parent = scene.workflow(node);
    const [{ taskQueue }, carried] = [await parent.describe(), await scene.status(node)];
    const child = await until('the child is started', async () =>
      (await children()).find(({ workflowId }) => workflowId.includes(node.name)),
    );

    const target = {
      cluster: 'sandbox',
      node: { name: node.name, uid: node.uid },
      instance: parseProviderId((await scene.read(node)).providerId),
    };
    await scene.sandbox.temporal.workflow.start('terminateNode', {
      workflowId: parent.workflowId,
      taskQueue,
      args: [{ target, carried }],
      workflowIdConflictPolicy: 'TERMINATE_EXISTING',
    });
    await scene.handle(child.workflowId).terminate();
    startExample({ PARTITIONS: '1' });
    assert.equal((await scene.terminated(node)).record.hooks[0].outcome, 'done');
  });

  const runsOfHook = async ({ name }) =>
    (await children()).filter(({ workflowId }) => workflowId.includes(name));
  const childOf = async (node) =>
    scene.handle((await until('the child is started', async () => (await runsOfHook(node))[0])).workflowId);

  /** Stops Mortise in mid-hook, and migrates each node's run as a release with other steps would. */
  async function upgradeDuringHook(count, whileStopped = async (child) => child) {
    const args = ['run', NO_MINIMUM, `--max-retiring=${count}`, `--config=${EXAMPLE}/config.yaml`];
    await scene.startMortise(args);
    const nodes = await scene.nodes(count);
    for (const node of nodes) await scene.annotate(node, { 'mortise.sh/retire': '' });
    const [child] = await Promise.all(nodes.map(childOf));
    const describeRuns = () => Promise.all(nodes.map((node) => scene.workflow(node).describe()));
    const before = await describeRuns();
    await scene.mortise.kill();
    await whileStopped(child);

    REVISIONS.terminateNode++;
    await resetOutdatedRuns(scene.sandbox.temporal, before[0].taskQueue, pino({ enabled: false })).finally(
      () => REVISIONS.terminateNode--,
    );
    for (const [index, { runId }] of (await describeRuns()).entries())
      assert.notEqual(runId, before[index].runId);
    await scene.startMortise(args);
    return nodes;
  }

  it('runs on through an upgrade, is not started twice, and is still cancelled with the retirement @e2e', async () => {
    const [kept, cancelled] = await upgradeDuringHook(2);
    for (const node of [kept, cancelled])
      await until('the new run waits for the hook', async () =>
        (await scene.workflow(node).describe()).raw.pendingActivities.some(
          ({ activityType }) => activityType.name === 'awaitHookWorkflow',
        ),
      );

    const child = await childOf(cancelled);
    await scene.annotate(cancelled, { 'mortise.sh/retire': null });
    await until(
      'it is asked to cancel',
      async () => (await child.describe()).raw.workflowExtendedInfo.cancelRequested,
    );

    startExample({ PARTITIONS: '1' });
    assert.equal((await scene.terminated(kept)).record.hooks[0].outcome, 'done');
    assert.equal((await runsOfHook(kept)).length, 1);
  });

  it('is not started again if it has completed during an upgrade @e2e', async () => {
    const [node] = await upgradeDuringHook(1, (child) => (startExample({ PARTITIONS: '1' }), child.result()));
    assert.equal((await scene.terminated(node)).record.hooks[0].outcome, 'done');
    assert.equal((await runsOfHook(node)).length, 1);
  });

  it('is cancelled with the retirement', async () => {
    const example = startExample({ PARTITIONS: '1000' });
    await scene.startMortise(['run', NO_MINIMUM, `--config=${EXAMPLE}/config.yaml`]);
    const node = await scene.node();
    await scene.annotate(node, { 'mortise.sh/retire': '' });
    await until('it has begun', () => example.output().includes(`Moving data off ${node.name}`));

    await scene.ok('cancel', node.name);
    await until('it has undone its work', () =>
      example.output().includes(`Stopped moving data off ${node.name}`),
    );
    // The next test's worker would take up a child that was left open.
    const child = await childOf(node);
    await until('it has closed', async () => (await child.describe()).closeTime);
  });

  it('runs between the nodes of a rollout', async () => {
    const example = startExample({ PARTITIONS: '1' });
    await scene.startMortise(['run', NO_MINIMUM, configFlag(scene, { hooks: [hookAt('between-nodes')] })]);
    const group = await scene.group(2);
    await endedNodeByNode(scene, await scene.rollOut(group, { all: true }), 'Complete');
    assert.equal(example.output().match(/Moving data off/g).length, 1);
  });
});
