import assert from 'node:assert/strict';
import { crdOf } from '../../src/domain/api/crds.js';
import { NODE_ROLLOUT } from '../../src/domain/api/kinds.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const CRD = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions/noderollouts.mortise.sh';

slowDescribe('a rollout of an EKS managed node group', () => {
  const scene = useRolloutScene(['run', NO_MINIMUM, '--repair-after=2s']);
  const start = (blue, ...flags) => [
    'rollout',
    'start',
    `nodegroup/${blue.name}`,
    '--name=move',
    '--soak=0s',
    '--yes',
    ...flags,
  ];
  const sizesOf = ({ name }) => scene.settingsOf({ state: scene.aws.nodeGroups.groupOf(name) });
  const sizes = (MinSize, DesiredCapacity, MaxSize) => ({ MinSize, DesiredCapacity, MaxSize, suspended: [] });

  /** Any of these would make EKS call the group degraded, or is not known to be tolerated. */
  function assertOnlyResized() {
    const unwanted = scene.awsCalls().filter(({ action }) => /Standby|UpdateAutoScalingGroup/.test(action));
    assert.deepEqual(unwanted, []);
  }

  it('creates the sibling, moves every node into it, and moves them back on undo', async () => {
    const blue = await scene.nodeGroup('blue', 2, {
      taints: [{ key: 'spot', effect: 'PREFER_NO_SCHEDULE' }],
    });
    const green = { name: `${scene.namespace}-green` };
    await scene.app(blue);
    await scene.aws.nodeGroups.addRelease();

    assert.match(
      await scene.ok(...start(blue, '--into', green.name, '--dry-run')),
      /There is no node group \S+green. It is created/,
    );
    assert.equal(scene.aws.nodeGroups.all.size, 1);

    const output = await scene.ok(...start(blue, '--into', green.name, '--wait'));
    assert.match(
      output,
      /New before old, by node group \S+green, .*ami-.* and kubelet 1\.34[^]*blue is left empty/,
    );
    assert.deepEqual([sizesOf(blue), sizesOf(green)], [sizes(0, 0, 2), sizes(0, 2, 2)]);
    const moved = new Set((await scene.readyPods('web')).map(({ nodeName }) => nodeName));
    const greens = (await scene.nodesIn(green.name)).map(({ name }) => name);
    assert.ok([...moved].every((name) => greens.includes(name)) && greens.length === 2);

    // The label would refuse an ordinary move, since blue lacks it.
    scene.aws.nodeGroups.all.get(green.name).labels.tier = 'new';
    await scene.ok('rollout', 'undo', 'move', '--yes', '--wait');
    assert.deepEqual([sizesOf(blue), sizesOf(green)], [sizes(0, 2, 2), sizes(0, 0, 2)]);
    assertOnlyResized();
  });

  it('halts and goes back when EKS begins its own update', async () => {
    const [blue, green] = [await scene.nodeGroup('blue', 1), await scene.nodeGroup('green', 0)];
    await scene.app(blue);
    const rollout = await scene.rollOut({ nodeGroup: blue.name, into: green.name }, { soak: '1h' });
    await scene.atStep(rollout, 'Soaking');

    await scene.aws.nodeGroups.beginVersionUpdate(green.name);
    const { halt } = await scene.ended(rollout, 'Halted');
    assert.match(halt.message, /^EKS has begun its own update of node group \S+green/);
    assert.deepEqual([sizesOf(blue), sizesOf(green)], [sizes(1, 1, 1), sizes(0, 0, 1)]);
    assert.equal((await scene.readyPods('web'))[0].nodeName, blue.old[0].name);
  });

  it('refuses by name what would go wrong, and warns of a kubelet that is too new', async () => {
    const blue = await scene.nodeGroup('blue', 1, { labels: { 'mortise.sh/managed': 'true', team: 'shop' } });
    const green = await scene.nodeGroup('green', 0, { version: '1.35' });
    await scene.workload('Deployment', 'pinned', 1, {
      nodeSelector: { 'eks.amazonaws.com/nodegroup': blue.name },
    });
    scene.aws.nodeGroups.all.get(blue.name).status = 'UPDATING';

    const { code, stderr } = await scene.cli(start(blue, '--into', green.name));
    assert.equal(code, 1);
    for (const expected of [
      /blue is updating/,
      /green lacks these labels of \S+: team=shop/,
      /Deployment \S+pinned/,
      /is 1\.35, which is newer/,
    ])
      assert.match(stderr, expected);
    assert.match(
      (await scene.cli(start({ name: 'teal' }, '--all'))).stderr,
      /has no EKS managed node group "teal"/,
    );
    assert.deepEqual(
      scene.awsCalls().filter(({ action }) => !/:(Describe|Get|List)/.test(action)),
      [],
    );
  });

  it("replaces its nodes in place with --all, after bringing an earlier release's CRD up to date", async () => {
    const blue = await scene.nodeGroup('blue', 1);
    const earlier = crdOf(NODE_ROLLOUT);
    const { target } = earlier.spec.versions[0].schema.openAPIV3Schema.properties.spec.properties;
    target.properties = { autoScalingGroup: { type: 'string' } };
    target['x-kubernetes-validations'] = [{ rule: 'has(self.autoScalingGroup)' }];
    await scene.api.patch(CRD, 'merge', earlier);
    await until('the API server refuses a node group', () =>
      scene.rollOut({ nodeGroup: 'none' }, { aborted: true }).then(
        () => false,
        () => true,
      ),
    );

    assert.match(await scene.ok(...start(blue)), /no outdated node\. To patch it, .* --into/);
    await scene.ok(...start(blue, '--all', '--wait'));
    assert.deepEqual([sizesOf(blue), await scene.stateOf(blue.old[0])], [sizes(1, 1, 1), 'terminated']);
    assertOnlyResized();
  });

  it("is repaired in place, unless EKS's own repair is on", async () => {
    const ofEks = await scene.nodeGroup('eks', 1, { nodeRepairConfig: { enabled: true } });
    const ours = await scene.nodeGroup('ours', 1);
    for (const { old } of [ofEks, ours]) await scene.sandbox.kubelet.die(old[0].name);

    await scene.terminated(ours.old[0]);
    await until('its limits are back', () => sizesOf(ours).MaxSize === 1);
    assert.deepEqual(
      [sizesOf(ours).DesiredCapacity, sizesOf(ofEks), await scene.stateOf(ofEks.old[0])],
      [1, sizes(1, 1, 1), 'running'],
    );
  });
});
