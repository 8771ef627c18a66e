import assert from 'node:assert/strict';
import { NODE_CLAIMS, NODE_POOLS } from '../../src/clients/kubernetes/karpenter.js';
import { OWN_QUIETLY } from '../support/claim-scene.js';
import { budgets, FROZEN, nodeOf, usePoolScene } from '../support/pool-scene.js';
import { orGone, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('a deleted pool', () => {
  const scene = usePoolScene();
  const run = () => scene.startMortise(['run', ...OWN_QUIETLY]);
  const remove = ({ name }, options = {}) => scene.api.delete(`${NODE_POOLS.path}/${name}`, options);
  const gone = (pool) =>
    until(`${pool.name} is gone`, async () => !(await scene.readPool(pool).catch(orGone)));
  const finalizersOf = async (pool) => (await scene.readPool(pool)).metadata.finalizers ?? [];
  const deleted = async (pool) => (await scene.claimsOf(pool)).filter(({ deletedAtMs }) => deletedAtMs);

  async function guardedPool() {
    const pool = await scene.addPool(await scene.readyClass(), { replicas: 0 });
    await until('it has the finalizer', async () =>
      (await finalizersOf(pool)).includes('mortise.sh/termination'),
    );
    return pool;
  }

  /**
   * The garbage collector orphans only the claims that it has seen, and its watch can be a minute behind:
   * https://github.com/kubernetes/kubernetes/issues/26120. It shows that it has seen one by dropping a missing owner.
   */
  async function seenByGarbageCollector({ name }) {
    const path = `${NODE_CLAIMS.path}/${name}`;
    const owners = async () => (await scene.api.get(path)).metadata.ownerReferences;
    const missing = { apiVersion: 'v1', kind: 'Namespace', name: 'missing', uid: 'missing' };
    await scene.api.patch(path, 'merge', { metadata: { ownerReferences: [...(await owners()), missing] } });
    const hasOneOwner = async () => (await owners()).length === 1;
    await until('the garbage collector has seen the claim', hasOneOwner, { timeoutMs: 480_000 });
  }

  it('drains 2 of 3 at a time under its budget, and stays until the last instance is terminated', async () => {
    await run();
    const pool = await scene.steadyPool(await scene.readyClass(), {
      replicas: 3,
      ...budgets({ nodes: '50%' }),
    });
    const letGo = new Map(
      pool.claims.map((claim) => [claim.name, scene.aws.instances.holdShutdown(nodeOf(claim).instanceId)]),
    );
    await remove(pool);

    for (const expected of [2, 2, 1]) {
      await until('the next are deleted', async () => (await deleted(pool)).length >= expected);
      await scene.lookedAt(pool);
      const leaving = await deleted(pool);
      assert.equal(leaving.length, expected);
      letGo.get(leaving[0].name)();
      await scene.ended(leaving[0]);
    }
    await gone(pool);
    assert.equal(scene.awsCalls('ec2:CreateFleet').length, 3);
  });

  it('is explained by the drain that it waits for, and is let go by release with its nodes running', async () => {
    await run();
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 2, ...FROZEN });
    await Promise.all(pool.claims.map((claim, index) => scene.guardedPod(nodeOf(claim), `guarded-${index}`)));
    await remove(pool);
    await until('why names the PDB', async () => {
      assert.match(
        await scene.ok('why', `nodepool/${pool.name}`),
        /Deleting.*1 of them wait for its disruption budget.*BudgetUnsatisfiable/s,
      );
      return true;
    });

    await scene.ok('release', '--all', '--yes');
    await gone(pool);
    await until('its claims are gone', async () => (await scene.claimsOf(pool)).length === 0);
    assert.deepEqual([(await scene.instances()).length, scene.awsCalls('ec2:TerminateInstances')], [2, []]);
  });

  it('keeps its claims if it is deleted with --cascade=orphan', async () => {
    await run();
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1 });
    await seenByGarbageCollector(pool.claims[0]);
    await remove(pool, { propagationPolicy: 'Orphan' });
    await gone(pool);
    assert.deepEqual(
      (await scene.claimsOf(pool)).map(({ deletedAtMs }) => deletedAtMs),
      [undefined],
    );
  });

  it('loses the finalizer when it is released by hand, and while a Karpenter is back', async () => {
    await run();
    const [released, handedBack] = [await guardedPool(), await guardedPool()];
    await scene.api.patch(`${NODE_POOLS.path}/${released.name}`, 'merge', {
      metadata: { annotations: { 'mortise.sh/released': '' } },
    });
    await until('the released one has none', async () => (await finalizersOf(released)).length === 0);

    const stopKarpenter = await scene.pretendKarpenter();
    await until('the other has none', async () => (await finalizersOf(handedBack)).length === 0);
    await stopKarpenter();
    await until('it is back', async () => (await finalizersOf(handedBack)).length === 1);
  });

  it('loses the finalizer to a Mortise in observe mode, or else why gives the command', async () => {
    await run();
    const [first, second] = [await guardedPool(), await guardedPool()];
    await scene.stopMortises();
    await remove(first);
    await scene.paste(await scene.explained(`nodepool/${first.name}`, 'NodeFinalizer'));
    await gone(first);

    await scene.startMortise(['run', '--resync-interval=1s']);
    await until('the other has none', async () => (await finalizersOf(second)).length === 0);

    const putBack = { metadata: { finalizers: ['mortise.sh/termination'] } };
    await scene.api.patch(`${NODE_POOLS.path}/${second.name}`, 'merge', putBack);
    await until('it has none again', async () => (await finalizersOf(second)).length === 0);
  });

  it('loses the finalizer to uninstall', async () => {
    await run();
    const pool = await guardedPool();
    await scene.stopMortises();
    await scene.ok('uninstall', '--yes');
    assert.deepEqual(await finalizersOf(pool), []);
  });
});
