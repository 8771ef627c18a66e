import assert from 'node:assert/strict';
import { NODE_POOLS } from '../../src/clients/kubernetes/karpenter.js';
import { ofType, OWN_QUIETLY } from '../support/claim-scene.js';
import { namesOf, nodeOf, usePoolScene } from '../support/pool-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('a static pool', () => {
  const scene = usePoolScene(['run', ...OWN_QUIETLY]);
  const scale = (pool, replicas) =>
    scene.sandbox.shell(`kubectl scale nodepool ${pool.name} --replicas=${replicas}`);

  it('holds its replicas through kubectl scale and a deleted node, within limits.nodes, reports them, and scales down by the empty node first and the protected one last', async () => {
    const nodeClass = await scene.readyClass();
    const pool = await scene.steadyPool(
      nodeClass,
      { replicas: 1, limits: { nodes: 2 } },
      { requirements: [ofType('m5.large'), { key: 'team', operator: 'In', values: ['a'] }] },
    );
    await scale(pool, 3);
    assert.match(
      (await scene.poolCondition(pool, 'ScalingBlocked', 'NodeLimitReached')).message,
      /limits.nodes is 2 and replicas is 3/,
    );
    const [first, second] = await scene.steady(pool, 2);
    const status = await scene.poolWhere(
      pool,
      ({ nodes, NodeRegistrationHealthy }) => nodes === 2 && NodeRegistrationHealthy.status === 'True',
    );
    assert.deepEqual(
      [status.Ready.status, status.resources.cpu, status.resources.nodes, status.nodeClassObservedGeneration],
      ['True', '4', '2', 1],
    );
    const { labels } = await scene.read(nodeOf(first));
    assert.deepEqual(
      [first.pool.uid, labels['karpenter.sh/nodepool'], labels.team],
      [pool.uid, pool.name, 'a'],
    );

    await scene.delete(nodeOf(first));
    assert.ok(namesOf(await scene.steady(pool, 2, ({ uid }) => uid !== first.uid)).includes(second.name));

    await scene.sandbox.shell((await scene.poolBlocker(pool, 'NodeLimitReached')).fix);

    // The protected node is the oldest, which would otherwise go before the other busy one.
    const [busy, empty] = (await scene.steady(pool, 3)).filter(({ uid }) => uid !== second.uid);
    await scene.pod(nodeOf(second), 'precious', { annotations: { 'karpenter.sh/do-not-disrupt': 'true' } });
    await scene.pod(nodeOf(busy), 'app');
    for (const [replicas, gone] of [
      [2, empty],
      [1, busy],
    ]) {
      await scale(pool, replicas);
      await scene.steady(pool, replicas, ({ uid }) => uid !== gone.uid);
    }

    await scene.api.delete(`/api/v1/namespaces/${scene.namespace}/pods/precious`);
    await scale(pool, 0);
    await scene.poolWhere(pool, ({ nodes, ScalingBlocked }) => nodes === 0 && !ScalingBlocked);
    await scene.steady(pool, 0);
    assert.deepEqual([await scene.instances(), scene.awsCalls('ec2:CreateFleet').length], [[], 4]);
    await scene.api.delete(`${NODE_POOLS.path}/${pool.name}`);
    await scene.poolWorkflow(pool).result();
    await scene.keepHistory(scene.poolWorkflow(pool), 'pool-scaled');
  });

  it('waits for its class, and slows down and turns unhealthy while its claims fail', async () => {
    const name = `${scene.namespace}-late`;
    const pool = await scene.addPool({ name }, { replicas: 3 }, { requirements: [ofType('m5.huge')] });
    assert.equal(
      (await scene.poolWhere(pool, ({ NodeClassReady }) => NodeClassReady.reason === 'NodeClassNotFound'))
        .Ready.status,
      'False',
    );
    assert.deepEqual(await scene.claims(), []);

    await scene.addClass({}, { name });
    const health = await scene.poolCondition(pool, 'NodeRegistrationHealthy', 'InsufficientCapacityError');
    assert.deepEqual([health.status, /m5.huge/.test(health.message)], ['False', true]);
    await scene.poolCondition(pool, 'ScalingBlocked', 'LaunchFailed');
    await scene.editPool(pool, { template: { spec: { requirements: [ofType('m5.large')] } } });
    await scene.steady(pool, 3);
    await scene.poolWhere(pool, ({ NodeRegistrationHealthy }) => NodeRegistrationHealthy.status === 'True');
  });

  it('is not what a pool without replicas is: that one says so, and only ends nodes that are deleted', async () => {
    const nodeClass = await scene.readyClass();
    const pool = await scene.addPool(nodeClass, {});
    assert.match(
      (await scene.poolCondition(pool, 'Ready', 'SchedulerRequired')).message,
      /needs Karpenter's scheduler/,
    );
    const claim = await scene.running(
      await scene.claim(nodeClass, { expireAfter: '1s' }, { labels: { 'karpenter.sh/nodepool': pool.name } }),
    );
    await scene.editClass(nodeClass, { userData: 'echo' });
    await scene.drifted(pool, 'NodeClassDrift');
    await scene.lookedAt(pool);
    assert.deepEqual(namesOf(await scene.steady(pool, 1)), [claim.name]);

    await scene.delete(claim.node);
    await scene.terminated(claim.node);
    await scene.ended(claim);
    await scene.lookedAt(pool);
    assert.deepEqual(await scene.claims(), []);
  });

  it('says so in its status when Kubernetes refuses its claims', async () => {
    const pool = await scene.addPool(await scene.readyClass(), { replicas: 0 });
    await scene.editPool(pool, { replicas: 1, template: { metadata: { annotations: { 'not a key': '' } } } });
    assert.match(
      (await scene.poolCondition(pool, 'ScalingBlocked', 'KubernetesDenied')).message,
      /not a key/,
    );
  });

  it('takes its nodes with it when it is deleted', async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 2 });
    await scene.api.delete(`${NODE_POOLS.path}/${pool.name}`);
    await scene.steady(pool, 0);
    assert.deepEqual(await scene.instances(), []);
  });
});

