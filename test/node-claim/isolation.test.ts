import assert from 'node:assert/strict';
import { NODE_CLAIMS } from '../../src/clients/kubernetes/karpenter.js';
import { OWN_QUIETLY, useClaimScene } from '../support/claim-scene.js';
import { budgets, FROZEN, namesOf, usePoolScene } from '../support/pool-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('one fault in own mode', () => {
  const scene = usePoolScene();
  const start = (variables = {}) => scene.startMortise(['run', ...OWN_QUIETLY], variables);

  it('skips and names a claim that cannot be read, goes on with the others, and never takes it for absent', async () => {
    await start();
    const nodeClass = await scene.readyClass();
    const pool = await scene.steadyPool(nodeClass, { replicas: 1 });
    const [odd] = pool.claims;
    const setCapacity = (memory) =>
      scene.api.patch(`${NODE_CLAIMS.path}/${odd.name}/status`, 'merge', {
        status: { capacity: { memory } },
      });
    await setCapacity(2 ** 62);

    await scene.running(await scene.claim(nodeClass));
    const { items, missing } = await scene.json(['status']);
    assert.match(missing.join(), RegExp(`cannot read nodeclaim/${odd.name} \\(status.capacity.memory`));
    assert.equal(items.find(({ name }) => name === odd.name).blockers[0].kind, 'ObjectUnreadable');
    await scene.lookedAt(pool);
    assert.deepEqual(namesOf(await scene.claimsOf(pool)), [odd.name]);

    await setCapacity('8Gi');
    await scene.deleteClaim(odd);
    await scene.ended(odd);
  });

  const cause = { reason: 'Unhealthy', message: 'It is not Ready.' };
  const replacedByRepair = {
    'mortise.sh/rollout': JSON.stringify({
      name: 'repair',
      uid: 'repair',
      kind: 'Repair',
      role: 'old',
      cause,
    }),
    'mortise.sh/retire': 'replaced',
  };
  for (const [how, remove] of Object.entries({
    deleted: (node) => scene.delete(node),
    replaced: (node) => scene.annotate(node, replacedByRepair),
  }))
    it(`keeps a claim and its instance when only the stale one of its two Nodes is ${how}`, async () => {
      await start();
      const claim = await scene.running(await scene.claim(await scene.readyClass()));
      const stale = claim.node;
      await scene.sandbox.kubelet.die(stale.name);
      const live = await scene.registerAgain(stale, { labels: {} });
      await until('the claim guards its new Node', async () => (await scene.read(live)).finalizers.length);

      await remove(stale);
      await scene.assertGoneAlone(stale);
      assert.equal((await scene.readClaim(claim)).metadata.deletionTimestamp, undefined);
    });

  it('has why of a pool name the action that its launches are denied', async () => {
    await start();
    const nodeClass = await scene.readyClass();
    scene.aws.faults.inject({ action: 'ec2:CreateFleet', effect: 'deny' });
    const pool = await scene.addPool(nodeClass, { replicas: 3 });

    assert.match(
      (await scene.explained(`nodepool/${pool.name}`, 'LaunchFailed')).message,
      /denied ec2:CreateFleet/,
    );
  });

  it("quotes a webhook that refuses a claim's writes with 409, and does not spin", async () => {
    await start();
    const nodeClass = await scene.readyClass();
    const webhook = await scene.webhook(({ kind }) =>
      kind.kind === 'NodeClaim' ? { code: 409, message: 'change freeze' } : undefined,
    );
    const claim = await scene.claim(nodeClass);

    const { message } = await until(
      'it is blocked',
      async () => (await scene.claimWorkflow(claim).query('status')).blockers.first[0],
    );
    assert.match(message, /change freeze/);
    assert.ok(webhook.requests.length < 20);
    webhook.review = () => undefined;
    await scene.running(claim);
  });

  it("does not take a proxy's 404 for a pool that has no claims", async () => {
    const proxy = await scene.apiProxy();
    await start({ KUBECONFIG: proxy.kubeconfig });
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1 });
    proxy.answer(({ query }) => query.has('labelSelector') && { status: 404, body: '<h1>No route</h1>' });

    await scene.editPool(pool, FROZEN);
    assert.match((await scene.poolBlocker(pool, 'KubernetesUnavailable')).message, /HTTP 404/);
    assert.deepEqual(namesOf(await scene.claimsOf(pool)), namesOf(pool.claims));
  });

  it('does not hand a retirement over to a Karpenter that a failed watch merely cannot rule out', async () => {
    const proxy = await scene.apiProxy();
    await start({ KUBECONFIG: proxy.kubeconfig });
    const claim = await scene.running(await scene.claim(await scene.readyClass()));
    const node = claim.node;
    const finishShutdown = scene.aws.instances.holdShutdown(node.instanceId);
    await scene.annotate(node, { 'mortise.sh/retire': '' });
    await scene.reaches(node, 'AwaitingTermination');

    const lift = proxy.answer(({ path }) => path.endsWith('/leases') && { status: 500, body: '' });
    proxy.dropWatches();
    await scene.blockedBy(node, 'StandingBy');
    lift();
    finishShutdown();
    await scene.terminated(node);
  });

  it('does not stand by for a Deployment that is only named karpenter, or that is declared not to be one', async () => {
    await start();
    await scene.pretendKarpenter('nginx');
    const nodeClass = await scene.readyClass();

    const kubectl = `kubectl -n ${scene.namespace}`;
    await scene.sandbox.shell(
      `${kubectl} set image deployment/karpenter main=example.com/karpenter-dashboard`,
    );
    await until('it stands by, and says how to override that', async () =>
      /not-karpenter=true/.test(await scene.readiness()),
    );
    await scene.sandbox.shell(`${kubectl} annotate deployment karpenter mortise.sh/not-karpenter=true`);
    await scene.running(await scene.claim(nodeClass));
  });

  it('holds every node of a pool that is replacing them, for hold --all', async () => {
    await start();
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 2, ...FROZEN });
    await scene.editPool(pool, { template: { metadata: { labels: { version: '2' } } } });
    await scene.drifted(pool, 'NodePoolDrifted');

    assert.match(await scene.ok('hold', '--all'), /Holding 2 nodes/);
    await scene.editPool(pool, budgets({ nodes: '100%' }));
    await scene.poolBlocker(pool, 'NodeProtected');
  });
});

slowDescribe('a retirement beside a running Karpenter', () => {
  const scene = useClaimScene(['run', '--min-drain-time=2s']);

  it("does without Karpenter's taint, which Karpenter would keep taking off", async () => {
    await scene.pretendKarpenter();
    const { node } = await scene.madeByKarpenter(await scene.addClass(), 'theirs');
    await scene.record();
    await scene.annotate(node, { 'mortise.sh/retire': '' });

    assert.equal((await until('it has ended', () => scene.workflow(node).result())).outcome, 'HandedOver');
    const taints = scene.changes.flatMap(({ spec }) => spec.taints ?? []);
    assert.deepEqual(
      [(await scene.read(node)).unschedulable, taints.filter(({ key }) => key === 'karpenter.sh/disrupted')],
      [true, []],
    );
  });
});
