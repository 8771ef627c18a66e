// A pool that replaces its own drifted nodes, under its disruption budgets.
import assert from 'node:assert/strict';
import { play } from '../play.js';
import { START_MS } from '../world/timeline.js';
import { MINUTE_MS } from './shared.js';

async function playPool(nodes, budgets, fields = {}) {
  const groups = [{ name: 'amd', nodes, isPool: true }];
  // The checker takes `parallel` for its limit.
  const spec = { soak: '1m', parallel: nodes };
  const scenario = { seed: 0, zones: 1, room: 40, groups, spec, workloads: [], events: [], isDrift: true };
  const launchesMs = [];
  let mostClaims = 0;
  const { outcome, breaches } = await play(
    { ...scenario, ...fields },
    {
      onInstant: (world) => (mostClaims = Math.max(mostClaims, world.claims.all().length)),
      onStart(world) {
        world.pools.patch('amd', { spec: { disruption: { budgets } } });
        world.listeners.push((what) => what === 'launch' && launchesMs.push(world.nowMs));
      },
    },
  );
  assert.deepEqual(breaches, []);
  return { outcome, launchesMs, mostClaims };
}

describe('a pool that has drifted', () => {
  it('starts with one canary, and then goes as fast as the budget allows', async () => {
    const { outcome, launchesMs, mostClaims } = await playPool(5, [
      { nodes: '50%' },
      { nodes: '0', reasons: ['Empty'] },
    ]);
    assert.deepEqual([outcome, launchesMs.length, mostClaims], ['Complete', 5, 8]);
    assert.ok(launchesMs[1] > launchesMs[0] + MINUTE_MS, 'the canary soaked alone');
  });

  it('launches nothing until its window opens, and then starts unprompted', async () => {
    const from = new Date(START_MS);
    const schedule = `${from.getUTCMinutes()} ${from.getUTCHours()} * * *`;
    const { outcome, launchesMs } = await playPool(2, [
      { nodes: '1' },
      { nodes: '0', schedule, duration: '7m' },
    ]);
    assert.deepEqual([outcome, launchesMs[0]], ['Complete', START_MS + 7 * MINUTE_MS]);
  });

  for (const kind of ['neverJoins', 'nodeNeverReady'])
    it(`launches only its canary, whatever the budget, with the fault ${kind}`, async () => {
      const { outcome, launchesMs } = await playPool(2, [{ nodes: '100%' }], { fault: { kind } });
      assert.deepEqual([outcome, launchesMs.length], ['Halted', 1]);
    });
});
