// Temporal gives the step of a frozen worker to another. The first one goes on for a moment when it thaws.
import assert from 'node:assert/strict';
import { playCase } from '../case.js';
import { reconcileStep } from '../mortise/steps.js';
import { completes, publish, resume, web } from './shared.js';

/** Halts a rollout and resumes it. `prepare` is given the simulated Mortise before the resume, and a way to run a step. */
function playResumed(prepare) {
  const events = [
    { on: 'cordon', nth: 2, run: publish },
    { on: 'end', afterS: 1, run: ({ mortise }) => prepare(mortise.services, lookerOf(mortise)) },
    { on: 'end', afterS: 5, run: resume },
  ];
  return playCase({ workloads: [web([0, 1, 2])], events }, completes);
}

function lookerOf({ services }) {
  const { name, uid } = services.rollouts.rollout;
  const args = [{ target: { cluster: 'simulated', rollout: { name, uid } }, shown: [], running: [] }];
  const { signal } = new AbortController();
  return (activity) => reconcileStep({ activity, args }, services, signal, (write) => write());
}

describe('a resumed rollout', () => {
  for (const activity of ['finishRollout', 'chooseNextNodes'])
    it(`is left alone by a late ${activity}, at each write before it has been planned again`, async () => {
      const late = [];
      await playResumed(({ rollouts }, look) => {
        const update = rollouts.update.bind(rollouts);
        let isLate = false;
        rollouts.update = async (...args) => {
          const written = await update(...args);
          if (isLate || written.status.plannedAtMs !== undefined) return written;
          isLate = true;
          await look(activity);
          isLate = false;
          late.push([written.status, rollouts.rollout.status]);
          return rollouts.rollout;
        };
      });
      assert.ok(late.length >= 2);
      for (const [before, after] of late) assert.deepEqual(after, before);
    });

  it('is not ended by a write that its last step decided on before the resume', async () => {
    let thaw;
    let thawed;
    await playResumed(({ rollouts }, look) => {
      const update = rollouts.update.bind(rollouts);
      rollouts.update = async (...args) => {
        if (!thaw) await new Promise((resolve) => (thaw = resolve));
        const written = await update(...args);
        if (written.status.underWay.length > 0) thaw();
        return written;
      };
      thawed = look('finishRollout');
    });
    assert.equal(await thawed, undefined);
  });
});
