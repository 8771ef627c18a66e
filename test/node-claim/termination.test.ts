import assert from 'node:assert/strict';
import { nodeManifest } from '../../sandbox/manifests.js';
import { OWN_QUIETLY, tagsOf, useClaimScene } from '../support/claim-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const DEADLINE = 'karpenter.sh/nodeclaim-termination-timestamp';

describe("a claim's end", () => {
  const scene = useClaimScene(['run', ...OWN_QUIETLY, '--termination-grace-period=1s']);
  const running = async (spec = {}, metadata = {}) =>
    scene.running(await scene.claim(await scene.readyClass(), spec, metadata));

  for (const deleted of ['claim', 'Node']) {
    it(`follows from deleting the ${deleted}: drained by terminateNode, and released after the instance`, async () => {
      const claim = await running();
      const { node } = claim;
      const open = await scene.guardedPod(node, 'app');
      const finishShutdown = scene.aws.instances.holdShutdown(node.instanceId);
      await (deleted === 'claim' ? scene.deleteClaim(claim) : scene.delete(node));

      await scene.blockedBy(node, 'BudgetUnsatisfiable');
      const draining = await scene.claimWhere(claim, ({ Drained }) => /PDB/.test(Drained.message));
      assert.deepEqual(
        [
          draining.Ready.status,
          draining.Ready.observedGeneration,
          draining.Launched.observedGeneration,
          draining.annotations[DEADLINE],
        ],
        ['True', draining.generation, draining.generation, undefined],
      );
      assert.equal(await scene.stateOf(node), 'running');

      await open();
      const going = await scene.claimWhere(
        claim,
        ({ InstanceTerminating }) => InstanceTerminating.status === 'True',
      );
      assert.deepEqual(
        [going.Drained.status, going.VolumesDetached.status, going.finalizers],
        ['True', 'True', ['karpenter.sh/termination']],
      );
      finishShutdown();
      await scene.terminated(node);
      await scene.ended(claim);
      assert.equal(scene.terminateCalls(node).length, 1);
      assert.match((await scene.claimWorkflow(claim).result()).message, /so are its Node and its instance/);
      await scene.keepHistory(scene.claimWorkflow(claim), `claim-${deleted.toLowerCase()}-deleted`);
    });
  }

  it('takes terminationGracePeriod as the deadline', async () => {
    const claim = await running({ terminationGracePeriod: '4s' });
    await scene.guardedPod(claim.node, 'app', { terminationGracePeriodSeconds: 1 });
    const { metadata } = await scene.deleteClaim(claim);
    const { annotations } = await scene.claimWhere(claim, (found) => found.annotations[DEADLINE]);
    assert.equal(Date.parse(annotations[DEADLINE]), Date.parse(metadata.deletionTimestamp) + 4000);
    await scene.ended(claim);
    await scene.event('app', 'Disrupted');
  });

  it('never overwrites a deadline, names a malformed one, and follows one that moves', async () => {
    const claim = await running({ terminationGracePeriod: '1s' }, { annotations: { [DEADLINE]: 'soon' } });
    await scene.guardedPod(claim.node, 'app');
    await scene.deleteClaim(claim);
    const { subject, fix } = await scene.blockedBy(claim.node, 'MalformedAnnotation');
    assert.equal(subject, `nodeclaim/${claim.name}`);
    await scene.paste({ fix });
    await scene.blockedBy(claim.node, 'BudgetUnsatisfiable');
    await scene.patchClaim(claim, { metadata: { annotations: { [DEADLINE]: new Date().toISOString() } } });
    await scene.ended(claim);
  });

  it("terminates the instance though the Node's finalizer is stripped mid-drain, through a denial", async () => {
    const claim = await running();
    await scene.guardedPod(claim.node, 'app');
    await scene.deleteClaim(claim);
    await scene.blockedBy(claim.node, 'BudgetUnsatisfiable');
    const allow = scene.aws.faults.inject({ action: 'ec2:TerminateInstances', effect: 'deny' });
    await scene.patchNode(claim.node, { metadata: { finalizers: null } });
    assert.match((await scene.event(claim.name, 'AwsDenied')).message, /ec2:TerminateInstances/);
    assert.ok(await scene.readClaim(claim));
    allow();
    await scene.ended(claim);
  });

  it("is not said to have ended the instance when the claim's finalizer is stripped first", async () => {
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    const claim = await scene.launched(await scene.claim(await scene.readyClass()));
    scene.aws.faults.inject({ action: 'ec2:TerminateInstances', effect: 'deny' });
    await scene.deleteClaim(claim);
    await scene.event(claim.name, 'AwsDenied');
    await scene.patchClaim(claim, { metadata: { finalizers: null } });
    assert.match((await scene.claimWorkflow(claim).result()).message, /instance may still run/);
  });

  it('keeps its finalizer while EC2 cannot find the instance of a claim that never registered', async () => {
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    const claim = await scene.launched(await scene.claim(await scene.readyClass()));
    const bystander = await scene.join({ providerID: undefined }, { name: 'without-id' });
    const show = scene.aws.instances.misreport(claim.instanceId, 'not-found');
    await scene.deleteClaim(claim);
    await scene.claimWhere(claim, ({ annotations }) => annotations['mortise.sh/instance-missing-since']);
    show();
    await scene.ended(claim);
    assert.equal((await scene.read(bystander)).deletedAtMs, undefined);
  });

  it('does not come for a Node that is marked released by hand', async () => {
    const claim = await running();
    await scene.annotate(claim.node, { 'mortise.sh/released': 'true' });
    await scene.delete(claim.node);
    assert.equal((await scene.claimWorkflow(claim).result()).outcome, 'Released');
    await scene.deleteClaim(claim);
    const [{ State, Tags }] = await scene.instancesOf(claim);
    assert.deepEqual(
      [
        await scene.read(claim.node),
        await scene.readClaim(claim),
        State.Name,
        tagsOf({ Tags })['mortise.sh/released'],
      ],
      [undefined, undefined, 'running', 'true'],
    );
  });

  it('takes all its Nodes with it, and a Node goes with no claim at all', async () => {
    const claim = await running();
    const twin = await scene.join(claim, { name: 'twin' });
    const stray = await scene.instanceLike({ name: 'gone' });
    const manifest = nodeManifest('stray', stray.providerID, { 'karpenter.k8s.aws/ec2nodeclass': 'gone' });
    await scene.sandbox.create({
      ...manifest,
      metadata: { ...manifest.metadata, finalizers: ['karpenter.sh/termination'] },
    });
    const strayNode = { ...(await scene.read({ name: 'stray' })), ...stray };

    await Promise.all([scene.deleteClaim(claim), scene.delete(strayNode)]);
    await scene.ended(claim);
    assert.deepEqual([await scene.read(twin), await scene.read(claim.node)], [undefined, undefined]);
    await scene.terminated(strayNode);
  });
});

