import assert from 'node:assert/strict';
import { OWN_QUIETLY } from '../support/claim-scene.js';
import { budgets, FROZEN, namesOf, nodeOf, usePoolScene } from '../support/pool-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const DO_NOT_DISRUPT = 'karpenter.sh/do-not-disrupt';
const DRIFT = { template: { metadata: { labels: { version: '2' } } } };
/** For a wait that spans whole replacements. */
const PATIENTLY = { timeoutMs: 180_000 };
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

  it('starts with one canary, and then replaces several nodes at once', async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), {
      replicas: 3,
      ...budgets({ nodes: '50%' }, { nodes: '0', reasons: ['Empty'] }),
    });
    const count = await scene.countNodes();
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    await drift(pool);
    const [canary] = await launchedReplacements(pool, 1);
    await scene.lookedAt(pool);
    assert.equal((await scene.claimsOf(pool)).length, 4);
    assert.match((await scene.poolCondition(pool, 'RollingOut', 'RollingOut')).message, /3 nodes to replace/);

    await join(canary);
    const wave = await launchedReplacements(pool, 2);
    scene.sandbox.kubelet.bootOutcome = () => 'ready';
    await Promise.all(wave.map(join));
    await scene.steady(pool, 3, isNew, PATIENTLY);
    await scene.poolWhere(pool, ({ RollingOut }) => !RollingOut);
    assert.deepEqual([count.fewest, count.most <= 5, scene.awsCalls('ec2:CreateFleet').length], [3, true, 6]);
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

  it('keeps an old node that has become protected while its replacement was starting', async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1 });
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    await drift(pool);
    const [fresh] = await launchedReplacements(pool, 1);
    await scene.pod(nodeOf(pool.claims[0]), 'precious', { annotations: { [DO_NOT_DISRUPT]: 'true' } });
    await join(fresh);
    await scene.ended(fresh);
    await scene.lookedAt(pool);
    assert.deepEqual(namesOf(await scene.steady(pool, 1)), namesOf(pool.claims));
    assert.equal((await scene.readPool(pool)).metadata.annotations['mortise.sh/halted'], undefined);
  });

  it('says why while it cannot proceed, and then tells the old claim why it goes before it deletes the Node', async () => {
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

    // The claim may vanish at any time after its Node is deleted.
    const causes = [];
    await scene.webhook(async ({ operation, kind }) => {
      if (operation === 'DELETE' && kind.kind === 'Node')
        causes.push(
          (await scene.readClaim(pool.claims[0])).metadata.annotations['mortise.sh/deleted-because'],
        );
    });
    await scene.sandbox.shell((await scene.poolBlocker(pool, 'NodeLimitReached')).fix);
    const [fresh] = await scene.steady(pool, 1, isNew, PATIENTLY);
    assert.equal(causes[0], `It has drifted (NodePoolDrifted). ${fresh.name} has replaced it.`);
  });

  /** Backdates the condition from which both of a claim's timeouts are counted, once `type` has this reason. */
  async function runOutOfTime(claim, type, reason) {
    const { conditions } = await scene.claimWhere(claim, (found) => found[type].reason === reason);
    await scene.patchClaim(claim, {
      status: { conditions: conditions.map((c) => ({ ...c, lastTransitionTime: '2020-01-01T00:00:00Z' })) },
    });
    await scene
      .claimWorkflow(claim)
      .signal('lookAgain')
      .catch(() => 'it has already given up');
  }

  it('halts after a canary that is absent or not Ready, removes it, keeps the old node, and goes on with the next AMI', async () => {
    const nodeClass = await scene.classOnImages();
    const pool = await scene.steadyPool(nodeClass, { replicas: 1 });
    await scene.record();

    for (const [index, [outcome, type, reason, cause]] of [
      ['absent', 'Registered', 'NodeNotFound', /RegistrationFailed.*No Node with the providerID/],
      ['not-ready', 'Initialized', 'NodeNotReady', /InitializationFailed.*is not Ready/],
    ].entries()) {
      scene.sandbox.kubelet.bootOutcome = () => outcome;
      await nodeClass.publish(outcome);
      const canary = await until('there is a canary', async () => (await replacements(pool))[0]);
      await runOutOfTime(canary, type, reason);

      await scene.poolWhere(
        pool,
        ({ RolloutBlocked }) =>
          RolloutBlocked.reason === 'RolloutHalted' && cause.test(RolloutBlocked.message),
      );
      assert.deepEqual(namesOf(await scene.steady(pool, 1)), namesOf(pool.claims));
      await scene.lookedAt(pool);
      assert.deepEqual(
        [
          scene.changes.some(
            ({ metadata, spec }) => spec.unschedulable && metadata.name === nodeOf(pool.claims[0]).name,
          ),
          (await scene.instances()).length,
          scene.awsCalls('ec2:CreateFleet').length,
        ],
        [false, 1, 2 + index],
      );
    }

    scene.sandbox.kubelet.bootOutcome = () => 'ready';
    const fixed = await nodeClass.publish('fixed');
    await scene.steady(pool, 1, ({ status }) => status.imageID === fixed, PATIENTLY);
    await scene.poolWhere(pool, ({ RolloutBlocked }) => !RolloutBlocked);
    await scene.keepHistory(scene.poolWorkflow(pool), 'pool-halted');
  });
});

// A PDB has as long to open as a node has to become ready, so the other tests are kept away from this short timeout.
slowDescribe('a rollout that waits out a timeout', () => {
  const scene = usePoolScene([
    'run',
    ...OWN_QUIETLY,
    '--refresh-interval=4s',
    '--initialization-timeout=15s',
  ]);

  it("names each of a node's protections in turn, and takes the node up when the last one goes", async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1 });
    const node = nodeOf(pool.claims[0]);
    await scene.annotate(node, { [DO_NOT_DISRUPT]: 'true' });
    await scene.pod(node, 'precious', { annotations: { [DO_NOT_DISRUPT]: 'true' } });
    const open = await scene.guardedPod(node, 'guarded');
    await scene.editPool(pool, DRIFT);

    for (const [protection, lift] of [
      [/Node \S+ has karpenter.sh\/do-not-disrupt/, () => scene.annotate(node, { [DO_NOT_DISRUPT]: null })],
      [
        /precious on node/,
        () => scene.sandbox.shell(`kubectl -n ${scene.namespace} annotate pod precious ${DO_NOT_DISRUPT}-`),
      ],
      [/guarded on node \S+ has a PDB/, open],
    ]) {
      await until(
        `the pool says ${protection}`,
        async () =>
          protection.test((await scene.poolCondition(pool, 'RolloutBlocked', 'NodeProtected')).message),
        PATIENTLY,
      );
      assert.deepEqual(namesOf(await scene.steady(pool, 1)), namesOf(pool.claims));
      await lift();
    }
    await scene.steady(pool, 1, isNew, PATIENTLY);
  });
});
