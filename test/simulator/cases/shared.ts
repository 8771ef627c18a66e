// What the cases have in common. Besides its own assertions, each case has to pass the simulator's checker.
import assert from 'node:assert/strict';
import { START_MS } from '../world/timeline.js';

export const MINUTE_MS = 60_000;
export const CRASHES = { kind: 'crashes', afterS: 60 };
export const DAEMON_SET = { name: 'agent', kind: 'DaemonSet' };
export const web = (on, more = {}) => ({ name: 'web', on, ...more });
export const db = (on, more = {}) => ({ name: 'db', kind: 'StatefulSet', on, ...more });
/** These make the first node the one with the most services. */
export const ON_FIRST_NODE = ['api', 'queue'].map((name) => ({ name, on: [0] }));

export function publish({ world }) {
  world.groups.get('amd').version = 3;
}

export const resume = ({ world, edit }) => edit({ resumedAt: new Date(world.nowMs).toISOString() });

export function completes({ outcome, oldMachines }) {
  assert.equal(outcome, 'Complete');
  assert.equal(oldMachines, 0);
}

export function completesWithNoTimeout(played) {
  completes(played);
  assert.ok(played.status.endedAtMs < START_MS + 10 * MINUTE_MS, 'it took a whole health timeout');
}

export function haltsWithNothingEvicted({ outcome, all, oldMachines, world }) {
  assert.equal(outcome, 'Halted');
  assert.equal(all('eviction').length, 0);
  assert.equal(oldMachines, world.scenario.groups[0].nodes);
}

/** The service never has fewer than `fewest` Ready pods, and is whole again at the end. */
export const haltsAndHeals = (name, fewest) => (played) => {
  assert.equal(played.outcome, 'Halted');
  assert.ok(played.fewestReady[name] >= fewest, `${name} went down to ${played.fewestReady[name]}`);
  assert.equal(played.ready(name), played.world.workload(name).replicas);
};
