import assert from 'node:assert/strict';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';

describe("a NodeRollout to which a later release's CRD has added a default", () => {
  const metadata = {
    name: 'patch',
    uid: 'uid-patch',
    resourceVersion: '1',
    creationTimestamp: '2030-01-01T00:00:00Z',
  };
  const target = { autoScalingGroup: 'workers' };
  const read = (spec) => NODE_ROLLOUTS.parse({ metadata, spec });

  for (const [where, spec] of [
    ['spec', { target, strategy: 'Surge' }],
    ['target', { target: { ...target, region: 'local' } }],
  ])
    it(`is read as before, with the new field in its ${where}`, () =>
      assert.deepEqual(read(spec), read({ target })));
});
