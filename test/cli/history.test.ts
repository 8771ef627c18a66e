import assert from 'node:assert/strict';
import { OWN_QUIETLY, useClaimScene } from '../support/claim-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('history @e2e', () => {
  const scene = useClaimScene();

  it('tells four ends apart, by node name and by instance id, with no worker, lists the latest, and says what it does not know', async () => {
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    const [deleted, reclaimed, terminated] = await scene.nodes(3);
    const claim = await scene.running(await scene.claim(await scene.readyClass()));
    const nodes = [deleted, claim.node, reclaimed, terminated];
    for (const [index, node] of nodes.entries()) await scene.pod(node, `app-${index}`);
    await scene.guardedPod(deleted, 'guarded');

    scene.aws.instances.reclaim(reclaimed.instanceId);
    await scene.terminateExternally(reclaimed.instanceId, terminated.instanceId);
    // For the last two, as the cloud controller does once their instances have gone.
    await Promise.all([scene.delete(deleted, reclaimed, terminated), scene.deleteClaim(claim)]);
    await scene.blockedBy(deleted, 'BudgetUnsatisfiable');
    assert.equal((await scene.json(['history', deleted.name])).items[0].outcome, 'InProgress');
    await scene.ok('force', deleted.name, '--yes', '--reason', 'incident 7');
    for (const node of nodes) await scene.terminated(node);
    await scene.claimWorkflow(claim).result();
    await scene.mortise.kill();

    const storyOf = (name) =>
      until(`${name} is on record`, async () =>
        (await scene.json(['history', name])).items.find(
          ({ kind, outcome }) => kind === 'Node' && outcome === 'Terminated',
        ),
      );
    const stories = [];
    for (const { name, instanceId } of nodes) {
      stories.push(await storyOf(name));
      assert.deepEqual(await storyOf(instanceId), stories.at(-1));
    }
    const triggers = [
      /^The Node was deleted\. By whom is unknown/,
      RegExp(`^NodeClaim ${claim.name} was deleted\\. By whom is unknown`),
      /^EC2 reclaimed the spot instance/,
      /^The instance was terminated in EC2 \(Client.UserInitiatedShutdown\)/,
    ];
    triggers.forEach((trigger, index) => assert.match(stories[index].trigger, trigger));
    const pod = (name) => `${scene.namespace}/${name}`;
    assert.deepEqual(
      stories.map(({ pods }) => [pods.evicted, pods.deleted, pods.unknown]),
      [
        [[pod('app-0')], [pod('guarded')], []],
        [[pod('app-1')], [], []],
        [[], [], [pod('app-2')]],
        [[], [], [pod('app-3')]],
      ],
    );

    await until('it is listed when no name is given', async () =>
      RegExp(`^NODE (.*\n)+${deleted.name} +${deleted.instanceId} +Terminated`).test(
        await scene.ok('history'),
      ),
    );

    const text = await scene.ok('history', deleted.name);
    assert.match(
      text,
      /Cordoning.*Draining +[\d.]+s +blocked by BudgetUnsatisfiable.*AwaitingTermination.*Releasing.*Overrides:\n.*deadline set to .*, by admin: incident 7/s,
    );
    assert.deepEqual(
      (await scene.json(['history', claim.name])).items.map(({ kind, instanceId }) => [kind, instanceId]),
      [
        ['NodeClaim', claim.instanceId],
        ['Node', claim.instanceId],
      ],
    );
    assert.equal(
      (await scene.json(['history', deleted.name], { CLUSTER_NAME: undefined, KUBECONFIG: '/nowhere' })).items
        .length,
      1,
    );
    assert.match(
      (await scene.cli(['history', `${deleted.name}1`])).stderr,
      RegExp(`Did you mean ${deleted.name}\\?`),
    );
  });

  it('finds the embedded Temporal by itself, which keeps 30 days, and says so when it has gone', async () => {
    const alone = { TEMPORAL_ADDRESS: undefined, MORTISE_TEMPORAL_UI_URL: undefined };
    await scene.startMortise(
      [
        'run',
        '--min-drain-time=0s',
        `--data-dir=${scene.sandbox.folder}/embedded`,
        '--temporal-port=0',
        '--temporal-ui-port=0',
      ],
      alone,
    );
    const node = await scene.node();
    await scene.delete(node);
    await until(
      'it is on record',
      async () => (await scene.json(['history', node.instanceId], alone)).items[0].outcome === 'Terminated',
    );
    const { ui } = scene.mortise.logged('Started the embedded Temporal');
    assert.equal(
      (await (await fetch(`${ui}/api/v1/namespaces/default`)).json()).config.workflowExecutionRetentionTtl,
      '2592000s',
    );

    await scene.mortise.stop(120_000);
    const { code, stderr } = await scene.cli(['history', node.name], alone);
    assert.deepEqual(
      [code, /^mortise: Cannot reach Temporal at 127.* port-forward /.test(stderr)],
      [1, true],
    );
  });
});
