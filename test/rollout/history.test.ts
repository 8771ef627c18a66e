import assert from 'node:assert/strict';
import { defaultPayloadConverter } from '@temporalio/common';
import { CLUSTER_NAME } from '../../sandbox/aws/shared/environment.js';
import { boundedCall } from '../../src/clients/temporal/client.js';
import { rolloutWorkflowIdOf } from '../../src/domain/temporal/names.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe("a halted rollout's record in Temporal @e2e", () => {
  const scene = useRolloutScene(['run', NO_MINIMUM]);

  const storiesOf = (name, count) =>
    until(`${count} runs have closed`, async () => {
      const { items } = await scene.json(['history', name]);
      return items.filter(({ endedAtMs }) => endedAtMs).length >= count && items;
    });

  it('is a failure that no metric counts, that history tells whole, and that only a resume follows', async () => {
    const group = await scene.group(1, { AvailabilityZones: ['us-west-2a'] });
    await scene.app(group);
    await group.publish({ crashesPodsAfter: '0s' });
    const rollout = await scene.rollOut(group, { soak: '1h' });
    const { message } = await scene.ended(rollout, 'Halted');

    await assert.rejects(
      scene.rolloutWorkflow(rollout).result(),
      ({ cause }) => cause.type === 'Halted' && cause.message === message,
    );
    const [story] = await storiesOf(rollout.name, 1);
    assert.deepEqual(
      [story.outcome, story.message, story.timeline[0].phase, story.timeline.at(-1).phase],
      ['Halted', message, 'Planning', 'Halted'],
    );
    const metrics = await scene.metrics();
    assert.match(metrics, /^temporal_workflow_completed/m);
    assert.doesNotMatch(metrics, /^temporal_workflow_failed/m);

    await group.publish();
    await scene.editRollout(rollout, { soak: '0s', resumedAt: new Date().toISOString() });
    await scene.ended(rollout, 'Complete');
    assert.deepEqual(
      (await storiesOf(rollout.name, 2)).map(({ outcome }) => outcome),
      ['Halted', 'Complete'],
    );
  });

  it('is told as halted too if an earlier release closed it as completed', async () => {
    const { workflow, workflowService } = scene.sandbox.temporal;
    const rollout = { name: `${scene.namespace}-earlier`, uid: 'uid' };
    const ending = { outcome: 'Halted', message: 'Pods crash.', timeline: [{ atMs: 1, phase: 'Halted' }] };
    const [namespace, taskQueue] = ['default', rollout.name];
    await workflow.start('rollOutNodes', {
      workflowId: rolloutWorkflowIdOf(CLUSTER_NAME, rollout),
      taskQueue,
    });
    // The test plays that release's worker.
    const { taskToken } = await boundedCall(scene.sandbox.temporal, () =>
      workflowService.pollWorkflowTaskQueue({
        namespace,
        taskQueue: { name: taskQueue },
      }),
    );
    const result = { payloads: [defaultPayloadConverter.toPayload(ending)] };
    const completion = { commandType: 4, completeWorkflowExecutionCommandAttributes: { result } };
    await workflowService.respondWorkflowTaskCompleted({ namespace, taskToken, commands: [completion] });

    const [{ outcome, message, timeline }] = await storiesOf(rollout.name, 1);
    assert.deepEqual({ outcome, message, timeline }, ending);
  });
});
