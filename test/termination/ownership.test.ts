import assert from 'node:assert/strict';
import { nodeManifest } from '../../sandbox/manifests.js';
import { FINALIZER } from '../../src/domain/names/names.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const OPTED_IN = { 'mortise.sh/managed': 'true' };
const OPT_OUT = { metadata: { labels: { 'mortise.sh/managed': null } } };

describe('claiming nodes', () => {
  const scene = useScene(['run', NO_MINIMUM, '--resync-interval=1h']);

  it("never writes to a Node that did not opt in, or that is Karpenter's or the control plane's", async () => {
    const labelSets = [
      {},
      { ...OPTED_IN, 'karpenter.sh/nodepool': 'default' },
      { ...OPTED_IN, 'node-role.kubernetes.io/control-plane': '' },
    ];
    const others = (await Promise.all(labelSets.map((labels) => scene.unclaimedNodes(1, { labels })))).flat();
    const before = await Promise.all(others.map((node) => scene.read(node)));
    const witness = await scene.node();
    await scene.delete(witness);
    await scene.terminated(witness);

    assert.deepEqual(await Promise.all(others.map((node) => scene.read(node))), before);
    assert.deepEqual(
      before.flatMap(({ finalizers }) => finalizers),
      [],
    );
  });

  it('says why it does not claim a Node without an EC2 providerID, and claims it once it has one', async () => {
    const node = { name: `${scene.namespace}-bare` };
    await scene.sandbox.create(nodeManifest(node.name, undefined, OPTED_IN));
    assert.match((await scene.event(node.name, 'NotClaimed')).message, /no providerID/);
    assert.deepEqual((await scene.read(node)).finalizers, []);

    await scene.patchNode(node, { spec: { providerID: 'aws:///us-west-2a/i-0123456789abcdef0' } });
    await until('it is claimed', async () => (await scene.read(node)).finalizers.includes(FINALIZER));
  });

  it('takes the finalizer off a live Node that opts out, so that deleting it spares the instance', async () => {
    const node = await scene.node();
    await scene.patchNode(node, OPT_OUT);
    await until('the finalizer is off', async () => (await scene.read(node)).finalizers.length === 0);
    await scene.delete(node);
    assert.deepEqual([await scene.read(node), await scene.stateOf(node)], [undefined, 'running']);
  });

  it("carries on with a drain that has begun, and leaves another controller's finalizer", async () => {
    const node = await scene.node();
    await scene.patchNode(node, { metadata: { finalizers: [FINALIZER, 'example.com/other'] } });
    const openBudget = await scene.guardedPod(node, 'app');
    await scene.delete(node);
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    await scene.patchNode(node, OPT_OUT);
    await openBudget();

    assert.equal((await scene.workflow(node).result()).outcome, 'Terminated');
    assert.deepEqual(
      [(await scene.read(node)).finalizers, await scene.stateOf(node)],
      [['example.com/other'], 'terminated'],
    );
  });

  const releases = {
    'strips the finalizer': { finalizers: null },
    'annotates it as released': { annotations: { 'mortise.sh/released': 'true' } },
  };
  for (const [how, metadata] of Object.entries(releases)) {
    it(`stops, reports and leaves the instance and a namesake alone when someone ${how}`, async () => {
      const node = await scene.node();
      const openBudget = await scene.guardedPod(node, 'app');
      await scene.delete(node);
      await scene.blockedBy(node, 'BudgetUnsatisfiable');
      await scene.patchNode(node, { metadata });
      await until('the Node is gone', async () => !(await scene.read(node)));
      await scene.sandbox.fleet.add([node.name]);
      await openBudget();

      const { outcome, message } = await scene.workflow(node).result();
      assert.equal(outcome, 'Released');
      assert.match(message, RegExp(`${node.instanceId} was left alone`));
      await scene.event(node.name, 'Released');
      assert.deepEqual(
        [await scene.stateOf(node), (await scene.read(node)).unschedulable],
        ['running', false],
      );
      assert.ok(await scene.isUntouched('app'));
      await scene.keepHistory(scene.workflow(node), 'released');
    });
  }
});

slowDescribe('while Mortise is down', () => {
  const scene = useScene();

  it('a deleted Node waits for it, and one that opted out first is spared', async () => {
    await scene.startMortise(['run', NO_MINIMUM]);
    const [deleted, optedOut] = await scene.nodes(2);
    await scene.mortise.kill();
    await scene.patchNode(optedOut, OPT_OUT);
    await scene.delete(deleted, optedOut);

    await scene.startMortise(['run', NO_MINIMUM]);
    await scene.terminated(deleted);
    await until('the other Node is gone', async () => !(await scene.read(optedOut)));
    assert.equal(await scene.stateOf(optedOut), 'running');
  });
});

describe('operators with different selectors', () => {
  const scene = useScene();

  it('do not fight over a Node, nor let its deletion leak the instance', async () => {
    await scene.startMortise(['run', NO_MINIMUM]);
    const node = await scene.node();
    await scene.record();
    await scene.startMortise(['operator', '--node-selector=pool=other']);
    await scene.event(node.name, 'SelectorsDisagree');
    assert.equal(scene.changes.filter(({ metadata }) => !metadata.finalizers).length, 1);
    await scene.delete(node);
    await scene.terminated(node);
  });
});
