import assert from 'node:assert/strict';
import { SECOND_MS } from '../../src/domain/primitives/time.js';
import { startScripted } from '../support/in-process/scripted-workflow.js';

const target = { cluster: 'old', region: 'us-west-2', instanceIds: [], passIntervalMs: SECOND_MS };

describe('tearDownCluster', () => {
  it('gives up after ten passes on a resource that never goes, though no deletion is refused', async () => {
    const run = await startScripted('tearDownCluster', { target });
    const findOne = () =>
      run.answer('countClusterResources', { status: 'done', count: 1, hasSecurityGroups: false });
    for (let pass = 0; pass < 10; pass++) {
      await findOne();
      while (run.asked().length > 0) await run.answer(run.asked()[0], { status: 'done', refusals: [] });
      await run.skip(SECOND_MS);
    }
    await findOne();
    assert.deepEqual(run.asked(), []);
    assert.match((await run.result()).refusals.join(), /10 passes have each found more/);
  });
});