slowDescribe("Karpenter's claims and Nodes", () => {
  const scene = useClaimScene();

  it('are left alone while observing or standing by, then taken over in place under deploy/rbac.yaml', async () => {
    const nodeClass = await scene.addClass();
    const [kept, unready, doomed] = await Promise.all([
      scene.madeByKarpenter(nodeClass, 'kept', true),
      scene.madeByKarpenter(nodeClass, 'unready', false),
      scene.madeByKarpenter(nodeClass, 'doomed', true),
    ]);
    await scene.delete(doomed.node);
    const versions = async () => [
      (await scene.read(doomed.node)).resourceVersion,
      ...(await scene.claims()).map((claim) => claim.resourceVersion),
    ];
    const before = await versions();
    const stopKarpenter = await scene.pretendKarpenter();
    const limited = await scene.grantRbacFile();

    for (const args of [['--min-drain-time=0s'], OWN_QUIETLY]) {
      await scene.sandbox.killMortises();
      await scene.startMortise(['run', '--max-draining=1', ...args], limited);
      const plain = await scene.node();
      await scene.delete(plain);
      await scene.terminated(plain);
      assert.deepEqual(await versions(), before);
    }

    await stopKarpenter();
    await scene.terminated(doomed.node);
    await scene.ended(doomed);
    await scene.claimCondition(unready, 'Initialized', 'StartupTaintsExist');
    await until(
      'the other rests',
      async () => (await scene.claimWorkflow(kept).query('status')).phase === 'Running',
    );
    assert.deepEqual(
      (await scene.claims()).map(({ name, deletedAtMs }) => [name, deletedAtMs]),
      [
        ['kept', undefined],
        ['unready', undefined],
      ],
    );
    assert.deepEqual(scene.awsCalls('ec2:CreateFleet'), []);

    const fresh = await scene.running(await scene.claim(nodeClass));
    await scene.deleteClaim(fresh);
    await scene.ended(fresh);
  });
});
