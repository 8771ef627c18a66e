import assert from 'node:assert/strict';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('a worker beside a later release @e2e', () => {
  const scene = useScene(['run', NO_MINIMUM]);

  it('leaves a run in a phase that it does not know to the others, and goes on working', async () => {
    const [first, second] = await scene.nodes(2);
    await scene.delete(first);
    await scene.terminated(first);
    const { events } = await scene.workflow(first).fetchHistory();
    const { input, taskQueue } = events[0].workflowExecutionStartedEventAttributes;
    const { target } = JSON.parse(Buffer.from(input.payloads[0].data).toString());
    const carried = {
      ...(await scene.workflow(first).query('status')),
      ending: undefined,
      phase: 'Snapshotting',
    };
    const later = await scene.sandbox.temporal.workflow.start('terminateNode', {
      workflowId: scene.namespace,
      taskQueue: taskQueue.name,
      args: [{ target, carried }],
    });

    const { failure } = await until('its task has failed', async () =>
      (await later.fetchHistory()).events
        .map((event) => event.workflowTaskFailedEventAttributes)
        .find(Boolean),
    );
    assert.match(failure.message, /does not know the phase Snapshotting/);
    await scene.delete(second);
    await scene.terminated(second);
    await later.terminate();
  });
});
