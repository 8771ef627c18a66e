import assert from 'node:assert/strict';
import { MINUTE_MS } from '../../src/domain/primitives/time.js';
import { blockedResult, startScripted } from '../support/in-process/scripted-workflow.js';

const target = { cluster: 'prod', rollout: { name: 'r', uid: 'uid-r' } };
const node = { name: 'a', uid: 'uid-a' };
const [DONE, STOPPED] = [{ status: 'done' }, { status: 'stopped' }];
const UNTIL_DRAINED = ['addNewNode', 'awaitNewNode', 'awaitDrainTurn', 'drainOldNode'];

describe('replaceNode', () => {
  const start = () => startScripted('replaceNode', { target: { ...target, node } });

  async function soaking() {
    const run = await start();
    for (const step of UNTIL_DRAINED) await run.answer(step, DONE);
    await run.answer('awaitHealthyWorkloads', { ...DONE, soakMs: 30 * MINUTE_MS });
    return run;
  }

  it('ends the old node only once the whole soak has passed on its timer', async () => {
    const run = await soaking();
    await run.skip(30 * MINUTE_MS - 1);
    assert.deepEqual(run.asked(), ['watchWorkloads']);

    await run.skip(1);
    await run.answer('concludeSoak', { ...DONE, isOver: true });
    await run.answer('removeOldNode', DONE);
    assert.equal((await run.result()).outcome, 'Replaced');
  });

  it('goes back at once when harm is seen during the soak', async () => {
    const run = await soaking();
    await run.answer('watchWorkloads', STOPPED);
    assert.deepEqual(run.asked(), ['rollBackReplacement']);
  });

  for (const [index, step] of [...UNTIL_DRAINED, 'awaitHealthyWorkloads', 'removeOldNode'].entries())
    it(`goes back, and no further, when ${step} is stopped`, async () => {
      const run = await start();
      for (const earlier of [...UNTIL_DRAINED, 'awaitHealthyWorkloads'].slice(0, index))
        await run.answer(earlier, DONE);
      await run.answer(step, STOPPED);
      assert.deepEqual(run.asked(), ['rollBackReplacement']);
    });
});

describe('rollOutNodes', () => {
  const longestRun = (run, before) => Math.max(before, run.latest().historyLength);

  it('sleeps through a month of closed windows on timers, in short histories, and plans once', async () => {
    const run = await startScripted('rollOutNodes', { target });
    await run.answer('planRollout', DONE);
    const closed = {
      status: 'waiting',
      blockers: blockedResult('WindowClosed').blockers,
      sleepMs: 30 * MINUTE_MS,
    };

    let longest = 0;
    for (let wakeUps = 0; wakeUps < 30 * 48; wakeUps++) {
      await run.answer('chooseNextNodes', closed);
      assert.deepEqual(run.asked(), []);
      await run.skip(30 * MINUTE_MS);
      longest = longestRun(run, longest);
    }
    assert.deepEqual([run.asked(), longest < 520], [['chooseNextNodes'], true]);
  });

  it('replaces 1,000 nodes in bounded histories, though one of them is stuck throughout', async () => {
    const run = await startScripted('rollOutNodes', { target });
    const stuck = { name: 'stuck', uid: 'uid-stuck' };
    await run.answer('planRollout', DONE);

    let longest = 0;
    let restarts = 0;
    for (let index = 0; index < 1000; index++) {
      if (!run.asked().includes('chooseNextNodes')) await run.skip(10 * MINUTE_MS);
      const { running } = run.argumentsOf('chooseNextNodes')[0];
      restarts += Number(!running.includes(stuck.uid));
      const next = { name: `n${index}`, uid: `uid-${index}` };
      await run.answer('chooseNextNodes', {
        ...DONE,
        nodes: running.includes(stuck.uid) ? [next] : [stuck, next],
      });
      await run.answer('addNewNode', STOPPED);
      await run.answer('rollBackReplacement', DONE);
      longest = longestRun(run, longest);
    }
    assert.ok(
      longest < 4100 && restarts > 1 && restarts < 10,
      `${longest} events, and ${restarts} starts of the stuck node`,
    );
  });

  it('finishes only once its children have put things back', async () => {
    const run = await startScripted('rollOutNodes', { target });
    await run.answer('planRollout', DONE);
    await run.answer('chooseNextNodes', { ...DONE, nodes: [node] });
    for (let phases = 0; phases < 2; phases++) await run.answer('chooseNextNodes', STOPPED);
    await run.answer('addNewNode', STOPPED);
    assert.deepEqual(run.asked(), ['rollBackReplacement']);

    await run.answer('rollBackReplacement', DONE);
    await run.answer('finishRollout', { ...DONE, outcome: 'Aborted', message: 'It was aborted.' });
    assert.equal((await run.result()).outcome, 'Aborted');
  });

  it('closes as a failure when it is halted, with its whole story', async () => {
    const run = await startScripted('rollOutNodes', { target });
    await run.answer('planRollout', DONE);
    for (let phases = 0; phases < 2; phases++) await run.answer('chooseNextNodes', STOPPED);
    await run.answer('finishRollout', { ...DONE, outcome: 'Halted', isHalted: true, message: 'Pods crash.' });

    await assert.rejects(run.result(), ({ type, message, nonRetryable, category, details: [story] }) => {
      assert.deepEqual([type, message, nonRetryable, category], ['Halted', 'Pods crash.', true, 'BENIGN']);
      assert.deepEqual(
        [story.outcome, story.message, story.timeline.at(-1).phase],
        ['Halted', 'Pods crash.', 'Halted'],
      );
      return true;
    });
  });
});
