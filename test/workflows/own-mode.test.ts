import assert from 'node:assert/strict';
import { HOUR_MS, MINUTE_MS } from '../../src/domain/primitives/time.js';
import { NOW } from '../support/facts.js';
import { startScripted } from '../support/in-process/scripted-workflow.js';

const object = { name: 'a', uid: 'uid-a' };
const DAY_MS = 24 * HOUR_MS;

describe('manageNodeClaim', () => {
  const start = async () => {
    const run = await startScripted('manageNodeClaim', { target: { claim: object } });
    await run.answer('launchInstance', { status: 'moved', phase: 'Running' });
    return run;
  };

  it('sleeps until the claim expires, thirty days on', async () => {
    const run = await start();
    await run.answer('tendNodeClaim', { status: 'resting', wakeAtMs: NOW + 30 * DAY_MS });
    await run.skip(30 * DAY_MS - 1);
    assert.deepEqual(run.asked(), []);
    await run.skip(1);
    assert.deepEqual(run.asked(), ['tendNodeClaim']);
  });

  it('sets no timer for a claim that never expires', async () => {
    const run = await start();
    await run.answer('tendNodeClaim', { status: 'resting' });
    assert.deepEqual(
      run.latest().events.map(({ kind }) => kind),
      ['activity', 'activity'],
    );
  });
});

describe('manageNodeClass', () => {
  const start = () => startScripted('manageNodeClass', { target: { nodeClass: object } });
  const TEARDOWN = ['refreshNodeClass', 'awaitNodeClaims', 'deleteClassResources', 'releaseNodeClass'];

  it('refreshes on its timer, and counts the failures in a row', async () => {
    const run = await start();
    const counts = [];
    for (const failed of [true, true, false, false]) {
      const [input] = await run.answer('refreshNodeClass', {
        status: 'refreshed',
        ready: true,
        notes: [],
        failed,
        sleepMs: MINUTE_MS,
      });
      counts.push(input.failures);
      assert.deepEqual(run.asked(), []);
      await run.skip(MINUTE_MS);
    }
    assert.deepEqual(counts, [0, 1, 2, 0]);
  });

  for (const [index, activity] of TEARDOWN.entries()) {
    const outcome = index === TEARDOWN.length - 1 ? 'Deleted' : 'Released';
    it(`reports ${outcome} if ${activity} finds the finalizer gone`, async () => {
      const run = await start();
      for (const earlier of TEARDOWN.slice(0, index)) await run.answer(earlier, { status: 'done' });
      await run.answer(activity, { status: 'ended', finalizerIsOff: true, message: '' });
      assert.equal((await run.result()).outcome, outcome);
    });
  }
});

describe('manageLaunchTemplate', () => {
  it('deletes the template once it has been idle for its whole time, counted from its last use', async () => {
    const run = await startScripted('manageLaunchTemplate', { target: { name: 'a' }, idleMs: HOUR_MS });
    const use = () => run.latest().update('use', [{ recipe: {}, idleMs: HOUR_MS }]);
    const first = use();
    await run.skip();
    await run.answer('createLaunchTemplate', { outcome: 'ready', id: 'lt-1' });
    await run.skip(HOUR_MS - 1);
    assert.deepEqual([await first, await use()], Array(2).fill({ outcome: 'ready', id: 'lt-1' }));

    await run.skip(HOUR_MS - 1);
    assert.deepEqual(run.asked(), []);
    await run.skip(1);
    assert.deepEqual(await run.answer('deleteLaunchTemplate', { outcome: 'gone' }), [{ name: 'a' }, 'lt-1']);
    await run.result();
  });
});
