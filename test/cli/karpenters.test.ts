import assert from 'node:assert/strict';
import { workloadManifest } from '../../sandbox/manifests.js';
import { PODS } from '../../src/clients/kubernetes/pods.js';
import { OWN_QUIETLY, tagsOf } from '../support/claim-scene.js';
import { OUR_CRDS } from '../support/class-scene.js';
import { namesOf, nodeOf, usePoolScene } from '../support/pool-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const DEADLINE = 'karpenter.sh/nodeclaim-termination-timestamp';

slowDescribe("overriding Karpenter's nodes", () => {
  const scene = usePoolScene();

  it("retires one up to its claim's deletion, sparing DaemonSet pods, and forces it through Karpenter's annotation", async () => {
    await scene.pretendKarpenter();
    await scene.startMortise(['run', NO_MINIMUM]);
    const { node, ...claim } = await scene.madeByKarpenter(await scene.addClass(), 'theirs');
    await scene.sandbox.create(workloadManifest('DaemonSet', 'logs', { namespace: scene.namespace }));
    const open = await scene.guardedPod(node, 'app');
    for (const [args, message] of [
      [['hold'], /knows no hold.*do-not-disrupt/],
      [['release', '-y'], /is Karpenter's, and Mortise has nothing on it/],
    ])
      assert.match((await scene.cli([...args, node.name])).stderr, message);

    await scene.ok('retire', node.name, '--yes');
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    assert.equal((await scene.readClaim(claim)).metadata.deletionTimestamp, undefined);
    await open();
    assert.equal((await scene.workflow(node).result()).outcome, 'HandedOver');
    await scene.keepHistory(scene.workflow(node), 'handed-over');

    const pods = (await scene.api.list(PODS.path, PODS.parse)).items.filter(
      ({ nodeName }) => nodeName === node.name,
    );
    assert.deepEqual(
      pods.map(({ isDaemon, deletion }) => [isDaemon, deletion]),
      [[true, undefined]],
    );
    assert.deepEqual(
      [(await scene.read(node)).finalizers, scene.terminateCalls(node)],
      [['karpenter.sh/termination'], []],
    );
    assert.match(await scene.ok('status'), /node\/theirs +Karpenter +Draining/);
    assert.match((await scene.cli(['cancel', node.name])).stderr, /cannot undo a deletion\.\n$/);

    assert.match(await scene.ok('release', '--all', '--yes'), /Karpenter is terminating these.*theirs/s);
    assert.ok((await scene.read(node)).unschedulable);

    assert.doesNotMatch(await scene.ok('force', node.name, '--in=10m', '--yes'), /Warning/);
    const { deletionTimestamp, annotations } = (await scene.readClaim(claim)).metadata;
    assert.deepEqual(
      [
        Boolean(deletionTimestamp),
        /^\d{4}-.*:\d\dZ$/.test(annotations[DEADLINE]),
        (await scene.read(node)).deadline,
      ],
      [true, true, undefined],
    );
  });

  it('shows a deadline that was forced earlier before it retires one, and takes it back with a release', async () => {
    await scene.pretendKarpenter();
    const { node, ...claim } = await scene.madeByKarpenter(await scene.addClass(), 'forced');
    await scene.ok('force', node.name, '--in=0s', '--yes');
    assert.match(
      await scene.ok('retire', node.name, '--yes'),
      /have a deadline, which overrides PDBs.*\n +forced +20/,
    );
    await scene.ok('release', node.name, '--yes');
    assert.equal((await scene.readClaim(claim)).metadata.annotations?.[DEADLINE], undefined);
  });

  it('with Mortise gone, releases a Node whose claim was deleted and one that has none, once it is told the mode', async () => {
    const nodeClass = await scene.addClass();
    const { node, ...claim } = await scene.madeByKarpenter(nodeClass, 'doomed');
    const { node: orphan, ...lost } = await scene.madeByKarpenter(nodeClass, 'orphan');
    await scene.patchNode(orphan, { metadata: { ownerReferences: null } });
    await scene.patchClaim(lost, { metadata: { finalizers: null } });
    await scene.sandbox.shell(`kubectl delete nodeclaim ${claim.name} ${lost.name} --wait=false`);
    assert.match((await scene.cli(['cancel', node.name])).stderr, /the deletion of doomed has begun/);

    const { code, stderr } = await scene.cli(['release', '--all', '--yes', '--karpenter-api=observe']);
    assert.deepEqual([code, /were not released.*--karpenter-api=own/.test(stderr)], [1, true]);
    await scene.ok('release', '--all', '--yes', '--karpenter-api=own');
    assert.deepEqual(await scene.claims(), []);
    for (const kept of [node, orphan]) {
      const { finalizers, claimRef, deletedAtMs } = await scene.read(kept);
      assert.deepEqual([finalizers, claimRef, deletedAtMs], [[], undefined, undefined]);
    }
    const tagged = (await scene.instances()).filter((instance) => tagsOf(instance)['mortise.sh/released']);
    assert.deepEqual(
      tagged.map(({ InstanceId }) => InstanceId).sort(),
      [node.instanceId, orphan.instanceId].sort(),
    );
  });

  it('in own mode holds, forces and retires them, and releases all so that removing the CRDs deletes no node', async () => {
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 2 });
    const retired = nodeOf(pool.claims[0]);
    await scene.guardedPod(retired, 'app');
    await scene.ok('hold', pool.claims[0].name);
    await scene.ok('retire', retired.name, '--yes');
    await scene.explained(retired.name, 'Held');
    await scene.ok('force', retired.name, '--in=0s', '--yes');
    await scene.ok('resume', retired.name, '--yes');
    const claims = await scene.steady(pool, 2, ({ uid }) => uid !== pool.claims[0].uid);

    const plain = await scene.node();
    assert.match(
      await scene.ok('release', '--all', '--yes'),
      /releases 3 Nodes, 2 NodeClaims, 1 NodePool, 1 EC2NodeClass/,
    );
    await until('no workflow is left on them', async () => {
      const runs = await Promise.all(
        [scene.poolWorkflow(pool), ...claims.map((claim) => scene.claimWorkflow(claim))].map((handle) =>
          handle.describe(),
        ),
      );
      return runs.every(({ status }) => status.name === 'COMPLETED');
    });
    assert.deepEqual(namesOf(await scene.claims()), namesOf(claims));

    await scene.useCrds(undefined);
    await scene.useCrds(OUR_CRDS);
    for (const node of [plain, ...claims.map(nodeOf)]) {
      const { finalizers, claimRef, deletedAtMs } = await scene.read(node);
      assert.deepEqual(
        [finalizers, claimRef, deletedAtMs, await scene.stateOf(node)],
        [[], undefined, undefined, 'running'],
      );
    }
    assert.deepEqual(
      (await scene.instances()).map((instance) => tagsOf(instance)['mortise.sh/released']),
      ['true', 'true'],
    );
  });
});
