import assert from 'node:assert/strict';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { OWN_QUIETLY, useClaimScene } from '../support/claim-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const UNREGISTERED = { key: 'karpenter.sh/unregistered', effect: 'NoExecute' };
const DEDICATED = { key: 'dedicated', value: 'batch', effect: 'NoSchedule' };
const WARMING = { key: 'example.com/warming', effect: 'NoSchedule' };

slowDescribe("a claim's Node", () => {
  const scene = useClaimScene(['run', ...OWN_QUIETLY]);
  beforeEach(() => (scene.sandbox.kubelet.bootOutcome = () => 'absent'));

  const launched = async (spec = {}, metadata = {}) =>
    scene.launched(await scene.claim(await scene.readyClass(), spec, metadata));
  const setTaints = (node, taints) => scene.patchNode(node, { spec: { taints } });
  const setStatus = (node, status) =>
    scene.api.patch(`${nodePath(node.name)}/status`, 'strategic', { status });

  it('is registered in one write, and initialized only once nothing is missing', async () => {
    const claim = await launched(
      {
        taints: [DEDICATED],
        startupTaints: [WARMING],
        requirements: [{ key: 'team', operator: 'In', values: ['a'] }],
        resources: { requests: { 'nvidia.com/gpu': 1 } },
      },
      { labels: { tier: 'gold' }, annotations: { 'example.com/note': 'hello' } },
    );
    await scene.claimCondition(claim, 'Registered', 'NodeNotFound');
    const node = await scene.join(claim, {
      taints: [UNREGISTERED, { ...DEDICATED, value: 'own' }],
      ready: false,
    });
    await scene.claimCondition(claim, 'Initialized', 'NodeNotReady');

    const { metadata, spec } = await scene.api.get(nodePath(node.name));
    assert.deepEqual(spec.taints, [{ ...DEDICATED, value: 'own' }, WARMING]);
    assert.deepEqual(metadata.finalizers, ['karpenter.sh/termination']);
    assert.deepEqual(metadata.ownerReferences, [
      {
        apiVersion: 'karpenter.sh/v1',
        kind: 'NodeClaim',
        name: claim.name,
        uid: claim.uid,
        blockOwnerDeletion: true,
      },
    ]);
    assert.deepEqual(
      [
        'tier',
        'team',
        'karpenter.sh/registered',
        'karpenter.sh/initialized',
        'karpenter.k8s.aws/instance-gpu-name',
      ].map((key) => metadata.labels[key]),
      ['gold', 'a', 'true', undefined, 'a10g'],
    );
    assert.deepEqual(
      [metadata.annotations['example.com/note'], metadata.annotations['mortise.sh/launch']],
      ['hello', undefined],
    );

    await setStatus(node, { conditions: [{ type: 'Ready', status: 'True' }] });
    await scene.claimCondition(claim, 'Initialized', 'StartupTaintsExist');
    await setTaints(node, [{ key: 'readiness.k8s.io/network', effect: 'NoSchedule' }]);
    await scene.claimCondition(claim, 'Initialized', 'KnownEphemeralTaintsExist');
    await setTaints(node, []);
    await scene.claimCondition(claim, 'Initialized', 'ResourceNotRegistered');
    await setStatus(node, { allocatable: { 'nvidia.com/gpu': '1' } });
    await scene.running(claim);
    const { labels, taints } = await scene.read(node);
    assert.deepEqual([labels['karpenter.sh/initialized'], taints], ['true', []]);
  });

  it('gets no taints where it opts out with exactly "true", and only a warning without the unregistered taint', async () => {
    for (const [value, expected] of [
      ['true', []],
      ['True', [DEDICATED]],
    ]) {
      const claim = await launched({ taints: [DEDICATED] });
      const node = await scene.join(claim, { labels: { 'karpenter.sh/do-not-sync-taints': value } });
      await scene.running(claim);
      assert.deepEqual((await scene.read(node)).taints, expected);
      await scene.event(claim.name, 'UnregisteredTaintMissing');
    }
  });

  it("goes at expireAfter only if its claim has no pool, and never with 'Never'", async () => {
    scene.sandbox.kubelet.bootOutcome = () => 'ready';
    const nodeClass = await scene.readyClass();
    const pooled = await scene.claim(
      nodeClass,
      { expireAfter: '1s' },
      { labels: { 'karpenter.sh/nodepool': 'elsewhere' } },
    );
    const eternal = await scene.claim(nodeClass, { expireAfter: 'Never' });
    const ancient = await scene.claim(nodeClass, { expireAfter: '2000000h' });
    for (const claim of [pooled, eternal, ancient]) await scene.running(claim);
    const mortal = await scene.launched(await scene.claim(nodeClass, { expireAfter: '6s' }));
    const deletedAt = await until(
      'it expires',
      async () => (await scene.readClaim(mortal)).metadata.deletionTimestamp,
    );
    assert.ok(Date.parse(deletedAt) >= Date.parse(mortal.creationTimestamp) + 6000);
    await scene.ended(mortal);
    await scene.event(mortal.name, 'Expired');
    for (const claim of [pooled, eternal, ancient]) {
      assert.equal((await scene.running(claim)).deletionTimestamp, undefined);
      await until(
        'it rests',
        async () => (await scene.claimWorkflow(claim).query('status')).phase === 'Running',
      );
    }
    await scene.keepHistory(scene.claimWorkflow(mortal), 'claim-expired');
  });
});

slowDescribe("a claim's Node, under short timeouts,", () => {
  const scene = useClaimScene();

  it('has a time to join and a time to become ready, and a claim that did both is spared', async () => {
    // The timeouts become short only at the restart, so that nothing before it has to beat them.
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    const nodeClass = await scene.readyClass();
    const [fine, absent, unready, doubled] = await Promise.all(
      [1, 2, 3, 4].map(async () => scene.launched(await scene.claim(nodeClass))),
    );
    // Only what Mortise itself deletes is of interest here.
    scene.sandbox.cloudController.isRunning = false;
    await scene.join(fine);
    const unreadyNode = await scene.join(unready, { ready: false });
    await scene.running(fine);
    await scene.claimCondition(unready, 'Initialized', 'NodeNotReady');
    // Both are there before the claim can be told of either.
    const hidden = await Promise.all(
      ['a', 'b'].map((name) => scene.join({ providerID: undefined }, { name })),
    );
    await scene.mortise.kill();
    for (const node of hidden) await scene.patchNode(node, { spec: { providerID: doubled.providerID } });
    await scene.startMortise([
      'run',
      ...OWN_QUIETLY,
      '--registration-timeout=12s',
      '--initialization-timeout=12s',
    ]);
    for (const claim of [fine, absent, unready, doubled])
      await scene
        .claimWorkflow(claim)
        .signal('lookAgain')
        .catch(() => 'it has already given up');

    for (const [claim, reason] of [
      [absent, /No Node with the providerID/],
      [unready, /is not Ready/],
      [doubled, /Several Nodes/],
    ]) {
      await scene.ended(claim);
      const { cause, timeline } = await scene.claimWorkflow(claim).result();
      assert.match(cause, reason);
      assert.ok(
        timeline.at(-1).atMs >= Date.parse(claim.Launched.lastTransitionTime) + 12_000,
        'not before it is due',
      );
    }
    assert.equal(await scene.read(unreadyNode), undefined);
    assert.equal(
      (await scene.read(hidden[0])).deletedAtMs,
      undefined,
      'an unregistered claim deletes no Node',
    );
    assert.equal((await scene.running(fine)).deletionTimestamp, undefined);
    await scene.keepHistory(scene.claimWorkflow(absent), 'claim-never-joined');
  });
});
