import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import pLimit from 'p-limit';
import { OWN_QUIETLY, useClaimScene } from '../support/claim-scene.js';
import { until } from '../support/scene.js';
import { scaled, slowDescribe } from '../support/size.js';

const SEED = 20300101;
const RACES = scaled(4, 12);
const KILLS = scaled(1, 3);

slowDescribe("launches against their templates' expiry and their class's teardown @e2e", () => {
  const scene = useClaimScene();

  it(`never fail for a missing template and leave nothing, on two workers with kills (seed ${SEED})`, async () => {
    // Templates and classes never see a Node, whose start and drain would cost more than the races do.
    scene.sandbox.kubelet.bootOutcome = () => scaled('absent', 'ready');
    // The gaps lie around the templates' lifetime. The last claim is made as its class is deleted.
    const race = fc.record({
      gapsMs: fc.array(fc.nat(600), { minLength: 2, maxLength: 4 }),
      teardownAfterMs: fc.nat(500),
    });
    const races = fc.sample(race, { seed: SEED, numRuns: RACES, unbiased: true });
    const losses = fc.sample(fc.nat(11), { seed: SEED, numRuns: 53, unbiased: true });
    let calls = 0;
    scene.aws.faults.inject({
      effect: 'lose-reply',
      when: ({ action }) => /LaunchTemplate|Fleet/.test(action) && losses[calls++ % losses.length] === 0,
    });

    const profilesBefore = await scene.allProfiles();
    const flags = [...OWN_QUIETLY, '--launch-template-ttl=300ms'];
    const startWorker = () => scene.startMortise(['worker', ...flags]);
    const [steady] = await Promise.all([startWorker(), scene.startMortise(['operator', ...flags])]);
    const workers = [steady, await startWorker()];

    const patience = { timeoutMs: 180_000, everyMs: 100 };
    let launches = 0;
    async function run({ gapsMs, teardownAfterMs }) {
      const nodeClass = await scene.addClass();
      const claims = [];
      for (const gapMs of gapsMs) {
        const claim = await scene.claim(nodeClass);
        claims.push(claim);
        await until(
          `${claim.name} is launched`,
          async () => (await scene.readClaim(claim)).status.providerID,
          patience,
        );
        assert.equal((await scene.instancesOf(claim)).length, 1);
        launches++;
        await sleep(gapMs);
      }
      claims.push(await scene.claim(nodeClass));
      await sleep(teardownAfterMs);
      await scene.deleteClass(nodeClass);
      for (const claim of claims) await scene.deleteClaim(claim).catch(() => 'it has given up');
      await scene.classGone(nodeClass, patience);
    }
    async function killWorkers() {
      const total = races.flatMap(({ gapsMs }) => gapsMs).length;
      for (let kill = 1; kill <= KILLS; kill++) {
        await until('it is time for a kill', () => launches >= (kill * total) / (KILLS + 1), patience);
        await workers.at(-1).kill();
        workers.push(await startWorker());
      }
    }
    await Promise.all([pLimit(6).map(races, run), killWorkers()]);

    const made = scene.awsCalls('ec2:CreateLaunchTemplate').length;
    assert.ok(made > races.length, `templates expired between launches: ${made} were made`);
    assert.ok(losses.slice(0, calls).includes(0), 'a reply was lost');
    assert.doesNotMatch(workers.map((worker) => worker.output()).join(''), /LaunchTemplateNotFound/);
    assert.deepEqual([await scene.instances(), await scene.allProfiles()], [[], profilesBefore]);
    await scene.templatesGone();
  });
});
