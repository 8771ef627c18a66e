import assert from 'node:assert/strict';
import { CLUSTER_NAME } from '../../sandbox/aws/shared/environment.js';
import { NO_TIMERS, OWN, useClassScene } from '../support/class-scene.js';

describe("a class's finalizer", () => {
  const scene = useClassScene(['run', OWN, ...NO_TIMERS]);

  it('stays while its instance profile does, whichever steps the workflow has run', async function () {
    if (scene.isEndToEnd) this.skip();
    const nodeClass = await scene.readyClass();
    const allow = scene.aws.faults.inject({ action: 'iam:DeleteInstanceProfile', effect: 'deny' });
    await scene.deleteClass(nodeClass);
    await scene.condition(nodeClass, 'CleanupBlocked', 'AwsDenied');

    const target = { cluster: CLUSTER_NAME, nodeClass: { name: nodeClass.name, uid: nodeClass.uid } };
    const { status } = await scene.worker.runAlone('removeClassFinalizer', { target, shown: [] });
    assert.equal(status, 'waiting');
    allow();
    await scene.tornDown(nodeClass);
  });
});
