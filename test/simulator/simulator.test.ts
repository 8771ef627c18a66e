import assert from 'node:assert/strict';
import { bundleSimulator } from './bundle.js';
import { KINDS, kindsIn, scenarioOf } from './scenario.js';
import { tell } from './story.js';

describe('the simulator', () => {
  it('finds no breach in as many rollouts as fit in 20 s', async () => {
    const { playSeeds } = await import(await bundleSimulator());
    const { played, failures } = await playSeeds({ first: 1, forMs: 20_000 });
    assert.ok(played >= 10, `only ${played} rollouts were played`);
    if (failures.length > 0)
      assert.fail(
        `${failures.length} of ${played} had a breach.\n${await tell(scenarioOf(failures[0].seed))}`,
      );
  });

  it('draws every kind of fleet, image and event', () => {
    const drawn = new Set(Array.from({ length: 2000 }, (_, seed) => kindsIn(scenarioOf(seed))).flat());
    assert.deepEqual(
      Object.keys(KINDS).filter((kind) => !drawn.has(kind)),
      [],
    );
  });

  it('plays a seed the same way each time', async () => {
    for (let seed = 1; seed <= 10; seed++) {
      const story = () => tell(scenarioOf(seed), { isShrunk: false });
      assert.equal(await story(), await story());
    }
  });
});
