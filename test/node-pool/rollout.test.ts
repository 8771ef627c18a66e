import assert from 'node:assert/strict';
import { OWN_QUIETLY } from '../support/claim-scene.js';
import { budgets, FROZEN, namesOf, nodeOf, usePoolScene } from '../support/pool-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const DO_NOT_DISRUPT = 'karpenter.sh/do-not-disrupt';
const DRIFT = { template: { metadata: { labels: { version: '2' } } } };
const isNew = ({ labels }) => labels.version === '2';

slowDescribe('a rollout', () => {
  const scene = usePoolScene(['run', ...OWN_QUIETLY, '--refresh-interval=4s']);
  const drift = (pool, spec = {}) => scene.editPool(pool, { ...DRIFT, ...spec });
  const replacements = async (pool) =>
    (await scene.claimsOf(pool)).filter(({ annotations }) => annotations['mortise.sh/replaces']);
  const launchedReplacements = (pool, count) =>
    until(`${count} replacements are launched`, async () => {
      const found = (await replacements(pool)).filter(({ status }) => status.providerID && !status.nodeName);
      return found.length === count && found;
    });
  const join = ({ status }) => scene.join({ ...status, instanceId: status.providerID.split('/').at(-1) });

  it('starts with one canary, and then goes as fast as the budget allows', async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), {
      replicas: 5,
      ...budgets({ nodes: '50%' }, { nodes: '0', reasons: ['Empty'] }),
    });
    const count = await scene.countNodes();
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    await drift(pool);
    const [canary] = await launchedReplacements(pool, 1);
    await scene.lookedAt(pool);
    assert.equal((await scene.claimsOf(pool)).length, 6);
    assert.match((await scene.poolCondition(pool, 'RollingOut', 'RollingOut')).message, /5 nodes to replace/);

    await join(canary);
    const wave = await launchedReplacements(pool, 3);
    scene.sandbox.kubelet.bootOutcome = () => 'ready';
    await Promise.all(wave.map(join));
    await scene.steady(pool, 5, isNew);
    await scene.poolWhere(pool, ({ RollingOut }) => !RollingOut);
    assert.deepEqual(
      [count.fewest, count.most <= 8, scene.awsCalls('ec2:CreateFleet').length],
      [5, true, 10],
    );
  });

  it("halts on a launch that is refused, and tries again by the blocker's own command", async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1 });
    await drift(pool, {
      template: {
        metadata: { labels: { version: '2' } },
        spec: { requirements: [{ key: 'kubernetes.io/os', operator: 'In', values: ['windows'] }] },
      },
    });
    const first = await scene.poolBlocker(pool, 'RolloutHalted');
    assert.match(first.message, /kubernetes.io\/os In windows/);
    await scene.sandbox.shell(first.fix);
    await until(
      'another canary has failed',
      async () => (await scene.poolBlocker(pool, 'RolloutHalted')).subject !== first.subject,
    );
    assert.deepEqual(namesOf(await scene.steady(pool, 1)), namesOf(pool.claims));
  });

  for (const [what, intervene] of [
    [
      'has become protected',
      (pool) => scene.pod(nodeOf(pool.claims[0]), 'precious', { annotations: { [DO_NOT_DISRUPT]: 'true' } }),
    ],
    [
      'has stopped drifting',
      (pool) => scene.editPool(pool, { template: { metadata: null } }).then(() => scene.lookedAt(pool)),
    ],
  ]) {
    it(`keeps an old node that ${what} while its replacement was starting`, async () => {
      const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1 });
      scene.sandbox.kubelet.bootOutcome = () => 'absent';
      await drift(pool);
      const [fresh] = await launchedReplacements(pool, 1);
      await intervene(pool);
      await join(fresh);
      await scene.ended(fresh);
      await scene.lookedAt(pool);
      assert.deepEqual(namesOf(await scene.steady(pool, 1)), namesOf(pool.claims));
      assert.equal((await scene.readPool(pool)).metadata.annotations['mortise.sh/halted'], undefined);
    });
  }

  it('tells the old claim why it goes before it deletes the Node, which may vanish at any time after', async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1 });
    const [old] = pool.claims;
    const causes = [];
    await scene.webhook(async ({ operation, kind }) => {
      if (operation === 'DELETE' && kind.kind === 'Node')
        causes.push((await scene.readClaim(old)).metadata.annotations['mortise.sh/deleted-because']);
    });

    await drift(pool);

    const [fresh] = await scene.steady(pool, 1, isNew);
    assert.equal(causes[0], `It has drifted (NodePoolDrifted). ${fresh.name} has replaced it.`);
  });

  it('says why when it can never proceed', async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1, ...FROZEN });
    await drift(pool);
    assert.match(
      (await scene.poolCondition(pool, 'RolloutBlocked', 'DisruptionBudgetClosed')).message,
      /0 nodes at all times.*cannot clear by itself/,
    );
    await scene.editPool(
      pool,
      budgets({ nodes: '1' }, { nodes: '1', reasons: ['Empty'], schedule: '0 25 * * *', duration: '1h' }),
    );
    assert.match(
      (await scene.poolCondition(pool, 'RolloutBlocked', 'ScheduleUnparsable')).message,
      /"0 25 \* \* \*"/,
    );
    await scene.editPool(pool, { ...budgets({ nodes: '1' }), limits: { nodes: 1 } });
    assert.match(
      (await scene.poolCondition(pool, 'RolloutBlocked', 'NodeLimitReached')).message,
      /limits.nodes is 1 and replicas is 1/,
    );
    assert.deepEqual(namesOf(await scene.claimsOf(pool)), namesOf(pool.claims));

    await scene.sandbox.shell((await scene.poolBlocker(pool, 'NodeLimitReached')).fix);
    await scene.steady(pool, 1, isNew);
  });
});

