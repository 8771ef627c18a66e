import assert from 'node:assert/strict';
import { serviceManifest } from '../../sandbox/manifests.js';
import { NO_MINIMUM, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('pods behind Services that have no preStop hook', () => {
  const scene = useScene(['run', NO_MINIMUM]);

  it("are evicted in turn, and never in the same second as another's eviction", async () => {
    const node = await scene.node();
    for (const name of ['cart', 'web']) {
      await scene.workload('Deployment', name, 2);
      await scene.sandbox.create(serviceManifest(name, scene.namespace));
    }
    await scene.node();
    await scene.record();
    await scene.delete(node);
    await scene.terminated(node);

    const evictedAt = new Map();
    for (const { metadata } of scene.changes.filter(
      ({ metadata }) => metadata.deletionGracePeriodSeconds > 0,
    ))
      evictedAt.set(metadata.uid, metadata.deletionTimestamp);
    assert.equal(new Set(evictedAt.values()).size, 4, `evicted at ${[...evictedAt.values()].join()}`);
  });
});
