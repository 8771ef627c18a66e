import assert from 'node:assert/strict';
import { MINUTE_MS, SECOND_MS } from '../../src/domain/primitives/time.js';
import { NOW } from '../support/facts.js';
import { blockedResult, startScripted } from '../support/in-process/scripted-workflow.js';

const object = { name: 'a', uid: 'uid-a' };
const target = {
  cluster: 'prod',
  node: object,
  instance: { id: 'i-1' },
  claim: object,
  nodeClass: object,
  pool: object,
};
const FIRST_ACTIVITIES = {
  terminateNode: 'cordon',
  manageNodeClaim: 'launchInstance',
  manageNodeClass: 'refreshNodeClass',
  manageNodePool: 'reconcileNodePool',
};

for (const [type, activity] of Object.entries(FIRST_ACTIVITIES)) {
  describe(`the engine, in ${type}`, () => {
    const start = (carried?) => startScripted(type, { target, carried });

    it('sleeps ten minutes on a blocker, unless a signal or its due time comes first', async () => {
      const run = await start();
      await run.answer(activity, blockedResult('Held'));
      await run.skip(10 * MINUTE_MS - 1);
      assert.deepEqual(run.asked(), []);
      await run.skip(1);

      const [{ shown }] = await run.answer(
        activity,
        blockedResult('Held', { wakeAtMs: NOW + 11 * MINUTE_MS }),
      );
      assert.deepEqual(
        shown.map(({ kind }) => kind),
        ['Held'],
      );
      await run.skip(MINUTE_MS - 1);
      assert.deepEqual(run.asked(), []);
      await run.skip(1);

      await run.answer(activity, blockedResult('Held'));
      await run.wake();
      assert.deepEqual(run.asked(), [activity]);
    });

    it('reconciles once more for any number of signals that arrive while an activity runs', async () => {
      const run = await start();
      await run.wake();
      await run.wake();
      await run.answer(activity, blockedResult('Held'));
      await run.answer(activity, blockedResult('Held'));
      assert.deepEqual(run.asked(), []);
    });

    it("leaves a polled blocker to the activity's retries, which a signal cuts short", async () => {
      const run = await start();
      await run.answer(activity, blockedResult('AwsDenied', { isPolled: true }));
      await run.skip(SECOND_MS);
      const { historyLength } = run.latest();
      for (let attempt = 0; attempt < 3; attempt++) {
        await run.skip(30 * SECOND_MS);
        await run.answer(
          activity,
          Object.assign(new Error('still denied'), { nextRetryDelay: 30 * SECOND_MS }),
        );
      }
      assert.deepEqual([run.asked(), run.latest().historyLength], [[], historyLength]);
      await run.wake();
      assert.deepEqual(run.asked(), [activity]);
    });

    it('continues as new within a day of being blocked, and keeps its timeline', async () => {
      const run = await start();
      const { runId } = run.latest();
      await run.answer(activity, blockedResult('Held'));
      const before = await run.status();
      for (let wakeUps = 0; wakeUps < 24 * 6 && run.latest().runId === runId; wakeUps++) {
        await run.skip(10 * MINUTE_MS);
        await run.answer(activity, blockedResult('Held'));
      }
      assert.notEqual(run.latest().runId, runId);
      assert.deepEqual(await run.status(), before);
    });

    it('continues as new although every try of a polled step is cut short by a signal', async () => {
      const run = await start();
      const { runId } = run.latest();
      await run.answer(activity, blockedResult('AwsDenied', { isPolled: true }));
      await run.skip(SECOND_MS);
      for (let signals = 0; signals < 500 && run.latest().runId === runId; signals++) await run.wake();
      assert.notEqual(run.latest().runId, runId);
    });

    it('starts from the top when it is handed a phase of a later release', async () => {
      const carried = { ...(await (await start()).status()), phase: 'Snapshotting' };
      assert.deepEqual((await start(carried)).asked(), [activity === 'cordon' ? 'awaitTurn' : activity]);
    });

    it('fails on a result of a later release, and runs nothing more', async () => {
      const run = await start();
      await run.answer(activity, { status: 'snapshotted' });
      await assert.rejects(run.result(), /does not know the result.*snapshotted/);
      assert.deepEqual(run.asked(), []);
    });
  });
}