// These timeouts have a suite of their own, since a test that joins its nodes by hand would race them.
slowDescribe('a rollout that waits out a timeout', () => {
  const scene = usePoolScene([
    'run',
    ...OWN_QUIETLY,
    '--refresh-interval=4s',
    '--registration-timeout=12s',
    '--initialization-timeout=12s',
  ]);

  for (const [outcome, cause] of [
    ['absent', /RegistrationFailed.*No Node with the providerID/],
    ['not-ready', /InitializationFailed.*is not Ready/],
  ]) {
    it(`halts after a canary that is ${outcome}, removes it, keeps the old nodes, and goes on with the next AMI`, async () => {
      const nodeClass = await scene.classOnImages();
      const pool = await scene.steadyPool(nodeClass, { replicas: 2, ...budgets({ nodes: '100%' }) });
      await scene.record();
      scene.sandbox.kubelet.bootOutcome = () => outcome;
      await nodeClass.publish('v2');

      assert.match((await scene.poolCondition(pool, 'RolloutBlocked', 'RolloutHalted')).message, cause);
      assert.deepEqual(namesOf(await scene.steady(pool, 2)), namesOf(pool.claims));
      await scene.lookedAt(pool);
      assert.deepEqual(
        [
          scene.changes.some(
            ({ metadata, spec }) =>
              spec.unschedulable && pool.claims.some((claim) => nodeOf(claim).name === metadata.name),
          ),
          (await scene.instances()).length,
          scene.awsCalls('ec2:CreateFleet').length,
        ],
        [false, 2, 3],
      );

      scene.sandbox.kubelet.bootOutcome = () => 'ready';
      const fixed = await nodeClass.publish('v3');
      await scene.steady(pool, 2, ({ status }) => status.imageID === fixed);
      await scene.poolWhere(pool, ({ RolloutBlocked }) => !RolloutBlocked);
      await scene.keepHistory(scene.poolWorkflow(pool), 'pool-halted');
    });
  }

  it('passes over protected nodes, says so, and takes each up when its protection goes', async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), {
      replicas: 4,
      ...budgets({ nodes: '4' }),
    });
    const [annotated, withPod, withBudget] = pool.claims;
    await scene.annotate(nodeOf(annotated), { [DO_NOT_DISRUPT]: 'true' });
    await scene.pod(nodeOf(withPod), 'precious', { annotations: { [DO_NOT_DISRUPT]: 'true' } });
    const open = await scene.guardedPod(nodeOf(withBudget), 'guarded');
    await scene.editPool(pool, DRIFT);

    const { message } = await scene.poolCondition(pool, 'RolloutBlocked', 'NodeProtected');
    for (const pattern of [
      /Node \S+ has karpenter.sh\/do-not-disrupt/,
      /precious on node/,
      /guarded on node \S+ has a PDB/,
    ])
      assert.match(message, pattern);
    assert.deepEqual(
      namesOf((await scene.steady(pool, 4)).filter((claim) => !isNew(claim))),
      namesOf([annotated, withPod, withBudget]),
    );

    await scene.annotate(nodeOf(annotated), { [DO_NOT_DISRUPT]: null });
    await scene.sandbox.shell(`kubectl -n ${scene.namespace} annotate pod precious ${DO_NOT_DISRUPT}-`);
    await open();
    await scene.steady(pool, 4, isNew);
  });
});
