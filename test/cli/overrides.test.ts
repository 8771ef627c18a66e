import assert from 'node:assert/strict';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('overriding a plain node', () => {
  const scene = useScene(['run', NO_MINIMUM]);
  const outcomeOf = async (node) => (await scene.workflow(node).result()).outcome;

  /** All that a person could have set on it. */
  async function marksOn(node) {
    const { metadata, spec, status } = await scene.api.get(nodePath(node.name));
    const annotations = Object.keys(metadata.annotations).filter(
      (key) => !key.startsWith('mortise.sh/steering'),
    );
    return {
      labels: metadata.labels,
      annotations,
      spec,
      conditions: status.conditions.map(({ type }) => type),
    };
  }

  it('retires nodes one at a time: drained first, deleted last', async () => {
    const [first, second] = await scene.nodes(2);
    const open = await scene.guardedPod(first, 'app');
    await scene.pod(second, 'other');
    // The command waits only 3 s for a worker's answer, and can be repeated.
    await until('it gives no warning', async () => {
      assert.doesNotMatch(
        await scene.ok('retire', first.name, second.name, '--yes', '--reason', 'new kernel'),
        /No Mortise worker/,
      );
      return true;
    });
    await scene.blockedBy(first, 'BudgetUnsatisfiable');
    await scene.blockedBy(second, 'WaitingForTurn');
    const states = await Promise.all([first, second].map((node) => scene.read(node)));
    assert.deepEqual(
      states.map(({ unschedulable, deletedAtMs }) => [unschedulable, deletedAtMs]),
      [
        [true, undefined],
        [false, undefined],
      ],
    );
    assert.deepEqual(
      (await scene.json(['why', second.name])).items[0].awaited.map(({ name, blockers }) => [
        name,
        blockers[0].kind,
      ]),
      [[first.name, 'BudgetUnsatisfiable']],
    );
    assert.match((await scene.event(first.name, 'Steered')).message, /retire, by admin: new kernel/);

    await open();
    const [one, two] = [await scene.terminated(first), await scene.terminated(second)];
    assert.ok(two.timeline.find(({ phase }) => phase === 'Draining').atMs >= one.timeline.at(-1).atMs);
    assert.equal(one.record.trigger, 'The node was retired: new kernel');
    await scene.keepHistory(scene.workflow(second), 'retired');
  });

  it('cancels a blocked retirement, by command or by kubectl, and takes off only its own marks', async () => {
    const [plain, marked] = await scene.nodes(2);
    await scene.patchNode(marked, {
      metadata: { labels: { 'node.kubernetes.io/exclude-from-external-load-balancers': 'mine' } },
      spec: { unschedulable: true, taints: [{ key: 'mine', effect: 'NoSchedule' }] },
    });
    for (const [node, start, stop] of [
      [
        plain,
        () => scene.annotate(plain, { 'mortise.sh/retire': '' }),
        () => scene.annotate(plain, { 'mortise.sh/retire': null }),
      ],
      [
        marked,
        () =>
          scene.ok('retire', marked.name, '-y').then(() => scene.ok('force', marked.name, '--in=1h', '-y')),
        () => scene.ok('cancel', marked.name),
      ],
    ]) {
      const before = await marksOn(node);
      await scene.guardedPod(node, node.name);
      await start();
      await scene.blockedBy(node, 'BudgetUnsatisfiable');
      const drainConditions = async () =>
        (await scene.api.get(`/api/v1/nodes/${node.name}`)).status.conditions
          .filter(({ type }) => type.startsWith('Drain'))
          .map(({ type, status }) => `${type}=${status}`)
          .sort()
          .join();
      await until(
        'its conditions tell of the drain',
        async () => (await drainConditions()) === 'DrainInProgress=True,Drained=False',
      );
      await stop();
      assert.equal(await outcomeOf(node), 'Cancelled');
      await until('they are gone', async () => (await drainConditions()) === '');
      await until('it is as it was', async () => assert.deepEqual(await marksOn(node), before) ?? true);
      assert.ok(await scene.isUntouched(node.name));
    }
    await scene.keepHistory(scene.workflow(marked), 'cancelled');
  });

  it('cannot cancel a deletion and says so, offers a hold, and that hold outranks a deadline and a cancelled run', async () => {
    const node = await scene.node();
    await scene.guardedPod(node, 'app');
    await scene.delete(node);
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    assert.match(await scene.details(node), RegExp(`only restarts it.*\`mortise hold ${node.name}\``));
    const { code, stderr } = await scene.cli(['cancel', node.name]);
    assert.deepEqual(
      [code, RegExp(`Cannot cancel.*cannot undo a deletion.*mortise hold ${node.name}`).test(stderr)],
      [1, true],
    );

    assert.match(
      await scene.ok('hold', node.name, '--reason', 'taking a dump'),
      /cannot stop EC2, EKS or an autoscaler/,
    );
    assert.match(
      await scene.ok('force', node.name, '--in', '0s', '--yes'),
      /on hold, which outranks a deadline/,
    );
    await scene.blockedBy(node, 'Held');
    await scene.workflow(node).terminate();
    await scene.annotate(node, { 'mortise.sh/hold': 'still taking it' });
    assert.match((await scene.blockedBy(node, 'Held')).message, /taking/);
    assert.ok(await scene.isUntouched('app'));

    assert.match(
      await scene.ok('resume', node.name, '--yes'),
      /The deadline of .*\n\nPods that lose their protection:.*\n.*\n.*app +PDB app/,
    );
    await scene.terminated(node);
  });

  it('forces only after showing who loses protection and asking, and can move the deadline', async () => {
    const node = await scene.node();
    await scene.guardedPod(node, 'guarded');
    await scene.pod(node, 'precious', { annotations: { 'karpenter.sh/do-not-disrupt': 'true' } });
    await scene.pod(node, 'ordinary');
    await scene.ok('hold', node.name);
    await scene.delete(node);

    for (const input of ['', 'no\n']) {
      const { code, stdout } = await scene.cli(['force', node.name, '--in', '1h'], { input });
      assert.match(stdout, /guarded +PDB guarded.*\n.*precious +do-not-disrupt/);
      assert.deepEqual(
        [code, stdout.includes('ordinary'), (await scene.read(node)).deadline],
        [1, false, undefined],
      );
    }
    assert.equal((await scene.cli(['force', node.name, '--in', '1h'], { input: 'y\n' })).code, 0);
    assert.ok(Math.abs((await scene.read(node)).deadline.atMs - Date.now() - 3_600_000) < 60_000);
    await scene.ok('resume', node.name);
    await scene.blockedBy(node, 'DoNotDisrupt');
    await scene.ok('force', node.name, '--yes');
    await scene.terminated(node);
  });

  it('releases a node for good, live or in mid-drain, and lists what is left running', async () => {
    const [live, draining, other] = await scene.nodes(3);
    await scene.guardedPod(draining, 'app');
    await scene.delete(draining);
    await scene.blockedBy(draining, 'BudgetUnsatisfiable');
    const { code, stdout } = await scene.cli(['release', live.name, draining.name, '--yes'], {
      TEMPORAL_ADDRESS: undefined,
    });
    assert.equal(code, 0);
    assert.match(
      stdout,
      RegExp(`${live.instanceId} +running\n.*${draining.instanceId} +running, with no Node`),
    );
    assert.equal(await outcomeOf(draining), 'Released');

    await scene.delete(other);
    await scene.terminated(other);
    assert.deepEqual(
      [(await scene.read(live)).finalizers, await scene.stateOf(live), await scene.stateOf(draining)],
      [[], 'running', 'running'],
    );
  });

  it('refuses what it cannot do, and changes nothing', async () => {
    const [managed, [stranger]] = [await scene.node(), await scene.unclaimedNodes(1, { labels: {} })];
    for (const [args, code, message] of [
      [['retire', managed.name, stranger.name, '-y'], 1, /does not manage.*kubectl label node/],
      [['retire', managed.name, `${managed.name}x`, '-y'], 1, /Did you mean/],
      [['cancel', managed.name], 1, /is not being retired/],
      [['force', managed.name, '--in', '5'], 2, /Write a duration/],
      [['release', '-y'], 2, /Name the nodes or pass -l or --all/],
    ]) {
      const result = await scene.cli(args);
      assert.deepEqual([result.code, message.test(result.stderr)], [code, true], result.stderr);
    }
    assert.deepEqual((await scene.read(managed)).overrides, []);
  });
});

slowDescribe('overriding while no worker is alive', () => {
  const scene = useScene();

  it('warns, and takes effect when one starts, under deploy/rbac.yaml', async () => {
    const [node] = await scene.unclaimedNodes(1);
    assert.match(await scene.ok('retire', node.name, '--yes'), /Warning: No Mortise worker has answered/);
    const limited = await scene.grantRbacFile();
    await scene.startMortise(['run', NO_MINIMUM], limited);
    await scene.terminated(node);
    assert.doesNotMatch(scene.mortise.output(), /Cannot publish/);
  });
});
