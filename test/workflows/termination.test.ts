import assert from 'node:assert/strict';
import { HOUR_MS, MINUTE_MS } from '../../src/domain/primitives/time.js';
import { TERMINATION_STAGES } from '../../src/domain/termination/stages/index.js';
import { factsOf } from '../support/facts.js';
import { blockedResult, startScripted } from '../support/in-process/scripted-workflow.js';

const start = () => startScripted('terminateNode', { target: factsOf().target });
const PHASES = TERMINATION_STAGES.map(({ phase }) => phase);
const ended = (outcome) => ({ status: 'stopped', ending: { outcome, message: '' } });
/** The result of a step that finds work for this phase alone. */
const leaving = (phase, status = 'done') => ({ status, skips: PHASES.filter((other) => other !== phase) });

describe('terminateNode', () => {
  it('takes its steps in the order in which `why` and the operator expect them, and tells each what came before', async () => {
    const run = await start();
    await run.answer('cordon', { status: 'undone' });
    for (const [index, phase] of PHASES.entries()) {
      const [request] = await run.answer(run.asked()[0], { status: 'done' });
      assert.deepEqual([request.phase, request.earlier], [phase, PHASES.slice(0, index)]);
    }
    assert.deepEqual(run.asked(), []);
  });

  it('passes over the steps that have nothing to do, and goes back to one that is undone', async () => {
    const run = await start();
    await run.answer('cordon', leaving('Draining'));
    await run.answer('drain', leaving('Terminating'));
    await run.answer('terminateInstance', leaving('Draining', 'undone'));
    assert.deepEqual(
      [run.asked(), (await run.status()).timeline.map(({ phase }) => phase)],
      [['drain'], ['Cordoning', 'Draining', 'Terminating', 'Draining']],
    );
  });

  it('tries a brief step as a local activity, and hands it to an ordinary one if that fails', async () => {
    const run = await start();
    await run.answer('cordon', new Error('It has to wait.'));
    await run.answer('cordon', leaving('Draining'));
    assert.deepEqual(
      run.latest().events.map(({ kind, name }) => `${kind} ${name}`),
      ['marker cordon', 'activity cordon', 'activity drain'],
    );
  });

  it('carries on with the same step when it continues as new', async () => {
    const first = await start();
    await first.answer('cordon', leaving('DetachingVolumes'));
    const next = await startScripted('terminateNode', {
      target: factsOf().target,
      carried: await first.status(),
    });
    assert.deepEqual(next.argumentsOf('awaitVolumes'), first.argumentsOf('awaitVolumes'));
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
    await run.answer('awaitTurn', ended('Terminated'));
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
    await run.answer('cordon', leaving('AwaitingTermination'));
    await run.skip(HOUR_MS);
    assert.deepEqual(run.asked(), ['awaitTerminated']);
  });

  it("gives a spot instance's activities priority", async () => {
    const run = await start();
    await run.answer('cordon', {
      ...leaving('Draining'),
      interruption: { isSpot: true, notes: [] },
    });
    assert.deepEqual(
      run.latest().events.map(({ priority }) => priority?.priorityKey),
      [undefined, 1],
    );
  });
});
