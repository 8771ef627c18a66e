import assert from 'node:assert/strict';
import { HOUR_MS, MINUTE_MS, SECOND_MS } from '../../src/domain/primitives/time.js';
import { TERMINATION_STAGES } from '../../src/domain/termination/stages/index.js';
import { factsOf, NOW } from '../support/facts.js';
import { blockedResult, startScripted } from '../support/in-process/scripted-workflow.js';

const start = () => startScripted('terminateNode', { target: factsOf().target });
const ended = (outcome) => ({ status: 'ended', ending: { outcome, message: '' } });

describe('terminateNode', () => {
  it('runs the activity of whichever stage the node is in, earlier ones too', async () => {
    const run = await start();
    let running = 'cordon';
    for (const { phase, activity } of TERMINATION_STAGES.toReversed()) {
      await run.answer(running, { status: 'moved', phase });
      assert.deepEqual([run.asked(), (await run.status()).phase], [[activity], phase]);
      running = activity;
    }
  });

  it("puts the stages that an activity carried on into on the timeline, in order whatever the worker's clock says", async () => {
    const run = await start();
    await run.answer('cordon', { status: 'moved', phase: 'Draining' });
    await run.skip(MINUTE_MS);
    const entered = (phase, atMs) => ({ entered: [{ phase, atMs }] });
    await run.answer('drain', {
      status: 'moved',
      phase: 'AwaitingTermination',
      ...entered('Terminating', NOW + HOUR_MS),
    });
    await run.skip(MINUTE_MS);
    await run.answer('awaitTerminated', {
      ...ended('Terminated'),
      ...entered('Releasing', NOW + 90 * SECOND_MS),
    });
    await run.answer('removeInterfaces');

    assert.deepEqual(
      (await run.result()).timeline.map(({ phase, atMs }) => `${phase} ${(atMs - NOW) / SECOND_MS}`),
      ['Cordoning 0', 'Draining 0', 'Terminating 60', 'AwaitingTermination 60', 'Releasing 90'],
    );
  });

  it('ends with no further activity if the instance has left no network interface', async () => {
    const run = await start();
    await run.answer('cordon', { ...ended('Terminated'), leftNoInterfaces: true });
    assert.deepEqual(run.asked(), []);
    assert.equal((await run.result()).outcome, 'Terminated');
  });

  it('does not end on a cancellation if the node may have been retired again meanwhile', async () => {
    const run = await start();
    await run.wake();
    await run.answer('cordon', ended('Cancelled'));
    await run.answer('cordon', ended('Terminated'));
    await run.answer('removeInterfaces');
    assert.equal((await run.result()).outcome, 'Terminated');
  });

  it("sends a lifecycle hook's heartbeats on its own timer while the drain sleeps, until the hook is answered", async () => {
    const run = await start();
    const interruption = { isSpot: false, hasOpenHook: true, notes: [] };
    await run.answer('cordon', blockedResult('Held', { interruption }));
    for (let beat = 0; beat < 5; beat++) {
      await run.answer('heartbeatHook', { againInMs: MINUTE_MS });
      await run.skip(MINUTE_MS - 1);
      assert.deepEqual(run.asked(), []);
      await run.skip(1);
    }
    await run.answer('heartbeatHook', { againInMs: MINUTE_MS });
    await run.wake();
    await run.answer('cordon', { status: 'moved', phase: 'AwaitingTermination' });
    await run.skip(HOUR_MS);
    assert.deepEqual(run.asked(), ['awaitTerminated']);
  });

  it("gives a spot instance's activities priority", async () => {
    const run = await start();
    await run.answer('cordon', {
      status: 'moved',
      phase: 'Draining',
      interruption: { isSpot: true, notes: [] },
    });
    assert.deepEqual(
      run.latest().events.map(({ priority }) => priority?.priorityKey),
      [undefined, 1],
    );
  });
});
