import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { NativeConnection, Worker } from '@temporalio/worker';
import { WORKFLOW_BUNDLE } from '../../src/workers/paths.js';
import { blockedResult } from '../support/in-process/scripted-workflow.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { useQuietRuntime } from '../support/temporal-runtime.js';

slowDescribe('a rollback @e2e', () => {
  const scene = useScene();
  useQuietRuntime();

  /** Runs a worker of a release that has another first step, for as long as `work` takes. */
  async function withLaterRelease(snapshotDisks, work) {
    const code = readFileSync(WORKFLOW_BUNDLE, 'utf8').replace('steps.cordon', 'steps.snapshotDisks');
    const connection = await NativeConnection.connect({ address: scene.sandbox.temporalAddress });
    const { taskQueue } = scene.mortise.logged('Started');
    const worker = await Worker.create({
      connection,
      taskQueue,
      workflowBundle: { code },
      activities: { snapshotDisks },
      maxCachedWorkflows: 0,
    });
    await worker.runUntil(work);
    await connection.close();
  }

  it('fails the runs that it cannot carry on, asleep or retrying, and starts them again from their Nodes', async () => {
    await scene.startMortise(['operator', '--resync-interval=2s']);
    const [asleep, retrying] = await scene.nodes(2);
    const snapshotDisks = async ({ target }) =>
      target.node.name === asleep.name ? blockedResult('Held') : assert.fail('The snapshot is not ready.');
    await withLaterRelease(snapshotDisks, async () => {
      await scene.delete(asleep, retrying);
      await scene.blockedBy(asleep, 'Held');
      await until(
        'the other is retrying',
        async () => (await scene.workflow(retrying).describe()).raw.pendingActivities[0].attempt > 1,
      );
    });
    const runIds = await Promise.all(
      [asleep, retrying].map(async (node) => (await scene.workflow(node).describe()).runId),
    );

    await scene.startMortise(['worker', NO_MINIMUM]);
    await scene.workflow(asleep).signal('lookAgain');
    for (const [index, node] of [asleep, retrying].entries()) {
      await scene.terminated(node);
      const first = scene.sandbox.temporal.workflow.getHandle(scene.workflow(node).workflowId, runIds[index]);
      await assert.rejects(first.result(), ({ cause }) => /Nondeterminism/.test(cause.message));
    }
  });
});
