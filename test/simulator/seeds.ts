// Plays a range of seeds, and counts what was drawn and how it ended.
import { play } from './play.js';
import { kindsIn, scenarioOf } from './scenario.js';

export { play } from './play.js';
export { KINDS, scenarioOf } from './scenario.js';
export { tell } from './story.js';

const EXAMPLES = 4;

/** It takes every `step`th seed from `first`, and stops before `end` or after `forMs`. */
export async function playSeeds({ first, end = Infinity, step = 1, forMs = Infinity }) {
  const tally = { played: 0, kinds: {}, outcomes: {}, examples: {}, failures: [] };
  const count = (counts, key) => (counts[key] = (counts[key] ?? 0) + 1);
  const endsAtMs = performance.now() + forMs;
  for (let seed = first; seed < end && performance.now() < endsAtMs; seed += step) {
    const scenario = scenarioOf(seed);
    const { outcome, breaches } = await play(scenario);
    tally.played++;
    for (const kind of kindsIn(scenario)) count(tally.kinds, kind);
    const ending = `${scenario.fault ? 'bad' : 'good'} image: ${outcome}`;
    if (count(tally.outcomes, ending) <= EXAMPLES) (tally.examples[ending] ??= []).push(seed);
    if (breaches.length > 0) tally.failures.push({ seed, ...breaches[0] });
  }
  return tally;
}