slowDescribe('a pool that is deleted while Mortise is down', () => {
  const scene = usePoolScene();

  it('has its workflow ended by the next operator', async () => {
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    const nodeClass = await scene.readyClass();
    const [gone, kept] = await Promise.all([0, 1].map(() => scene.addPool(nodeClass, { replicas: 0 })));
    await Promise.all([gone, kept].map((pool) => scene.lookedAt(pool)));
    await scene.mortise.kill();
    await scene.api.delete(`${NODE_POOLS.path}/${gone.name}`);

    await scene.startMortise(['run', ...OWN_QUIETLY]);
    const statusOf = async (pool) => (await scene.poolWorkflow(pool).describe()).status.name;
    await until('its workflow has ended', async () => (await statusOf(gone)) === 'COMPLETED');
    assert.equal(await statusOf(kept), 'RUNNING');
  });
});

slowDescribe("a pool's new claims", () => {
  const scene = usePoolScene();

  it('are the same ones after a crash, even if the creates of the dead worker land late @e2e', async () => {
    const proxy = await scene.apiProxy();
    await scene.startMortise(['run', ...OWN_QUIETLY], { KUBECONFIG: proxy.kubeconfig });
    const isCreate = ({ method, path }) => method === 'POST' && path.endsWith('/nodeclaims');
    const gate = proxy.swallow(isCreate);
    const pool = await scene.addPool(await scene.readyClass(), { replicas: 3 });
    await until('all three are in flight', () => gate.hits.length === 3);
    await scene.mortise.kill();
    proxy.stop();

    const lost = proxy.requests.filter(isCreate).map(({ body }) => JSON.parse(body));
    await scene.sandbox.create(lost[0]);
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    assert.deepEqual(namesOf(await scene.steady(pool, 3)), namesOf(lost.map(({ metadata }) => metadata)));
    await assert.rejects(scene.sandbox.create(lost[1]), { status: 409 });
    assert.equal(scene.awsCalls('ec2:CreateFleet').length, 3);
  });
});
