// Plays a scenario that a test has written out, and gathers what its assertions need from the world's own truth.
import assert from 'node:assert/strict';
import { play } from './play.js';
import { storyOf } from './story.js';
import { isActive } from './world/kubelet.js';

const readyOf = ({ pods }) => pods.filter((pod) => pod.isReady && isActive(pod)).length;

/**
 * `nodes` is the size of the one group, unless `groups` is given. A failure prints the story. `mayBreach` is for a case
 * that no seed draws, in which it is right to halt or to wait although the image is good.
 */
export async function playCase({ nodes = 3, ...fields }, check, { mayBreach = [] } = {}) {
  const scenario = {
    seed: 0,
    zones: 1,
    room: 40,
    groups: [{ name: 'amd', nodes, surge: 'Standby' }],
    spec: {},
    workloads: [],
    events: [],
    ...fields,
  };
  const history = [];
  const fewestReady = {};
  const result = await play(scenario, {
    isTold: true,
    onStart(world) {
      world.listeners.push((what, subject) => history.push({ what, subject, atMs: world.nowMs }));
    },
    onInstant(world) {
      for (const workload of world.workloads)
        fewestReady[workload.name] = Math.min(fewestReady[workload.name] ?? Infinity, readyOf(workload));
    },
  });

  const { world } = result;
  try {
    check({
      ...result,
      fewestReady,
      history,
      /** Each time that this has happened, such as a `launch`, a `cordon`, an `eviction` or a `terminate`. */
      all: (what) => history.filter((entry) => entry.what === what),
      ready: (name) => readyOf(world.workload(name)),
      oldMachines: world.machines.filter(({ version, state }) => version === 1 && state === 'running').length,
    });
    assert.deepEqual(
      result.breaches.filter(({ rule }) => !mayBreach.includes(rule)),
      [],
    );
  } catch (error) {
    throw new Error(`${error.message}\n\n${storyOf(scenario, result)}`, { cause: error });
  }
}
