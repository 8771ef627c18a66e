import assert from 'node:assert/strict';
import { NODE_CLAIMS, NODE_POOLS, readCustom } from '../../src/clients/kubernetes/karpenter.js';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';
import { replacementClaimOf } from '../../src/domain/node-pool/karpenters.js';
import { karpenterDescribe } from '../support/karpenter.js';
import { useKarpenterScene } from '../support/karpenter-scene.js';
import { FROZEN, namesOf, nodeOf } from '../support/pool-scene.js';
import { createRollout, ended, rolloutWhere } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';

const NEW_VERSION = { template: { metadata: { labels: { version: 'new' } } } };
const isNew = ({ labels }) => labels.version === 'new';

karpenterDescribe('observe mode beside the real Karpenter @e2e', () => {
  const scene = useKarpenterScene();
  let proxy;

  beforeEach(async () => {
    proxy = await scene.apiProxy();
    await Promise.all([
      scene.startKarpenter(),
      scene.startMortise(['run', NO_MINIMUM], { KUBECONFIG: proxy.kubeconfig }),
    ]);
  });

  const staticPool = async () => scene.steadyPool(await scene.readyClass(), { replicas: 2, ...FROZEN });
  const appOn = (pool, pod = {}) =>
    scene.workload('Deployment', 'web', 2, { nodeSelector: { 'karpenter.sh/nodepool': pool.name }, ...pod });

  async function assertEndedByKarpenter(claim) {
    await until(`${claim.name} is gone`, async () => !(await scene.readClaim(claim)));
    assert.deepEqual([await scene.stateOf(nodeOf(claim)), scene.awsWrites.mortise], ['terminated', []]);
  }

  it("writes nothing through a launch, a blocked drain and a replacement, and why explains Karpenter's drain", async () => {
    const pool = await staticPool();
    const [claim] = pool.claims;
    const openBudget = await scene.guardedPod(nodeOf(claim), 'guarded');
    await scene.deleteClaim(claim);

    const { subject } = await scene.explained(nodeOf(claim).name, 'BudgetUnsatisfiable');
    assert.equal(subject, `pod/${scene.namespace}/guarded`);
    assert.match(await scene.ok('status'), RegExp(`${nodeOf(claim).name} +Karpenter +Draining`, 'i'));
    await openBudget();
    await assertEndedByKarpenter(claim);
    await scene.steady(pool, 2);

    const written = proxy.requests.filter(({ method }) => method !== 'GET').map(({ path }) => path);
    assert.deepEqual([...new Set(written)], ['/api/v1/namespaces/kube-system/configmaps/mortise']);
  });

  it('retires a node, and neither undoes what the other has put on it', async () => {
    const pool = await staticPool();
    const [claim] = pool.claims;
    const node = nodeOf(claim);
    const openBudget = await scene.guardedPod(node, 'guarded');
    await scene.record();
    await scene.ok('retire', node.name, '--yes');
    await scene.explained(node.name, 'BudgetUnsatisfiable');
    // Karpenter takes its taint off the nodes that it is not disrupting, on each round of its disruption controller.
    const rounds = () =>
      scene.karpenterCounter('controller_runtime_reconcile_total', /controller="disruption"/);
    const before = await rounds();
    await until('Karpenter has looked at the nodes twice', async () => (await rounds()) >= before + 2);
    await openBudget();
    await assertEndedByKarpenter(claim);
    await scene.steady(pool, 2);

    const marks = scene.changes
      .filter(({ metadata }) => metadata.name === node.name)
      .map(
        ({ spec }) => Number(spec.unschedulable ?? 0) + Number(JSON.stringify(spec).includes('/disrupted')),
      );
    assert.deepEqual(marks, marks.toSorted());
  });

  it('forces a drain of Karpenter that a PDB blocks', async () => {
    const { claims } = await staticPool();
    const node = nodeOf(claims[0]);
    await scene.guardedPod(node, 'guarded');
    await scene.deleteClaim(claims[0]);
    await scene.explained(node.name, 'BudgetUnsatisfiable');
    await scene.ok('force', node.name, '--in=5s', '--yes', '--wait', '--timeout=2m');
    await assertEndedByKarpenter(claims[0]);
  });

  for (const [kind, replicas] of [
    ['static', 2],
    ['dynamic', undefined],
  ])
    it(`rolls a ${kind} pool that its budget keeps Karpenter from rolling`, async () => {
      const pool = await scene.addPool(await scene.readyClass(), { replicas, ...FROZEN });
      const oneOnEachNode = {
        containers: [{ name: 'main', image: 'pause', ports: [{ containerPort: 80, hostPort: 80 }] }],
      };
      await appOn(pool, replicas ? {} : oneOnEachNode);
      const old = await scene.steady(pool, 2);
      await scene.editPool(pool, NEW_VERSION);
      await scene.drifted(pool, 'NodePoolDrifted');

      await scene.ok(
        'rollout',
        'start',
        `nodepool/${pool.name}`,
        '--soak=1s',
        '--yes',
        '--wait',
        '--timeout=4m',
      );
      for (const claim of old) await assertEndedByKarpenter(claim);
      const fresh = await scene.steady(pool, 2, isNew);
      assert.equal(new Set([...namesOf(old), ...namesOf(fresh)]).size, 4);
      assert.equal((await scene.readyPods('web')).length, 2);
    });

  it("starts each new node of a dynamic pool first, and keeps Karpenter's drift and consolidation behind the canary", async () => {
    const pool = await scene.addPool(await scene.readyClass(), { replicas: undefined });
    await appOn(pool, {
      containers: [{ name: 'main', image: 'pause', ports: [{ containerPort: 80, hostPort: 80 }] }],
    });
    const old = await scene.steady(pool, 2);
    const { budgets } = (await scene.readPool(pool)).spec.disruption;
    await scene.record();

    // The first rollout only holds Karpenter back, as one does that has halted.
    const first = await createRollout(scene, { nodePool: pool.name }, { all: true, paused: true });
    await rolloutWhere(scene, first, ({ plannedAtMs }) => plannedAtMs);
    await scene.ok('rollout', 'abort', first.name, '--yes', '--wait');
    await scene.editPool(pool, NEW_VERSION);
    await scene.drifted(pool, 'NodePoolDrifted');

    const rollout = await createRollout(scene, { nodePool: pool.name }, { soak: '1h' });
    await rolloutWhere(scene, rollout, ({ underWay }) => underWay[0]?.step === 'Soaking');
    const rounds = () =>
      scene.karpenterCounter('controller_runtime_reconcile_total', /controller="disruption"/);
    const before = await rounds();
    await until(
      'Karpenter has had the time to validate a command',
      async () => (await rounds()) >= before + 3,
    );
    assert.equal((await scene.claims()).filter(({ deletedAtMs }) => !deletedAtMs).length, 3);

    await scene.api.patch(`${NODE_ROLLOUTS.path}/${rollout.name}`, 'merge', { spec: { soak: '0s' } });
    await ended(scene, rollout, 'Complete');
    for (const claim of old) await assertEndedByKarpenter(claim);
    await scene.steady(pool, 2, isNew);
    const wasPending = scene.changes.some(({ status }) =>
      status?.conditions?.some(({ reason }) => reason === 'Unschedulable'),
    );
    assert.deepEqual([wasPending, (await scene.readPool(pool)).spec.disruption.budgets], [false, budgets]);
  });

  it('cannot add a node to a static pool, whose extra claim Karpenter deletes', async () => {
    const pool = await staticPool();
    const read = await readCustom(scene.api, NODE_POOLS, pool.name);
    const manifest = replacementClaimOf(read, read.spec, 'extra', await scene.read(nodeOf(pool.claims[0])), {
      requirements: [],
      requests: {},
    });
    await scene.api.create(NODE_CLAIMS.path, manifest);
    await until(
      'Karpenter is back at two claims',
      async () => (await scene.claims()).filter(({ deletedAtMs }) => !deletedAtMs).length === 2,
    );
  });
});
