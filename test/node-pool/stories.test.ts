import assert from 'node:assert/strict';
import { pdbManifest, workloadManifest } from '../../sandbox/manifests.js';
import { parsePod, PODS } from '../../src/clients/kubernetes/pods.js';
import { OWN_QUIETLY } from '../support/claim-scene.js';
import { budgets, namesOf, usePoolScene } from '../support/pool-scene.js';
import { until } from '../support/scene.js';
import { scaled, slowDescribe } from '../support/size.js';

const SIZE = scaled(2, 10);

slowDescribe(`a pool of ${SIZE}`, () => {
  const scene = usePoolScene();

  it('moves off a deprecated AMI through two killed workers, never short of a node, and leaks nothing @e2e', async () => {
    const { namespace } = scene;
    const limited = await scene.grantRbacFile();
    const start = (role) => scene.startMortise([role, ...OWN_QUIETLY, '--refresh-interval=5s'], limited);
    await start('operator');
    await start('worker');
    const profilesBefore = await scene.allProfiles();
    const nodeClass = await scene.classOnImages();
    scene.aws.images.set(await nodeClass.publish('v0'), { creationDate: '2001-01-01T00:00:00Z' });
    const pool = await scene.steadyPool(nodeClass, { replicas: SIZE, ...budgets({ nodes: '30%' }) });
    for (const app of ['web', 'checkout'])
      await scene.sandbox.create(
        workloadManifest('Deployment', app, { namespace, replicas: SIZE }),
        pdbManifest(app, namespace, app, { maxUnavailable: 1 }),
      );
    const allPodsAreReady = async () =>
      (await scene.api.list(PODS.path, parsePod)).items.filter(({ ready, deletion }) => ready && !deletion)
        .length ===
      2 * SIZE;
    await until('the Deployments are Ready', allPodsAreReady);
    const count = await scene.countNodes();

    await scene.account.deprecate(nodeClass.imageId);
    const isLive = ({ status }) => status.imageID && status.imageID !== nodeClass.imageId;
    const inFlight = [];
    for (const made of [1, Math.max(2, SIZE / 2)]) {
      const replacements = await until(
        `${made} replacements exist`,
        async () => {
          const found = (await scene.claimsOf(pool)).filter(
            ({ annotations }) => annotations['mortise.sh/replaces'],
          );
          return found.length >= made && found;
        },
        { timeoutMs: 180_000 },
      );
      await scene.mortise.kill();
      inFlight.push(...namesOf(replacements));
      await start('worker');
    }

    const claims = await scene.steady(pool, SIZE, isLive, { timeoutMs: 300_000 });
    await until('the Deployments are Ready again', allPodsAreReady);
    assert.deepEqual([count.fewest, count.most <= SIZE + Math.ceil(0.3 * SIZE)], [SIZE, true]);
    assert.deepEqual(
      inFlight.filter((name) => !namesOf(claims).includes(name)),
      [],
      'each restart carried on with the same pairs',
    );
    assert.equal(new Set(scene.awsCalls('ec2:CreateFleet').map(({ token }) => token)).size, 2 * SIZE);
    assert.equal((await scene.instances()).length, SIZE);

    await scene.editPool(pool, { replicas: 0 });
    await scene.api.delete(`/apis/policy/v1/namespaces/${namespace}/poddisruptionbudgets`);
    await scene.deleteClass(nodeClass);
    await scene.tornDown(nodeClass);
    assert.deepEqual(
      [await scene.instances(), await scene.templates(), await scene.allProfiles()],
      [[], [], profilesBefore],
    );
  });

  it('that expires all at once is replaced one at a time', async () => {
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    const nodeClass = await scene.readyClass();
    // The claims of a pool made earlier, so that their replacements, with the pool's own lifetime, do not expire too.
    const name = `${scene.namespace}-pool`;
    const expired = await Promise.all(
      Array.from({ length: SIZE }, async () =>
        scene.running(
          await scene.claim(nodeClass, { expireAfter: '1s' }, { labels: { 'karpenter.sh/nodepool': name } }),
        ),
      ),
    );
    const count = await scene.countNodes();

    const pool = await scene.addPool(nodeClass, { replicas: SIZE, ...budgets({ nodes: '1' }) }, {}, name);
    await scene.steady(pool, SIZE, ({ uid }) => !expired.some((old) => old.uid === uid), {
      timeoutMs: 400_000,
    });
    assert.deepEqual([count.fewest, count.most], [SIZE, SIZE + 1]);
    assert.match((await scene.event(expired[0].name, 'Expired')).message, /has replaced it/);
  });
});
