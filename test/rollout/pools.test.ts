import assert from 'node:assert/strict';
import { NODE_CLAIMS, NODE_POOLS } from '../../src/clients/kubernetes/karpenter.js';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';
import { ROLLOUT_MARK } from '../../src/domain/names/names.js';
import { budgets, FROZEN, namesOf, PoolScene } from '../support/pool-scene.js';
import {
  applyPolicy,
  createRollout,
  ended,
  policyWhere,
  removeRollouts,
  rolloutWhere,
} from '../support/rollout-scene.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { endedNodeByNode } from './waits.js';

class PoolRolloutScene extends PoolScene {
  protected readonly crds = '(mortise crds; echo ---; mortise crds --rollouts)';

  async end() {
    await removeRollouts(this);
    await super.end();
  }
}

slowDescribe('a rollout of a NodePool', () => {
  const scene = useScene(undefined, { scene: new PoolRolloutScene() });
  const own = () => scene.startMortise(['run', NO_MINIMUM, '--karpenter-api=own', '--refresh-interval=1s']);

  /** Its budget keeps the pool from replacing drifted nodes by itself. */
  async function driftedPool(crashesAfter) {
    await own();
    const nodeClass = await scene.classOnImages();
    const pool = await scene.steadyPool(nodeClass, { replicas: 2, ...FROZEN });
    await scene.workload('Deployment', 'web', 2);
    const imageId = await nodeClass.publish('v2');
    if (crashesAfter) scene.sandbox.kubelet.crashingImages.set(imageId, crashesAfter);
    await scene.drifted(pool, 'AMIDrift');
    return { pool, imageId };
  }

  it('in own mode is started by a policy once the pool has drifted, replaces the drifted nodes new before old, and leaves no mark', async () => {
    const { pool, imageId } = await driftedPool();
    const count = await scene.countNodes();
    await applyPolicy(scene, {
      template: { soak: '0s', maxSurge: 2 },
      stages: [{ name: 'pool', target: { nodePool: pool.name } }],
    });
    const { stages } = await policyWhere(scene, (policy) => policy.stages[0]?.rollout);
    const status = await endedNodeByNode(scene, { name: stages[0].rollout }, 'Complete');

    const claims = await scene.steady(pool, 2, (claim) => claim.status.imageID === imageId);
    assert.deepEqual([status.replaced, count.fewest, scene.awsCalls('ec2:CreateFleet').length], [2, 2, 4]);
    assert.ok(claims.every(({ annotations }) => !(ROLLOUT_MARK in annotations)));
    await policyWhere(scene, ({ phase }) => phase === 'Fresh');
    assert.equal((await scene.api.get(NODE_ROLLOUTS.path)).items.length, 1);
  });

  it('in own mode loses no old node to a bad image, and halts the pool too', async () => {
    const { pool } = await driftedPool('0s');
    const { halt } = await ended(
      scene,
      await createRollout(scene, { nodePool: pool.name }, { soak: '1h' }),
      'Halted',
    );

    assert.equal(halt.reason, 'PodsCrashing');
    assert.deepEqual(namesOf(await scene.steady(pool, 2)), namesOf(pool.claims));
    await scene.editPool(pool, budgets({ nodes: '1' }));
    assert.match((await scene.poolBlocker(pool, 'RolloutHalted')).message, /CrashLoopBackOff/);
  });

  it('beside Karpenter creates a claim before it drains, pauses drift, and takes the claim back on an abort', async () => {
    await own();
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 2 });
    await scene.stopMortises();
    // From here on the test plays Karpenter, for a pool that launches for pending pods.
    const { spec } = await scene.readPool(pool);
    for (const { name } of pool.claims)
      await scene.api.patch(`${NODE_CLAIMS.path}/${name}`, 'merge', { metadata: { ownerReferences: null } });
    await scene.api.patch(`${NODE_POOLS.path}/${pool.name}`, 'merge', { metadata: { finalizers: null } });
    await scene.api.delete(`${NODE_POOLS.path}/${pool.name}`);
    await until('the pool is gone', () =>
      scene.readPool(pool).then(
        () => false,
        () => true,
      ),
    );
    await scene.sandbox.create({
      apiVersion: 'karpenter.sh/v1',
      kind: 'NodePool',
      metadata: { name: pool.name },
      spec: { template: spec.template },
    });
    const containers = [{ name: 'main', image: 'pause', resources: { requests: { cpu: '12' } } }];
    await scene.workload('Deployment', 'large', 2, { containers });
    await scene.startMortise(['run', NO_MINIMUM]);
    const rollout = await createRollout(scene, { nodePool: pool.name }, { all: true });

    const { claimName } = (
      await rolloutWhere(scene, rollout, ({ underWay }) => underWay[0]?.blockers[0]?.kind === 'NodeNotJoined')
    ).underWay[0];
    const claim = await scene.api.get(`${NODE_CLAIMS.path}/${claimName}`);
    assert.equal(claim.spec.resources.requests.cpu, '12000m');
    assert.deepEqual((await scene.readPool(pool)).spec.disruption.budgets.at(-1), {
      nodes: '0',
      reasons: ['Drifted'],
    });
    assert.equal((await scene.readyPods('large')).length, 2);

    await scene.api.patch(`${NODE_ROLLOUTS.path}/${rollout.name}`, 'merge', { spec: { aborted: true } });
    await until(
      'the claim is deleted',
      async () => (await scene.claims()).find(({ name }) => name === claimName).deletedAtMs,
    );
    await scene.api.patch(`${NODE_CLAIMS.path}/${claimName}`, 'merge', { metadata: { finalizers: null } });
    await ended(scene, rollout, 'Aborted');
    await scene.event(rollout.name, 'DriftPaused');
    assert.deepEqual(scene.awsCalls('ec2:TerminateInstances'), []);
  });
});
