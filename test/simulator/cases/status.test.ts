// What `mortise rollout status` prints of a simulated rollout, at one moment of its run.
import assert from 'node:assert/strict';
import { mock } from 'node:test';
import { status as showStatus } from '../../../src/cli/rollout/status.js';
import { resetPrinting } from '../../../src/cli/shared/print.js';
import { NODE_ROLLOUTS } from '../../../src/clients/kubernetes/rollouts.js';
import { explainRollout } from '../../../src/domain/explain/rollout.js';
import { isStall } from '../../../src/domain/explain/stall.js';
import { Snapshot } from '../../../src/inspect/snapshot.js';
import { playCase } from '../case.js';
import { START_MS, timestamp } from '../world/timeline.js';
import { completes, db, MINUTE_MS, ON_FIRST_NODE, web } from './shared.js';

const HOUR_MS = 60 * MINUTE_MS;
/** A protection runs from the start of its pod, which is an hour before the scenario's. */
const PROTECTED_UNTIL_MS = START_MS + 5 * HOUR_MS;

/** Plays the scenario to its end, and resolves to the command's text and JSON as they were at `moment`. */
async function statusAt(moment, { spec = {}, events = [], ...scenario }) {
  let rollout, nowMs;
  const run = ({ world, mortise }) => {
    ({ nowMs } = world);
    rollout = NODE_ROLLOUTS.parse({
      metadata: {
        name: 'patch',
        uid: 'uid-patch',
        resourceVersion: '1',
        creationTimestamp: timestamp(START_MS),
      },
      spec: { target: { autoScalingGroup: 'amd' }, ...spec },
      status: structuredClone(mortise.status),
    });
  };
  await playCase({ ...scenario, spec, events: [...events, { ...moment, run }] }, completes);
  // The command would ask Temporal about a stall, and this layer has no Temporal.
  assert.deepEqual(explainRollout(rollout, () => undefined, nowMs).blockers.filter(isStall), []);

  const snapshot = {
    api: { list: async (path) => ({ items: path === NODE_ROLLOUTS.path ? [rollout] : [] }) },
    now: () => nowMs,
    disagreements: [],
  };
  return {
    text: await printed(snapshot, undefined),
    json: JSON.parse(await printed(snapshot, 'json')),
    nowMs,
  };
}

async function printed(snapshot, output) {
  mock.method(Snapshot, 'connect', async () => snapshot);
  const log = mock.method(console, 'log', () => {});
  try {
    await showStatus('patch', { output });
    return log.mock.calls.flatMap((call) => call.arguments).join('\n');
  } finally {
    mock.reset();
    resetPrinting();
  }
}

describe('the status of a rollout', () => {
  for (const [what, moment] of [
    ['before the drain that it will hold up', { on: 'launch', afterS: 10 }],
    ['while it holds a drain up', { on: 'cordon', afterS: 600 }],
  ])
    it(`counts a six-hour do-not-disrupt in the time left, ${what}`, async () => {
      const { text, json, nowMs } = await statusAt(moment, {
        nodes: 2,
        stallMs: 7 * HOUR_MS,
        workloads: [web([0, 1], { doNotDisrupt: '6h' })],
      });
      const waitMs = PROTECTED_UNTIL_MS - nowMs;
      assert.ok(json.timeLeftMs >= waitMs && json.timeLeftMs < waitMs + 30 * MINUTE_MS, text);
      assert.match(text, /Time left: +about (5h|4h\d+m) of work/);
    });

  it('shows which services are proven, and which are on trial and until when', async () => {
    const { text, json, nowMs } = await statusAt(
      { on: 'cordon', nth: 2, afterS: 120 },
      { nodes: 2, workloads: [...ON_FIRST_NODE, db([1])] },
    );
    const namesOf = (entries) => entries.map(({ workload }) => workload).sort();
    assert.deepEqual(namesOf(json.proven), ['default/Deployment/api', 'default/Deployment/queue', 'nodes']);
    assert.deepEqual(namesOf(json.onTrial), ['default/StatefulSet/db']);
    const [{ endsAtMs }] = json.onTrial;
    assert.ok(endsAtMs > nowMs + 8 * MINUTE_MS && endsAtMs < nowMs + 10 * MINUTE_MS, text);
    assert.match(text, /^On trial:\n +StatefulSet default\/db +asg\/amd +until \d{4}-\S+$/m);
    assert.match(text, /^Proven:\n +On asg\/amd: Deployment default\/api, Deployment default\/queue$/m);
  });

  it('does not show a paused canary as Terminating', async () => {
    const resume = ({ edit }) => edit({ pauseAfterCanary: false });
    const { text, json } = await statusAt(
      { on: 'eviction', afterS: 600 },
      {
        nodes: 2,
        spec: { soak: '2m', pauseAfterCanary: true },
        workloads: [web([0, 1])],
        events: [{ on: 'eviction', afterS: 700, run: resume }],
      },
    );
    assert.equal(json.phase, 'Paused');
    assert.match(text, /\(canary\) .* RolloutPaused/);
    assert.doesNotMatch(text, /Terminating/);
  });
});
