import assert from 'node:assert/strict';
import { CLAIM_PHASES } from '../../src/domain/node-claim/stages/index.js';
import { HOUR_MS, MINUTE_MS } from '../../src/domain/primitives/time.js';
import { FOREVER_MS } from '../../src/domain/temporal/step.js';
import { NOW } from '../support/facts.js';
import { startScripted } from '../support/in-process/scripted-workflow.js';

const object = { name: 'a', uid: 'uid-a' };
const DAY_MS = 24 * HOUR_MS;

const DONE = { status: 'done' };
const NO_BLOCKERS = { status: 'waiting', blockers: { first: [], total: 0 } };

describe('manageNodeClaim', () => {
  const start = () => startScripted('manageNodeClaim', { target: { claim: object } });
  const resting = (wakeAtMs) => ({ ...NO_BLOCKERS, sleepMs: FOREVER_MS, wakeAtMs });
  async function running() {
    const run = await start();
    await run.answer('launchInstance', { ...DONE, skips: ['Registering', 'Initializing'] });
    return run;
  }

  it('takes its steps in the order in which `why` and the operator expect them', async () => {
    const run = await start();
    const phases = [];
    while (run.asked().length > 0) phases.push((await run.answer(run.asked()[0], DONE))[0].phase);
    assert.deepEqual(phases, Object.keys(CLAIM_PHASES));
  });

  it('sleeps until the claim expires, thirty days on', async () => {
    const run = await running();
    await run.answer('runUntilExpiry', resting(NOW + 30 * DAY_MS));
    await run.skip(30 * DAY_MS - 1);
    assert.deepEqual(run.asked(), []);
    await run.skip(1);
    assert.deepEqual(run.asked(), ['runUntilExpiry']);
  });

  it('sets no timer for a claim that never expires', async () => {
    const run = await running();
    await run.answer('runUntilExpiry', resting(undefined));
    assert.deepEqual(
      run.latest().events.map(({ kind }) => kind),
      ['activity', 'marker'],
    );
  });
});

describe('manageNodeClass', () => {
  const start = (carried?) => startScripted('manageNodeClass', { target: { nodeClass: object }, carried });
  const STEPS = ['refreshNodeClass', 'awaitNodeClaims', 'deleteProfilesAndTemplates', 'removeClassFinalizer'];
  const refreshed = (hasFailed) => ({
    ...NO_BLOCKERS,
    phase: 'Ready',
    notes: [],
    hasFailed,
    sleepMs: MINUTE_MS,
  });

  it('refreshes on its timer, and counts the failures in a row', async () => {
    const run = await start();
    const counts = [];
    for (const hasFailed of [true, true, false, false]) {
      const [request] = await run.answer('refreshNodeClass', refreshed(hasFailed));
      counts.push(request.failures);
      assert.deepEqual(run.asked(), []);
      await run.skip(MINUTE_MS);
    }
    assert.deepEqual(counts, [0, 1, 2, 0]);
  });

  it('goes on refreshing a Ready class when it continues as new, and adds nothing to its timeline', async () => {
    const first = await start();
    await first.answer('refreshNodeClass', refreshed(false));
    const next = await start(await first.status());
    await next.answer('refreshNodeClass', refreshed(false));
    assert.deepEqual(await next.status(), await first.status());
  });

  it('deletes the profile before it removes the finalizer', async () => {
    const run = await start();
    for (const step of STEPS) await run.answer(step, DONE);
    assert.equal((await run.result()).outcome, 'Deleted');
  });

  for (const [index, step] of STEPS.entries())
    it(`reports Released, and goes no further, if ${step} is stopped`, async () => {
      const run = await start();
      for (const earlier of STEPS.slice(0, index)) await run.answer(earlier, DONE);
      await run.answer(step, { status: 'stopped', notes: ['Why.'] });
      const { outcome, notes } = await run.result();
      assert.deepEqual([outcome, notes, run.asked()], ['Released', ['Why.'], []]);
    });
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
