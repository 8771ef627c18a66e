import assert from 'node:assert/strict';
import { bundleSimulator } from './bundle.js';

const MOST_SEEDS = 300;

/**
 * For each rule: the exports of the judge that switch it off, and the breach that the checker must then find.
 * The search begins at `firstSeed`, which has the breach until the scenarios are drawn differently.
 */
const RULES = {
  '1, that each service is proven': {
    breach: 'got through',
    firstSeed: 9,
    trials: `export const trialsOf = (facts, key) => ({ open: [], passed: Object.values(real.trialsOf(facts, key)).flat() });
      export const podsOnTrial = () => [], trialsAwaitedBy = () => [];`,
  },
  '2, that a new node is fit': {
    breach: 'rule 2',
    firstSeed: 12,
    fitness: `export const whyUnfit = (facts, { ready }) => (ready ? undefined : 'It is not Ready.');
      export const missingDaemons = () => [];`,
  },
  '3, that everything is watched': {
    breach: 'deadlock',
    firstSeed: 2,
    harm: 'export const harmToService = () => undefined, harmToNodes = () => undefined;',
  },
  '4, that no drain digs deeper': {
    breach: 'half',
    firstSeed: 10,
    drains: `export const whyNoDrain = () => [], shortagesOn = () => [];
      export const evictionsFrom = ({ cluster }, own, { name }) =>
        ({ allowed: cluster.podsOn(name).filter((pod) => !pod.isDaemon && !pod.deletion), findings: [] });`,
  },
  '5, that a halt heals': {
    breach: 'rule 5',
    firstSeed: 44,
    healing:
      'export const needsHealing = () => false, planHealing = () => ({ evictions: [], findings: [] });',
  },
  '6, that little is borrowed': {
    breach: 'rule 6: taint',
    firstSeed: 1,
    borrowing: 'export const wantsOldNodesTainted = ({ status }) => !status.halt, idleGroups = () => [];',
  },
};

describe("the simulator's checker", () => {
  for (const [rule, { breach, firstSeed, ...overrides }] of Object.entries(RULES))
    it(`finds a breach without rule ${rule}`, async () => {
      const { play, scenarioOf } = await import(await bundleSimulator(overrides));
      for (let seed = firstSeed; seed < firstSeed + MOST_SEEDS; seed++) {
        const { breaches } = await play(scenarioOf(seed));
        if (breaches.some((one) => one.rule === breach)) return;
      }
      assert.fail(`None of ${MOST_SEEDS} seeds had the breach "${breach}".`);
    });
});
