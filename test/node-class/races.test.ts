import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import pLimit from 'p-limit';
import { OWN, useClassScene } from '../support/class-scene.js';
import { until } from '../support/scene.js';
import { scaled, slowDescribe } from '../support/size.js';

const SEED = 20300101;
const RACES = scaled(12, 100);
const KILLS = scaled(2, 4);

slowDescribe(`${RACES} races of create, edit and delete @e2e`, () => {
  const scene = useClassScene();

  it(`leave no profile behind, with worker kills and lost replies (seed ${SEED})`, async () => {
    const roles = ['race-a', 'race-b'];
    for (const role of roles) await scene.account.addRole(role);
    const base = { amiFamily: 'AL2023', amiSelectorTerms: [{ id: await scene.account.addImage('race') }] };
    const identity = fc.constantFrom(...roles.map((role) => ({ role, instanceProfile: null })), {
      role: null,
      instanceProfile: 'supplied',
    });
    // Each step follows the one before by a moment, or at once when IAM is asked for its profile.
    const step = fc.record({ identity, gapMs: fc.nat(400), awaitsCreate: fc.boolean() });
    const races = fc.sample(fc.array(step, { minLength: 1, maxLength: 4 }), {
      seed: SEED,
      numRuns: RACES,
      unbiased: true,
    });
    const losses = fc.sample(fc.nat(19), { seed: SEED, numRuns: 97, unbiased: true });
    let calls = 0;
    scene.aws.faults.inject({
      effect: 'lose-reply',
      when: ({ action }) => action.startsWith('iam:') && losses[calls++ % losses.length] === 0,
    });

    const before = await scene.allProfiles();
    await scene.startMortise(['operator', OWN]);
    const startWorker = () => scene.startMortise(['worker', OWN]);
    await startWorker();

    const created = () => new Set(scene.awsCalls('iam:CreateInstanceProfile').map(({ profile }) => profile));
    let finished = 0;
    async function race(steps) {
      let nodeClass;
      for (const { identity, gapMs, awaitsCreate } of steps) {
        if (nodeClass) await scene.editClass(nodeClass, identity);
        else nodeClass = await scene.addClass({ ...base, ...identity });
        const isBeingCreated = async () => {
          const { annotations } = (await scene.readClass(nodeClass)).metadata;
          const { current } = JSON.parse(annotations['mortise.sh/instance-profiles']);
          return current.role === identity.role && created().has(current.name);
        };
        await (awaitsCreate && identity.role
          ? until('IAM is asked', isBeingCreated, { timeoutMs: 180_000 })
          : sleep(gapMs));
      }
      await scene.deleteClass(nodeClass);
      finished++;
      // The emulator serves one call at a time. A backlog of teardowns would queue past their request timeout.
      await scene.classGone(nodeClass, { timeoutMs: 180_000, everyMs: 500 });
    }
    async function killWorkers() {
      for (let kill = 1; kill <= KILLS; kill++) {
        await until('it is time for a kill', () => finished >= (kill * 0.8 * RACES) / KILLS, {
          timeoutMs: 300_000,
        });
        await scene.mortise.kill();
        await startWorker();
      }
    }
    await Promise.all([pLimit(scaled(6, 15)).map(races, race), killWorkers()]);

    // How many of the other races get as far as IAM depends on timing.
    const certain = races.filter((steps) =>
      steps.some(({ awaitsCreate, identity }) => awaitsCreate && identity.role),
    );
    assert.ok(
      certain.length >= 0.3 * RACES && created().size >= certain.length,
      `${created().size} of ${certain.length}`,
    );
    assert.ok(losses.slice(0, calls).includes(0), 'a reply was lost');
    assert.deepEqual(await scene.allProfiles(), before);
  });
});
